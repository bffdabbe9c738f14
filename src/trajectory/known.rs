//! The secrets that the run knows: keeping them, finding them in text and masking them. They stay in memory.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use super::Cause;
use crate::inspect::secrets::{self, Hit, Index, Scrutiny, Secret};
use crate::label::Label;

/// How every mask begins. The secret's name and `]` follow.
const MASK: &str = "[sondera:masked:";
/// The memory that the secrets of one run may take: enough for some 6,000 passwords or 300 private keys.
const MAX_BYTES: usize = 12 << 20;

/// Every secret learned so far.
#[derive(Clone)]
pub struct Known {
    entries: Vec<Entry>,
    /// The entries by value, and by each name that a variable of that value has.
    numbers: HashMap<String, usize>,
    names: HashMap<String, usize>,
    index: Index,
    bytes: usize,
    /// Grows whenever a text might be masked differently.
    pub version: u64,
    ignored_names: GlobSet,
    /// Values that are publishable or ignored, under whatever name they come again.
    harmless: HashSet<String>,
}

#[derive(Clone)]
struct Entry {
    secret: Arc<Secret>,
    origin: Origin,
    /// The user let the model read it.
    released: bool,
}

/// Where a secret was first seen.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The environment, or a file's path.
    Place(String),
    Step(u64),
    /// In the event at hand.
    Here,
}

/// Who will read a masked text.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Model,
    Record,
}

/// One appearance of a secret in a text.
#[derive(Clone, Debug)]
pub struct Carried {
    pub secret: Arc<Secret>,
    pub origin: Origin,
    pub span: Range<usize>,
    pub released: bool,
}

impl Carried {
    pub fn is_known(&self) -> bool {
        !matches!(self.origin, Origin::Here)
    }

    pub fn label(&self) -> Label {
        if self.secret.is_self_evident() { Label::HighlyConfidential } else { Label::Confidential }
    }

    /// Names the secret and where it entered, followed by what happens to it.
    pub fn cause(&self, fate: &str) -> Option<Cause> {
        let (from, origin_step) = match &self.origin {
            Origin::Place(place) => (format!(" (from {place})"), None),
            Origin::Step(step) => (format!(" (which entered at step {step})"), Some(*step)),
            Origin::Here => (String::new(), None),
        };
        Some(Cause { text: format!("the secret `{}`{from} {fate}", self.secret.name), origin_step })
    }
}

impl Known {
    pub fn new(ignore: &[String]) -> Self {
        // The configuration has checked each glob.
        let globs = ignore.iter().filter_map(|name| GlobBuilder::new(name).case_insensitive(true).build().ok());
        Self {
            entries: Vec::new(),
            numbers: HashMap::new(),
            names: HashMap::new(),
            version: 0,
            index: Index::default(),
            bytes: 0,
            ignored_names: GlobSet::new(globs).unwrap_or_default(),
            harmless: HashSet::new(),
        }
    }

    /// Keeps a secret, if there is room. What is known of a value never changes, so later text cannot
    /// rename it, declare it harmless or tie it to another host.
    pub fn learn(&mut self, secret: Secret, origin: Origin) {
        if let (Some(&number), Origin::Place(_)) = (self.numbers.get(&secret.value), &origin) {
            self.names.entry(secret.name).or_insert(number);
            return;
        }
        if !self.is_new(&secret) || !self.has_room([&secret]) {
            return;
        }
        self.bytes += Index::weight(&secret.value);
        self.version += 1;
        if self.is_harmless(&secret) {
            self.harmless.insert(secret.value);
        } else if self.index.insert(self.entries.len(), &secret.value) {
            self.numbers.insert(secret.value.clone(), self.entries.len());
            self.names.entry(secret.name.clone()).or_insert(self.entries.len());
            self.entries.push(Entry { secret: Arc::new(secret), origin, released: false });
        }
    }

    pub fn is_new(&self, secret: &Secret) -> bool {
        !self.numbers.contains_key(&secret.value) && !self.harmless.contains(&secret.value)
    }

