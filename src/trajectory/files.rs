//! The labels of files: those that `[labels]` gives, and those that followed data into a file during the run.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};
use lru::LruCache;
use parking_lot::Mutex;

use super::{Cause, Flow};
use crate::config::Config;
use crate::event::{Action, Event};
use crate::inspect::facts::{Facts, Operation, Touch};
use crate::inspect::secrets::Scrutiny;
use crate::label::Label;
use crate::text;

/// Past this many labelled files, the label of any further one holds for every source of an upload.
const MAX_FILES: usize = 20_000;
/// How many commands may await their output.
const PENDING_COMMANDS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
const MAX_READ_BYTES: u64 = 1 << 20;
/// Words in a file's name that make it a pattern to copy, which no glob labels.
const TEMPLATE_WORDS: &[&str] =
    &["example", "examples", "sample", "template", "tpl", "tmpl", "dist", "defaults", "schema", "pub"];
/// Words in a path that mark tests, documentation and other people's code.
#[rustfmt::skip]
const MADE_UP_WORDS: &[&str] = &[
    "test", "tests", "testing", "testdata", "conftest", "spec", "specs", "e2e", "cypress", "fixture", "fixtures", "mock", "mocks",
    "snap", "snapshots", "stories", "example", "examples", "sample", "samples", "docs", "md", "mdx", "rst", "modules", "vendor",
];

/// Every file's label.
pub struct Files {
    /// Most sensitive first.
    globs: Arc<[(Label, GlobSet); 3]>,
    state: Mutex<State>,
    hasher: RandomState,
}

#[derive(Clone)]
struct State {
    /// Files that are known to exist or to have been written, by absolute path.
    labelled: BTreeMap<String, Labelled>,
    overflow: Label,
    /// By a command's hash, what its reads say about its output.
    commands: LruCache<u64, Scrutiny>,
}

/// A file's label, and the step that gave it if its path did not.
#[derive(Clone, Copy, Default)]
struct Labelled {
    label: Label,
    step: Option<u64>,
}

impl Files {
    pub fn new(config: &Config) -> Self {
        let labels = &config.settings.labels;
        let compile = |patterns: &[String]| {
            let anchored = patterns.iter().flat_map(|pattern| anchor(pattern, config));
            // The configuration has checked each glob.
            let globs =
                anchored.filter_map(|glob| GlobBuilder::new(&glob.to_lowercase()).literal_separator(true).build().ok());
            GlobSet::new(globs).unwrap_or_default()
        };
        let state =
            State { labelled: BTreeMap::new(), overflow: Label::Public, commands: LruCache::new(PENDING_COMMANDS) };
        Self {
            globs: Arc::new([
                (Label::HighlyConfidential, compile(&labels.highly_confidential)),
                (Label::Confidential, compile(&labels.confidential)),
                (Label::Internal, compile(&labels.internal)),
            ]),
            state: Mutex::new(state),
            hasher: RandomState::new(),
        }
    }

    /// Remembers that a file exists, so that its label holds for an archive of its directory.
    pub fn notice(&self, path: &Path) {
        let path = path.to_string_lossy();
        let label = self.by_glob(&path);
        self.state.lock().keep(&path, Labelled { label, step: None });
    }

    /// Gives each touched file its label, and the event the highest of those that it reads.
    pub fn assess(&self, facts: &Facts, flow: &mut Flow) {
        for touch in &facts.touches {
            let label = touch.forms.iter().map(|form| self.of(&form.path).label).max().unwrap_or_default();
            flow.touch_labels.push(label);
            flow.next_labels.push(label);
            if touch.operation == Operation::Read {
                flow.label = flow.label.max(label);
            }
        }
    }

    pub fn commit(&self, event: &Event, facts: &Facts, flow: &Flow, step: u64) {
        for (touch, &label) in facts.touches.iter().zip(&flow.next_labels) {
            for form in touch.forms.iter().filter(|_| label > Label::Public && touch.operation != Operation::Delete) {
                let step = Some(step).filter(|_| label > self.by_glob(&form.path));
                self.state.lock().keep(&form.path, Labelled { label, step });
            }
        }
        if let Action::ShellCommand { command, .. } = &event.action
            && let Some(scrutiny) = self.scrutiny(&facts.touches)
        {
            self.state.lock().commands.put(self.hasher.hash_one(command), scrutiny);
        }
    }

    /// The highest label in these files and directories, and which file has it. `earlier` are the
    /// labels that the same command has given by then; `line` may name files to leave out.
    pub fn of_sources(
        &self,
        sources: &[String],
        earlier: &BTreeMap<&str, Label>,
        line: &str,
    ) -> (Label, Option<Cause>) {
        let mut highest = (Labelled::default(), "".to_owned());
        for source in sources {
            let inside = format!("{}/", source.trim_end_matches('/'));
            let mut own = self.of(source);
            let state = self.state.lock();
            own.label = own.label.max(state.overflow);
            let older = state.labelled.range(inside.clone()..).map(|(path, labelled)| (path.as_str(), *labelled));
            let newer = earlier.iter().map(|(path, &label)| (*path, Labelled { label, step: None }));
            let within = older
                .take_while(|(path, _)| path.starts_with(&inside))
                .chain(newer.filter(|(path, _)| path == source || path.starts_with(&inside)))
                .filter(|(path, _)| path == source || !is_excluded(path, line));
            for (path, labelled) in std::iter::once((source.as_str(), own)).chain(within) {
                if labelled.label > highest.0.label {
                    highest = (labelled, path.to_owned());
                }
            }
        }
        let (Labelled { label, step }, path) = highest;
        let since = step.map(|step| format!(" since step {step}")).unwrap_or_default();
        let text = format!("`{}` is {label}{since}", text::visible(&path));
        (label, Some(Cause { text, origin_step: step }))
    }

