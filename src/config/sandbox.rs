//! Which hosts a sandboxed run reaches without a question.

use super::{Config, HostList, Layer, LayerKind};

/// In a sandbox these are its own.
const LOOPBACK: [&str; 5] = ["localhost", "*.localhost", "127.0.0.1", "::1", "0.0.0.0"];

impl Config {
    /// The layer whose policy asks about other hosts, which decides who may loosen it.
    pub fn sandbox_keeper(&self) -> Option<&Layer> {
        let mut demanding = self.layers.iter().filter(|layer| layer.own.sandbox.enabled);
        let last = demanding.next_back()?;
        if last.kind != LayerKind::Managed && self.settings.policy.builtin { self.layers.first() } else { Some(last) }
    }

    /// `[network] allow`, the git remotes and loopback. Model hosts are not in it.
    pub fn sandbox_hosts(&self) -> HostList {
        let mut hosts = self.settings.network.allow.clone();
        // A remote that is no valid host cannot be reached anyway.
        for more in self.workspace.remote_hosts().map(|host| vec![host]).chain([LOOPBACK.map(String::from).to_vec()]) {
            hosts.extend(more).ok();
        }
        hosts
    }

    /// Whether an enforced sandbox would ask about a host.
    pub(super) fn sandbox_questions(&self, host: &str) -> bool {
        self.sandbox_keeper().is_some_and(|keeper| !keeper.audited) && !self.sandbox_hosts().matches(host)
    }
}
