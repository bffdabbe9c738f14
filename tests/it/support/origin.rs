//! A server on loopback that stands in for any site, and records what reaches it.
//!
//! One port speaks HTTP/1.1 and HTTP/2, with or without TLS. Its root is made at run time, and it
//! shows a certificate for whichever name is asked for.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, StreamBody};
pub use hudsucker::Body;
use hudsucker::rustls::crypto::aws_lc_rs;
use hudsucker::rustls::pki_types::PrivatePkcs8KeyDer;
use hudsucker::rustls::server::{ClientHello, ResolvesServerCert};
use hudsucker::rustls::sign::CertifiedKey;
use hudsucker::rustls::{ServerConfig, ServerConnection, StreamOwned};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::World;

const TLS_HANDSHAKE: u8 = 0x16;

pub struct Origin {
    pub address: SocketAddr,
    pub root_pem: String,
    state: Arc<State>,
}

struct State {
    tls: Arc<ServerConfig>,
    connections: AtomicUsize,
    received: Mutex<Vec<Received>>,
}

/// A request, recorded from its head on, so that one which was broken off shows how far it got.
#[derive(Clone, Debug, Default)]
pub struct Received {
    pub method: String,
    pub host: String,
    /// With the query.
    pub path: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
    /// It came inside a CONNECT, from a proxy that takes this server for the next proxy.
    pub connected: bool,
}

/// A blocking connection, with or without TLS.
pub trait Wire: Read + Write + Send {}

impl<T: Read + Write + Send> Wire for T {}

impl Origin {
    /// Answers everything with `hello from HOST`.
    pub fn hello() -> Self {
        Self::start(|request| reply("text/plain", format!("hello from {}\n", request.host)))
    }

    /// `respond` is called once a request is whole, and may block.
    pub fn start(respond: impl Fn(&Received) -> Response<Body> + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", respond)
    }

    pub fn start_at(address: &str, respond: impl Fn(&Received) -> Response<Body> + Send + Sync + 'static) -> Self {
        let (origin, listener) = Self::bind(address, &[b"h2", b"http/1.1"]);
        let server = Server { state: Arc::clone(&origin.state), respond: Arc::new(respond), connected: false };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(server.accept(listener)));
        origin
    }

    /// Hands each connection to `serve`, past any TLS, for tests of exact bytes. It records no requests.
    pub fn raw(serve: impl Fn(&mut dyn Wire) + Send + Sync + 'static) -> Self {
        let (origin, listener) = Self::bind("127.0.0.1:0", &[]);
        let (state, serve) = (Arc::clone(&origin.state), Arc::new(serve));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                state.connections.fetch_add(1, Ordering::SeqCst);
                let (tls, serve) = (Arc::clone(&state.tls), Arc::clone(&serve));
                thread::spawn(move || {
                    let mut first = [0];
                    match stream.peek(&mut first).map(|_| first) {
                        Ok([TLS_HANDSHAKE]) => {
                            serve(&mut StreamOwned::new(ServerConnection::new(tls).unwrap(), stream))
                        }
                        _ => serve(&mut stream),
                    }
                });
            }
        });
        origin
    }

    /// Writes the user's `sondera.toml` so that every name leads here and none is looked up, and trusts
    /// this server's root. `network` is more of the `[network]` section, and may go on to others.
    pub fn install(&self, world: &World, network: &str) {
        world.user_config("certs/origin.pem", &self.root_pem);
        self.install_untrusted(world, network);
    }

    pub fn install_untrusted(&self, world: &World, network: &str) {
        world.user_config("sondera.toml", format!("[network]\nresolve.\"*\" = \"{}\"\n{network}\n", self.address));
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.received.lock().clone()
    }

    /// Each request as `METHOD host/path`.
    pub fn seen(&self) -> Vec<String> {
        self.state.received.lock().iter().map(|seen| format!("{} {}{}", seen.method, seen.host, seen.path)).collect()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }

    fn bind(address: &str, protocols: &[&[u8]]) -> (Self, TcpListener) {
        let listener = TcpListener::bind(address).unwrap();
        let address = listener.local_addr().unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Test root {}", address.port()));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let root = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let root_pem = root.pem();

        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut tls = builder.with_cert_resolver(Arc::new(AnyName(root)));
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let state = State { tls: Arc::new(tls), connections: AtomicUsize::new(0), received: Mutex::default() };
        (Self { address, root_pem, state: Arc::new(state) }, listener)
    }
}

pub fn reply(content_type: &str, body: impl Into<Body>) -> Response<Body> {
    Response::builder().header("content-type", content_type).body(body.into()).unwrap()
}

/// A body that sends each frame as it is given, and ends when the sender is dropped.
pub fn streamed() -> (mpsc::UnboundedSender<Frame<Bytes>>, Body) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    let frames = futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx).map(|frame| frame.map(Ok)));
    (sender, Body::from(StreamBody::new(frames)))
}

type Respond = dyn Fn(&Received) -> Response<Body> + Send + Sync;

#[derive(Clone)]
struct Server {
    state: Arc<State>,
    respond: Arc<Respond>,
    connected: bool,
}

impl Server {
    async fn accept(self, listener: TcpListener) {
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            self.state.connections.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(self.clone().greet(stream));
        }
    }

    async fn greet(mut self, mut stream: tokio::net::TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first == *b"C" {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await?);
            }
            stream.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").await?;
            stream.peek(&mut first).await?;
            self.connected = true;
        }
        match first {
            [TLS_HANDSHAKE] => self.serve(TlsAcceptor::from(Arc::clone(&self.state.tls)).accept(stream).await?).await,
            _ => self.serve(stream).await,
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<()> {
        let service = service_fn(|request| self.clone().answer(request));
        let server = auto::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (head, mut body) = request.into_parts();
        let host = head.headers.get("host").map(|host| host.to_str().unwrap());
        let received = Received {
            method: head.method.to_string(),
            host: host.or(head.uri.authority().map(|authority| authority.as_str())).unwrap_or_default().to_owned(),
            path: head.uri.path_and_query().unwrap().to_string(),
            version: head.version,
            headers: head.headers,
            connected: self.connected,
            ..Received::default()
        };
        let index = {
            let mut all = self.state.received.lock();
            all.push(received);
            all.len() - 1
        };
        while let Some(Ok(frame)) = body.frame().await {
            let received = &mut self.state.received.lock()[index];
            match frame.into_data() {
                Ok(data) => received.body.extend_from_slice(&data),
                Err(frame) => received.trailers = frame.into_trailers().unwrap(),
            }
        }
        let received = self.state.received.lock()[index].clone();
        Ok(tokio::task::spawn_blocking(move || (self.respond)(&received)).await.unwrap())
    }
}

#[derive(Debug)]
struct AnyName(CertifiedIssuer<'static, KeyPair>);

impl ResolvesServerCert for AnyName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let names = [hello.server_name().unwrap_or("localhost"), "127.0.0.1", "::1"];
        let mut params = CertificateParams::new(names.map(String::from)).unwrap();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        let chain = vec![params.signed_by(&key, &self.0).unwrap().into(), self.0.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        Some(Arc::new(CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).unwrap()))
    }
}
