//! What one event means for the flow of information, as policies see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::inspect::secrets::Secret;
use crate::label::Label;

/// The state of the trajectory as it would be if an event passed, and what the event moves where.
#[derive(Clone, Debug, Default)]
pub struct Flow {
    /// `context.label`: the event's own.
    pub label: Label,
    pub trajectory_label: Label,
    /// `context.taints`.
    pub taints: BTreeSet<String>,
    /// `context.secrets`: the kinds that the event carries.
    pub secrets: BTreeSet<String>,
    /// The label of each touched file, in the order of `Facts::touches`.
    pub touch_labels: Vec<Label>,
    /// The label that each touched file has once the event has passed.
    pub(super) next_labels: Vec<Label>,
    /// The secrets that the run learns from the event.
    pub(super) found: Vec<Secret>,
    /// The secrets in a prompt, which the user may let through.
    pub(super) pasted: Vec<Arc<Secret>>,
    pub(super) notes: Vec<Note>,
    /// Why the trajectory has its label.
    pub(super) label_cause: Option<Cause>,
    /// Why the trajectory is tainted.
    pub(super) taint_cause: Option<Cause>,
}

impl Flow {
    /// `context.flow` of one request.
    pub fn names(&self, scope: Scope) -> BTreeSet<&'static str> {
        self.notes.iter().filter(|note| note.scope == scope).map(|note| note.name).collect()
    }

    /// Why a policy with this source text matched, as far as it reads the flow, the taints or a label.
    pub fn explain(&self, scope: Scope, policy: &str) -> Option<Cause> {
        let notes = self.notes.iter().filter(|note| note.scope == scope);
        let mut causes: Vec<&Cause> = notes
            .filter(|note| policy.contains(&format!("\"{}\"", note.name)))
            .filter_map(|note| note.cause.as_ref())
            .collect();
        causes.extend(self.taint_cause.as_ref().filter(|_| policy.contains("context.taints")));
        causes.extend(self.label_cause.as_ref().filter(|_| policy.contains("resource.label")));
        let texts: Vec<&str> = causes.iter().map(|cause| cause.text.as_str()).collect();
        let origin_step = causes.iter().find_map(|cause| cause.origin_step);
        (!texts.is_empty()).then(|| Cause { text: texts.join("; "), origin_step })
    }

    /// Adds a name to `context.flow`. The first cause given for it is the one shown.
    pub(super) fn note(&mut self, scope: Scope, name: &'static str, cause: Option<Cause>) {
        // Notes are added scope by scope, so a repeat is near the end.
        if !self.notes.iter().rev().take_while(|note| note.scope == scope).any(|note| note.name == name) {
            self.notes.push(Note { scope, name, cause });
        }
    }
}

/// One of the requests that an event is put to Cedar as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The event itself, or one of its invocations.
    Event,
    /// An index into `Facts::touches`.
    Touch(usize),
    /// An index into `Facts::fetches`.
    Fetch(usize),
}

/// The secret, file or earlier event behind a verdict. It never holds a secret's value.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub text: String,
    /// The step that brought it in; none for what was known at launch or is new in this event.
    pub origin_step: Option<u64>,
}

impl Cause {
    pub(super) fn now(text: String) -> Self {
        Self { text, origin_step: None }
    }
}

/// One member of `context.flow`.
#[derive(Clone, Debug)]
pub(super) struct Note {
    scope: Scope,
    name: &'static str,
    cause: Option<Cause>,
}
