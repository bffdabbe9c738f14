//! What inspection finds in one event.

use std::collections::{BTreeMap, BTreeSet};

use super::secrets::Secret;
use super::shell::Analysis;

/// Everything that follows from an event alone.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub signature: Signature,
    /// The classifier's label for the event, below which its own does not go.
    pub label: crate::label::Label,
    /// Present on a shell command.
    pub shell: Option<Analysis>,
    /// The paths that the event touches: its own, a `file:` URL's, or those of a command's programs.
    pub touches: Vec<Touch>,
    /// The places that the event connects to: its own URL, or those of a command's programs.
    pub fetches: Vec<Fetch>,
}

/// `context.signature`.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The names of the rules that matched.
    pub rules: Vec<String>,
    pub categories: BTreeSet<String>,
    /// The highest severity, from 0 for none to 4 for critical.
    pub severity: u8,
    /// The highest severity in each category.
    pub severities: BTreeMap<String, u8>,
    /// The secrets that show in the event's one text at ordinary scrutiny, if a rule had them looked for.
    pub secrets: Option<Vec<Secret>>,
}

/// One operation on one path.
#[derive(Clone, Debug)]
pub struct Touch {
    pub operation: Operation,
    /// The path as spelled (made absolute), then as resolved where that differs. Each is decided.
    pub forms: Vec<PathFacts>,
    /// The operation covers the path's descendants.
    pub recursive: bool,
    /// The text that a command evidently writes there. A file tool's is in its event.
    pub content: Option<String>,
    /// The resolved paths whose content flows into this one, by a copy, archive, pipe or redirect.
    pub sources: Vec<String>,
    /// The index of the invocation that does it, in a shell command.
    pub invocation: Option<usize>,
}

impl Touch {
    /// Adds what is known of the operation, such as `emptied`, to every form.
    pub fn with_traits<'a>(mut self, traits: impl IntoIterator<Item = &'a str>) -> Self {
        for name in traits {
            for form in &mut self.forms {
                form.traits.insert(name.to_owned());
            }
        }
        self
    }
}

/// `context.operation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Edit,
    Delete,
}

/// One form of a path, and where it lies.
#[derive(Clone, Debug, Default)]
pub struct PathFacts {
    /// `context.path`.
    pub path: String,
    /// `context.path_normalized`.
    pub normalized: String,
    /// The normalized last component.
    pub name: String,
    /// The normalized path with `..` erased, and with `~` in place of the home directory.
    pub portable: String,
    /// The path from the workspace root that holds it, if one does; empty for that root.
    pub in_workspace: Option<String>,
    /// What else is known, such as `temporary` or `contains_workspace`.
    pub traits: BTreeSet<String>,
}

/// One connection to another machine.
#[derive(Clone, Debug, Default)]
pub struct Fetch {
    /// For a program that takes a bare host, a URL with that program's scheme, such as `ssh://host`.
    pub url: String,
    pub parse: UrlParse,
    /// It sends a body or a file.
    pub uploads: bool,
    /// The resolved paths whose content it sends.
    pub sources: Vec<String>,
    /// The index of the invocation that does it, in a shell command.
    pub invocation: Option<usize>,
}

/// `context.url_parse`.
#[derive(Clone, Debug, Default)]
pub struct UrlParse {
    pub ok: bool,
    pub scheme: String,
    pub host: String,
    pub port: u16,
    /// The path, without query or fragment.
    pub path: String,
}