    /// What the files that an event reads say about the text that comes of it.
    pub fn scrutiny(&self, touches: &[Touch]) -> Option<Scrutiny> {
        let reads = touches.iter().filter(|touch| touch.operation == Operation::Read);
        reads.map(|touch| self.scrutiny_of(touch)).max()
    }

    pub fn scrutiny_of(&self, touch: &Touch) -> Scrutiny {
        // Source code that once held a secret is still source code, so only a glob counts here.
        let is_kept =
            touch.forms.iter().any(|form| self.by_glob(&form.path) >= Label::Confidential && is_settings(&form.name));
        let is_made_up = touch.forms.iter().all(|form| {
            let path = form.in_workspace.as_ref().unwrap_or(&form.name).to_lowercase();
            path.split(['/', '.', '_', '-']).any(|word| MADE_UP_WORDS.contains(&word))
        });
        match (is_kept, is_made_up) {
            (true, _) => Scrutiny::Keeping,
            (false, true) => Scrutiny::SelfEvident,
            (false, false) => Scrutiny::Ordinary,
        }
    }

    pub fn scrutiny_of_output(&self, command: &str) -> Scrutiny {
        let lists_variables = command.split(['|', ';', '&']).any(|part| matches!(part.trim(), "env" | "printenv"));
        let of_reads = self.state.lock().commands.peek(&self.hasher.hash_one(command)).copied();
        if lists_variables { Scrutiny::Keeping } else { of_reads.unwrap_or(Scrutiny::Ordinary) }
    }

    fn of(&self, path: &str) -> Labelled {
        let by_glob = Labelled { label: self.by_glob(path), step: None };
        self.state.lock().labelled.get(path).copied().filter(|kept| kept.label > by_glob.label).unwrap_or(by_glob)
    }

    fn by_glob(&self, path: &str) -> Label {
        let folded = path.replace('\\', "/").to_lowercase();
        let matched = self.globs.iter().find(|(_, globs)| globs.is_match(&folded));
        matched.filter(|_| !is_template(&folded)).map_or(Label::Public, |(label, _)| *label)
    }
}

impl Clone for Files {
    fn clone(&self) -> Self {
        Self {
            globs: Arc::clone(&self.globs),
            state: Mutex::new(self.state.lock().clone()),
            hasher: self.hasher.clone(),
        }
    }
}

impl State {
    fn keep(&mut self, path: &str, labelled: Labelled) {
        let is_full = self.labelled.len() >= MAX_FILES;
        match self.labelled.get_mut(path) {
            Some(kept) if kept.label < labelled.label => *kept = labelled,
            Some(_) => {}
            None if !is_full => drop(self.labelled.insert(path.to_owned(), labelled)),
            None if labelled.step.is_some() => self.overflow = self.overflow.max(labelled.label),
            None => {}
        }
    }
}

pub fn is_written(touch: &Touch) -> bool {
    matches!(touch.operation, Operation::Write | Operation::Edit)
}

/// Whether a path is that of `.env.example`, `id_rsa.pub` or the like.
pub fn is_template(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.contains('.') && name.split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word))
}

/// The text of a regular file of modest size. A named pipe, which some secret managers use, is never opened.
pub fn read_small(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_READ_BYTES)?;
    text::read(path).ok()
}

/// Whether a file holds settings, as opposed to code or prose that a glob happens to cover.
fn is_settings(name: &str) -> bool {
    const SETTINGS: &[&str] =
        &["env", "json", "yaml", "yml", "toml", "ini", "cfg", "conf", "properties", "tfvars", "txt", "key"];
    name.starts_with('.') || name.rsplit_once('.').is_none_or(|(_, extension)| SETTINGS.contains(&extension))
}

/// Whether a command line evidently leaves a file out, as `--exclude '.env*'` does.
fn is_excluded(path: &str, line: &str) -> bool {
    let mut words =
        line.split([' ', '=', ',', '{', '}']).skip_while(|word| !word.starts_with("--exclude") && *word != "-x");
    words.any(|word| {
        let pattern = word.trim_start_matches("./").trim_matches('/');
        let glob = GlobBuilder::new(&format!("**/{pattern}{{,/**}}")).empty_alternates(true).build();
        !matches!(pattern, "" | "." | "*") && glob.is_ok_and(|glob| glob.compile_matcher().is_match(path))
    })
}

/// The globs over absolute paths that a pattern of `[labels]` stands for.
fn anchor(pattern: &str, config: &Config) -> Vec<String> {
    let under =
        |root: &Path, rest: &str| format!("{}/{rest}", globset::escape(root.to_string_lossy().trim_end_matches('/')));
    match pattern.strip_prefix("~/") {
        Some(rest) => vec![under(&config.home, rest)],
        None if pattern.starts_with('/') || pattern.starts_with("**/") => vec![pattern.to_owned()],
        None if !pattern.contains('/') => vec![format!("**/{pattern}")],
        None => config.workspace.roots.iter().map(|root| under(root, pattern.trim_start_matches("./"))).collect(),
    }
}
