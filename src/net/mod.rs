//! Outbound connections: trust roots, the upstream proxy and connection pools.

mod dial;
mod fence;
mod roots;
mod routes;
mod target;

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use http::header::{PROXY_AUTHORIZATION, UPGRADE};
use http::{Request, Response, StatusCode, Version};
use hudsucker::{Body, rustls};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};

pub use self::dial::Stream;
use self::dial::{Connector, Dialer, Purpose};
pub use self::fence::Fence;
pub use self::roots::{BUNDLE_VARIABLES, EXTRA_ROOTS_VARIABLE, Roots};
use self::routes::Routes;
pub use self::target::Target;
use crate::config::Config;

/// The most headers in a message, and the most bytes in those of HTTP/2.
pub const MAX_HEADERS: usize = 256;
pub const MAX_HEADER_BYTES: u32 = 256 << 10;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_HOST: usize = 64;

/// The way out of this machine. Clones share their connections.
#[derive(Clone)]
pub struct Upstream(Arc<Pools>);

struct Pools {
    dialer: Arc<Dialer>,
    http1: Client<Connector, Body>,
    negotiated: Client<Connector, Body>,
    cleartext_http2: Client<Connector, Body>,
    upgrades: Client<Connector, Body>,
}

impl Upstream {
    /// `environment` is where the proxy and CA variables are read from.
    pub fn new(config: &Config, environment: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        Self::fenced(config, environment, None)
    }

    /// The same for a run, which in a sandbox has a fence.
    pub fn fenced(
        config: &Config,
        environment: &BTreeMap<String, String>,
        fence: Option<Arc<Fence>>,
    ) -> anyhow::Result<Self> {
        let routes = Routes::new(&config.settings.network, environment)?;
        let dialer = Arc::new(Dialer::new(routes, Roots::new(config, environment)?, fence));
        let pool = |purpose| {
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(MAX_IDLE_PER_HOST)
                .http1_preserve_header_case(true)
                .http1_max_headers(MAX_HEADERS)
                .http1_allow_spaces_after_header_name_in_responses(true)
                .http1_allow_obsolete_multiline_headers_in_responses(true)
                .http2_max_header_list_size(MAX_HEADER_BYTES)
                .http2_only(purpose == Purpose::CleartextHttp2)
                .build(Connector { dialer: Arc::clone(&dialer), purpose })
        };
        Ok(Self(Arc::new(Pools {
            http1: pool(Purpose::Http1),
            negotiated: pool(Purpose::Negotiated),
            cleartext_http2: pool(Purpose::CleartextHttp2),
            upgrades: pool(Purpose::Upgrade),
            dialer,
        })))
    }

    /// Sends a request with an absolute URI. One marked as HTTP/2 falls back to HTTP/1.1 over TLS.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Error> {
        let target = Target::of(request.uri()).ok_or(Error::NoHost)?;
        let mut relayed_by = None;
        let pool = match (request.version(), target.tls) {
            (Version::HTTP_2, true) => {
                *request.version_mut() = Version::HTTP_11;
                &self.0.negotiated
            }
            (Version::HTTP_2, false) => &self.0.cleartext_http2,
            _ if request.headers().contains_key(UPGRADE) => &self.0.upgrades,
            (_, true) => &self.0.http1,
            (_, false) => {
                relayed_by = self.0.dialer.routes.relay_for(&target);
                &self.0.http1
            }
        };
        if let Some(authorization) = relayed_by.and_then(|proxy| proxy.authorization()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
        }
        let response = pool.request(request).await.map_err(|error| Error::new(&target, &error))?;
        match (relayed_by, response.status()) {
            // Passed on, this would make the client doubt the credentials that it gave to Sondera.
            (Some(proxy), status @ StatusCode::PROXY_AUTHENTICATION_REQUIRED) => {
                Err(Error::new(&target, &*proxy.refusal(status)))
            }
            _ => Ok(response.map(Body::from)),
        }
    }

    /// Opens a stream to the target, inside verified TLS if the target asks for it.
    pub async fn connect(&self, target: &Target) -> Result<Stream, Error> {
        let connection = self.0.dialer.connect(target, Purpose::Bytes).await;
        connection.map(|connection| connection.stream).map_err(|error| Error::new(target, &*error))
    }

    /// The upstream proxy for HTTPS.
    pub fn proxy(&self) -> Option<&Target> {
        self.0.dialer.routes.https.as_ref().map(|proxy| &proxy.server)
    }

    pub fn roots(&self) -> &Roots {
        &self.0.dialer.roots
    }

    /// Whether this is the URL of an upstream proxy, and so may hold its password.
    pub fn is_proxy(&self, url: &str) -> bool {
        self.0.dialer.routes.is_proxy(url)
    }
}

/// Why a server gave no answer. The text never holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the URL has no valid host")]
    NoHost,
    /// Usually a private root, or a server that wants a client certificate.
    #[error("cannot set up TLS with `{server}`: {cause}")]
    Tls { server: String, cause: String },
    #[error("cannot reach `{server}`: {cause}")]
    Unreachable { server: String, cause: String },
}

impl Error {
    fn new(target: &Target, error: &(dyn StdError + 'static)) -> Self {
        // An I/O error skips the error that it wraps when asked for its source.
        let causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as &dyn StdError),
            None => error.source(),
        });
        let server = target.to_string();
        if let Some(cause) = causes.clone().find(|error| error.is::<rustls::Error>()) {
            return Self::Tls { server, cause: cause.to_string() };
        }
        let telling = causes.filter(|error| !error.is::<hyper_util::client::legacy::Error>());
        let mut causes: Vec<_> = telling.map(ToString::to_string).collect();
        causes.dedup();
        Self::Unreachable { server, cause: causes.join(": ") }
    }
}
