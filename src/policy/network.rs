//! A layer's `[network] allow` and `deny`, as rules. Each layer has its own, so the lists intersect.

use super::rules::{Predicate, Rule};
use crate::config::{Config, Layer};
use crate::verdict::Decision;

/// The ids of these rules, each of which exists only while its setting does.
pub(super) const IDS: [&str; 3] = ["network-deny", "network-allow", "sandbox-host"];
/// The most hosts that a refusal lists as the way forward.
const MAX_LISTED: usize = 20;

pub(super) fn rules(config: &Config, layer: &Layer) -> Vec<Rule> {
    let (lists, kind) = (&layer.own.network, layer.kind);
    let rule = |id: &str, description, remediation, predicate| Rule {
        name: id.to_owned(),
        id: id.to_owned(),
        title: String::new(),
        description,
        mode: Decision::Block,
        severity: "high",
        remediation: Some(remediation),
        predicate: Some(predicate),
        examples: Vec::new(),
    };
    let mut rules = Vec::new();
    if !lists.deny.is_empty() {
        rules.push(rule(
            "network-deny",
            format!("The host is in `[network] deny` of the {kind} layer."),
            "Do without this host, or ask the user to take it off that list.".to_owned(),
            Predicate::HostIn(lists.deny.clone()),
        ));
    }
    if !lists.allow.is_empty() {
        let listed: Vec<&str> = lists.allow.patterns().iter().take(MAX_LISTED).map(String::as_str).collect();
        rules.push(rule(
            "network-allow",
            format!("The host is not in `[network] allow` of the {kind} layer."),
            format!(
                "Use an allowed host, such as {}, or ask the user to add this one to that list.",
                listed.join(", ")
            ),
            Predicate::HostOutside([
                config.allowed_by(layer).into_owned(),
                config.settings.network.model_hosts.clone(),
            ]),
        ));
    }
    if config.sandbox_keeper().is_some_and(|keeper| std::ptr::eq(keeper, layer)) {
        let asking = rule(
            "sandbox-host",
            "The sandbox reaches only model hosts, git remotes and the hosts in `[network] allow`.".to_owned(),
            "Do without this host, or ask the user to add it to `[network] allow`.".to_owned(),
            Predicate::HostOutside([config.sandbox_hosts(), config.settings.network.model_hosts.clone()]),
        );
        rules.push(Rule { mode: Decision::Ask, severity: "medium", ..asking });
    }
    rules
}