    pub fn has_room<'a>(&self, secrets: impl IntoIterator<Item = &'a Secret>) -> bool {
        let values: HashSet<&str> = secrets.into_iter().map(|secret| secret.value.as_str()).collect();
        self.bytes + values.into_iter().map(Index::weight).sum::<usize>() <= MAX_BYTES
    }

    /// The secret that a variable or a mask of this name stands for.
    pub fn named(&self, name: &str) -> Option<Carried> {
        Some(self.entries.get(*self.names.get(name)?)?.at(0..0))
    }

    pub fn release(&mut self, secrets: &[Arc<Secret>]) {
        for secret in secrets {
            if let Some(entry) = self.numbers.get(&secret.value).and_then(|&number| self.entries.get_mut(number)) {
                entry.released = true;
                self.version += 1;
            }
        }
    }

    /// Every appearance in a text of a known secret, and of those that were found in it.
    pub fn carried(&self, text: &str, found: &[Secret]) -> Vec<Carried> {
        let hits = self.index.search(text).into_iter().filter_map(|Hit { value, span }| {
            let entry = self.entries.get(value)?;
            Some(entry.at(widen(text, span, &entry.secret.value)))
        });
        let mut carried: Vec<Carried> = hits.collect();
        for secret in found {
            let spans = secret.spans.iter().cloned();
            match self.numbers.get(&secret.value).and_then(|&number| self.entries.get(number)) {
                Some(entry) => carried.extend(spans.map(|span| entry.at(span))),
                None if self.is_harmless(secret) => {}
                None => {
                    let secret = Arc::new(secret.clone());
                    carried.extend(spans.map(|span| Carried {
                        secret: secret.clone(),
                        origin: Origin::Here,
                        span,
                        released: false,
                    }));
                }
            }
        }
        // Of two readings of one place, the wider comes first, and then the known one.
        carried.sort_by_key(|carried| (carried.span.start, std::cmp::Reverse(carried.span.end), !carried.is_known()));
        carried
            .dedup_by(|later, earlier| later.span.end <= earlier.span.end && (earlier.is_known() || !later.is_known()));
        carried
    }

    /// The secrets in a text that are known, or that show at this scrutiny.
    pub fn scan(&self, text: &str, scrutiny: Scrutiny) -> Vec<Carried> {
        self.carried(text, &secrets::find(text, scrutiny))
    }

    pub fn mask<'t>(&self, text: &'t str, audience: Audience) -> Cow<'t, str> {
        let scrutiny = if audience == Audience::Model { Scrutiny::SelfEvident } else { Scrutiny::Record };
        let mut masked = String::new();
        let mut done = 0;
        for carried in self.scan(text, scrutiny) {
            if carried.released && audience == Audience::Model {
                continue;
            }
            let span = carried.span.start.max(done)..carried.span.end;
            let (Some(kept), Some(hidden)) = (text.get(done..span.start), text.get(span.clone())) else { continue };
            masked.push_str(kept);
            // Lines and their numbers stay as they are. A match may have run a character or two into either.
            for piece in hidden.split_inclusive(['\n', '\t']) {
                let value = piece.trim_end_matches(['\r', '\n', '\t']);
                match value.trim().len() < 3 {
                    true => masked.push_str(piece),
                    false => {
                        masked.extend([MASK, &carried.secret.name, "]", piece.get(value.len()..).unwrap_or_default()])
                    }
                }
            }
            done = span.end;
        }
        if done == 0 { Cow::Borrowed(text) } else { Cow::Owned(masked + text.get(done..).unwrap_or_default()) }
    }

    fn is_harmless(&self, secret: &Secret) -> bool {
        secret.publishable || self.harmless.contains(&secret.value) || self.ignored_names.is_match(&secret.name)
    }
}

impl Entry {
    fn at(&self, span: Range<usize>) -> Carried {
        Carried { secret: Arc::clone(&self.secret), origin: self.origin.clone(), span, released: self.released }
    }
}

/// The name in each mask of a text.
pub fn masks_in(text: &str) -> impl Iterator<Item = &str> {
    let is_name = |name: &&str| name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_graphic());
    text.split(MASK).skip(1).filter_map(move |rest| Some(rest.split_once(']')?.0).filter(is_name))
}

/// Takes in the punctuation at either end of a value, which the index does not see.
fn widen(text: &str, span: Range<usize>, value: &str) -> Range<usize> {
    let matched = text.get(span.clone()).filter(|matched| matched.len() < value.len());
    let start = matched.and_then(|matched| span.start.checked_sub(value.find(matched)?));
    start.map(|start| start..start + value.len()).filter(|whole| text.get(whole.clone()) == Some(value)).unwrap_or(span)
}

#[cfg(test)]
#[path = "known_tests.rs"]
mod tests;
