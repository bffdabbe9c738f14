//! What a run needs of the machine: its journal, a way out to the network, and its collector.

use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Check, Status};
use crate::agents::Environment;
use crate::config::Config;
use crate::export::Backlog;
use crate::journal::Journal;
use crate::net::{Target, Upstream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A laptop is often offline for days, so only an older backlog is a fault.
const MAX_BACKLOG_AGE: SignedDuration = SignedDuration::from_hours(7 * 24);

pub fn check(config: &Config, environment: &Environment) -> Vec<Check> {
    vec![journal(config), proxy(config, environment), export(config, environment)]
}

fn journal(config: &Config) -> Check {
    let size =
        Journal::existing(&config.data_dir).and_then(|journal| journal.map(|journal| journal.size()).transpose());
    match size {
        Ok(Some(bytes)) => {
            Check::ok("journal", format!("{} in {}", indicatif::HumanBytes(bytes), config.data_dir.display()))
        }
        Ok(None) => Check::ok("journal", "no run is recorded yet"),
        Err(error) => Check::failed("journal", &error.into()),
    }
}

fn proxy(config: &Config, environment: &Environment) -> Check {
    let fault = |detail: String| Check::new("proxy", Status::Fault, detail);
    if let Err(error) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)) {
        return fault(format!("cannot listen on loopback: {error}")).remedy("let Sondera open a port on 127.0.0.1");
    }
    let remedy = "check `[network] proxy`, the proxy and CA variables, and the files in `certs/`";
    match Upstream::new(config, environment).as_ref().map(Upstream::proxy) {
        Err(error) => fault(format!("{error:#}")).remedy(remedy),
        Ok(None) => Check::ok("proxy", "connects directly"),
        Ok(Some(server)) if answers(server) => Check::ok("proxy", format!("chains to `{server}`")),
        Ok(Some(server)) => fault(format!("the upstream proxy `{server}` does not answer")).remedy(remedy),
    }
}

fn answers(server: &Target) -> bool {
    let mut addresses = (server.name(), server.port).to_socket_addrs().into_iter().flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok())
}

fn export(config: &Config, environment: &Environment) -> Check {
    match Backlog::survey(config, environment) {
        Err(report) => Check::failed("export", &report),
        Ok(None) => Check::ok("export", "no collector is set"),
        Ok(Some(Backlog { endpoint, records: 0, .. })) => {
            Check::ok("export", format!("nothing waits for `{endpoint}`"))
        }
        Ok(Some(Backlog { endpoint, records, oldest, cursor })) => {
            let is_stale =
                oldest.is_some_and(|time| Timestamp::now().duration_since(time.timestamp()) > MAX_BACKLOG_AGE);
            let since = oldest.map(|time| format!(" since {time}")).unwrap_or_default();
            let cause = cursor.last_error.map(|error| format!(": {error}")).unwrap_or_default();
            let detail = format!("{records} records wait for `{endpoint}`{since}{cause}");
            Check::new("export", if is_stale { Status::Fault } else { Status::Note }, detail)
                .remedy("run `sondera export`")
        }
    }
}
