//! Which hosts a sandboxed run reaches without a question.

use std::borrow::Cow;

use super::{Config, HostList, Layer, LayerKind};

/// In a sandbox these are its own.
const LOOPBACK: [&str; 5] = ["localhost", "*.localhost", "127.0.0.1", "::1", "0.0.0.0"];

impl Config {
    /// The layer whose policy asks about other hosts, which decides who may loosen it.
    pub fn sandbox_keeper(&self) -> Option<&Layer> {
        let asking = self.layers.iter().filter(|layer| layer.own.sandbox.enabled);
        let firmest = asking.min_by_key(|layer| (layer.kind != LayerKind::Managed, !layer.trusted))?;
        if firmest.kind != LayerKind::Managed && self.settings.policy.builtin {
            self.layers.first()
        } else {
            Some(firmest)
        }
    }

    /// `[network] allow`, the git remotes and loopback. Model hosts are not in it.
    pub fn sandbox_hosts(&self) -> HostList {
        self.widened(&self.settings.network.allow, true)
    }

    /// What passes a layer's `[network] allow`. A sandbox adds the git remotes, where whoever asked for it may loosen.
    pub fn allowed_by<'a>(&self, layer: &'a Layer) -> Cow<'a, HostList> {
        let may_loosen = layer.kind != LayerKind::Managed
            && self.layers.iter().any(|asking| asking.own.sandbox.enabled && asking.loosens());
        match self.settings.sandbox.enabled {
            true => Cow::Owned(self.widened(&layer.own.network.allow, may_loosen && !self.settings.locked)),
            false => Cow::Borrowed(&layer.own.network.allow),
        }
    }

    /// Whether an enforced sandbox would ask about a host.
    pub(super) fn sandbox_questions(&self, host: &str) -> bool {
        self.sandbox_keeper().is_some_and(|keeper| !keeper.audited) && !self.sandbox_hosts().matches(host)
    }

    fn widened(&self, hosts: &HostList, with_remotes: bool) -> HostList {
        let mut hosts = hosts.clone();
        let remotes = self.workspace.remote_hosts().filter(|_| with_remotes).map(|host| vec![host]);
        // A remote that is no valid host cannot be reached anyway.
        for more in remotes.chain([LOOPBACK.map(String::from).to_vec()]) {
            hosts.extend(more).ok();
        }
        hosts
    }
}
