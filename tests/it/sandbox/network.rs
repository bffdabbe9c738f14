//! The proxy is the only way out.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread;

use super::{USERS, User, assert_attempts, confined, fake_secret, git};
use crate::assert_has;
use crate::support::origin::Origin;
use crate::support::{Run, Tmux, World, wait_until};

const STATUS: &str = r#"status() { curl -s -o body -w "$1 %{http_code}\n" "${@:2}" "$1"; }"#;

/// Leads these names to the origin, one by one.
pub fn pin(world: &World, origin: &Origin, names: &[&str], more: &str) {
    let pins: String = names.iter().map(|name| format!("resolve.'{name}' = '{}'\n", origin.address)).collect();
    origin.install(world, &format!("{pins}{more}"));
}

fn connect(path: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'")
}

#[test]
fn nothing_gets_out_around_the_proxy() {
    for user in USERS {
        let (world, origin) = (World::new(), Origin::hello());
        let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
        let name = fake_secret();
        let _sockets = ["~/engine.sock", "dev.sock", "~/../tmp/agent.sock", "~/wanted.sock"]
            .map(|path| UnixListener::bind(world.path(path)).unwrap());
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        world.user_config("sondera.toml", "sandbox.sockets = ['~/wanted.sock']");

        let send = format!("echo x >/dev/udp/127.0.0.1/{}", datagrams.local_addr().unwrap().port());
        let (tcp, wanted) =
            (format!("echo x >/dev/tcp/127.0.0.1/{}", origin.address.port()), connect("../wanted.sock"));
        let closed = ["../engine.sock", "dev.sock", "../../tmp/agent.sock", &format!("\\0{name}")].map(connect);
        let mut impossible = vec![
            tcp.as_str(),
            // With no route, no name server can be reached either.
            "grep -v Iface /proc/net/route",
            "ls /run/*",
            "python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'",
        ];
        impossible.extend(closed.iter().map(String::as_str));
        assert_attempts(&world, user, &[&wanted, &send], &impossible);

        datagrams.set_nonblocking(true).unwrap();
        assert_eq!(datagrams.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(origin.connections(), 0);
    }
}

#[test]
fn model_hosts_and_remotes_are_reached_and_the_summary_can_be_pasted_to_allow_more() {
    let (world, origin) = (World::new(), Origin::hello());
    let names = ["model.test", "forge.test", "other.test"];
    git(&world, "remote add origin git@forge.test:x.git");
    pin(&world, &origin, &names, "model_hosts = ['model.test']");
    let script = format!("{STATUS}; for host in model forge other; do status https://$host.test; done");
    let ran = world.sondera(["run", "--sandbox", "--fail-on", "ask", "--", "bash", "-c", &script]).run().exited(3);
    assert_eq!(origin.seen(), ["GET model.test/", "GET forge.test/"]);
    assert_has!(world.read("body"), "sandbox-host", "[network] allow");
    assert_has!(ran.stderr, "hosts reached: allow = [\"forge.test\"]\n");

    let refused = ran.stderr.lines().find_map(|line| line.strip_prefix("sondera: hosts refused: ")).unwrap();
    pin(&world, &origin, &names, refused);
    assert_has!(
        confined(&world, &script).run().succeeded().stdout,
        "model.test 403",
        "forge.test 200",
        "other.test 200"
    );

    // A cloned project must not open its own host by asking for the sandbox.
    world.write(".sondera/sondera.toml", "sandbox.enabled = true");
    assert_has!(world.sondera(["run", "--", "bash", "-c", &script]).run().stdout, "forge.test 403");
    world.sondera(["check", "curl localhost:3000"]).run().succeeded();
}

#[test]
fn another_host_is_asked_about_on_the_terminal() {
    let (world, origin) = (World::new(), Origin::hello());
    pin(&world, &origin, &["other.test"], "");
    let tmux = Tmux::start(&confined(&world, "curl -s https://other.test"));
    assert_has!(tmux.wait_for("press one key"), "sandbox-host", "other.test");
    tmux.press("y");
    assert_has!(tmux.wait_for("[exit 0]"), "hello from other.test");
}

#[test]
fn a_name_that_leads_to_the_hosts_loopback_has_to_be_allowed_exactly() {
    let (world, origin) = (World::new(), Origin::hello());
    origin.install(&world, "allow = ['*.wild.test', 'exact.test']");
    let script = format!("{STATUS}; status http://exact.test; status http://a.wild.test");
    let ran = confined(&world, &script).run().succeeded();
    assert_has!(world.read("body"), "loopback or link-local");
    assert_has!(ran.stderr, "hosts refused: allow = [\"a.wild.test\"]");
    assert_eq!(origin.seen(), ["GET exact.test/"]);

    // Here the name is really looked up.
    let port = origin.address.port();
    world.etc("hosts", "127.0.0.1 localhost exact.test a.wild.test\n");
    world.user_config("sondera.toml", "network.allow = ['*.wild.test', 'exact.test']");
    let script = format!("{STATUS}; status http://exact.test:{port}; status http://a.wild.test:{port}");
    world.managed(&confined(&world, &script)).run().succeeded();
    assert_has!(world.read("body"), "loopback or link-local");
    assert_eq!(origin.seen().len(), 2);
}

#[test]
fn servers_work_inside_and_only_named_ports_lead_in_or_out() {
    let world = World::new();
    let [model, database, other] = [(); 3].map(|()| Origin::hello());
    let published = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (database_port, other_port) = (database.address.port(), other.address.port());
    world.user_config(
        "sondera.toml",
        format!("[sandbox]\nhost_ports = [{database_port}]\npublish_ports = [{published}]"),
    );
    world.write("page", "from inside");
    // With the model there, `127.0.0.1` goes through the proxy, while `localhost` does not.
    let script = format!(
        "{STATUS}; python3 -m http.server -b 127.0.0.1 {published} &
        until curl -sf localhost:{published}/page; do sleep 0.05; done; echo; curl -s 127.0.0.1:{published}/page; echo
        status $ANTHROPIC_BASE_URL; status localhost:{database_port}; status 127.0.0.1:{database_port}
        status 127.0.0.1:{other_port}; status localhost:{other_port} --noproxy ''
        touch serving; until test -e fetched; do sleep 0.05; done"
    );
    let mut command = confined(&world, &script);
    command.env("ANTHROPIC_BASE_URL", format!("http://{}", model.address));
    let running = thread::spawn(move || command.run().succeeded());
    wait_until("it serves", || world.exists("serving"));
    let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", published)).unwrap(), String::new());
    std::io::Write::write_all(&mut stream, b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    world.write("fetched", "");

    assert_has!(page, "from inside");
    assert_has!(running.join().unwrap().stdout, "from inside\nfrom inside\n");
    assert_eq!([model.seen().len(), database.seen().len(), other.connections()], [1, 2, 0]);
}

#[test]
fn a_managed_sandbox_cannot_be_switched_off_or_talked_round() {
    let (world, origin) = (World::new(), Origin::hello());
    world.etc("sondera/sondera.toml", "sandbox.enabled = true");
    pin(&world, &origin, &["other.test"], "[sandbox]\nenabled = false\n[policy.modes]\nsandbox-host = 'allow'");
    let command =
        world.sondera(["run", "--mode", "audit", "--", "sh", "-c", "curl -s https://other.test; touch ~/new"]);
    assert_has!(world.managed(&command).run().exited(1).stdout, "sandbox-host");
    assert!(origin.seen().is_empty() && !world.exists("~/new"));
}

#[test]
fn audit_mode_lists_the_hosts_and_still_confines() {
    let (world, origin) = (World::new(), Origin::hello());
    pin(&world, &origin, &["other.test"], "");
    let arguments =
        ["run", "--sandbox", "--mode", "audit", "--", "sh", "-c", "curl -s https://other.test; touch ~/new"];
    assert_has!(world.sondera(arguments).run().exited(1).stderr, "hosts reached: allow = [\"other.test\"]");
    assert_attempts(&world, User::Root, &[], &["curl -sf https://other.test"]);
}
