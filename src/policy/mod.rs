//! The one decider: Cedar, with every layer's rules and host lists compiled into it.

mod attribute;
mod catalog;
mod cedar;
mod context;
mod decide;
mod evaluate;
mod index;
mod narrow;
mod network;
pub mod rules;
pub mod shape;

use std::collections::HashMap;

use miette::Report;
use sha2::{Digest, Sha256};

pub use catalog::{Catalog, Entry, Role, Scrutiny};
pub use cedar::{Policy, SCHEMA};
pub use context::{ACTIONS, Classification, Situation};
use index::Index;

use crate::config::Config;
use crate::verdict::Finding;

/// The policies of a configuration, ready to decide.
pub struct Engine {
    catalog: Catalog,
    /// For each action, the policies that run once a request, then those that run once an invocation.
    partitions: HashMap<&'static str, [Index; 2]>,
    workspace_root: String,
    hash: String,
}

impl Engine {
    /// Loads every layer. The first invalid policy or rule is the error.
    pub fn load(config: &Config) -> Result<Self, Report> {
        let (catalog, problems) = Catalog::load(config, Scrutiny::Launch)?;
        if let Some(problem) = problems.into_iter().find(|problem| problem.is_error()) {
            return Err(problem.into());
        }
        let partition = |action: &'static str, per_invocation: bool| {
            let entries = catalog.entries.iter().enumerate().filter(|(_, entry)| {
                let repeats = action == "ShellCommand" && entry.policy.shape.reads("invocation");
                // An exemption is only consulted once its forbid has matched.
                entry.policy.applies_to(action) && repeats == per_invocation && !matches!(entry.role, Role::Exemption)
            });
            Index::new(entries.map(|(position, entry)| (position, &entry.policy.shape)).collect())
        };
        let partitions = ACTIONS.map(|action| (action, [partition(action, false), partition(action, true)])).into();

        let mut digest = Sha256::new();
        for layer in &config.layers {
            digest.update(format!("{} {} {}\n", layer.kind, layer.trusted, layer.hash()));
        }
        let workspace_root = config.workspace.root.to_string_lossy().into_owned();
        Ok(Self { catalog, partitions, workspace_root, hash: hex::encode(digest.finalize()) })
    }

    /// One finding for each policy that matched, strictest first. An error is a finding that blocks.
    pub fn decide(&self, situation: &Situation<'_>) -> Vec<Finding> {
        decide::decide(self, situation)
    }

    /// The context of the event's own request, with its path as spelled.
    pub fn context_json(&self, situation: &Situation<'_>) -> serde_json::Value {
        let scene = context::Scene::new(self, situation);
        scene.requests().next().map(|request| scene.context(&request).json()).unwrap_or_default()
    }

    /// A digest of the files and flags that the policies came from.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The attempts to loosen a policy that were ignored, for the user to read.
    pub fn notices(&self) -> &[String] {
        &self.catalog.notices
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}
