//! The three syntaxes of a rule file, and where a field is in each.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::config::{Problem, Source};

/// The file as a JSON value, which is what the rule schema describes.
pub(super) fn read(source: &Source) -> Result<Value, Problem> {
    let text = &source.text;
    let line = |number: usize| {
        let start = text.split_inclusive('\n').take(number.saturating_sub(1)).map(str::len).sum::<usize>();
        Some(start..start + text.lines().nth(number.saturating_sub(1)).map_or(0, str::len))
    };
    let invalid = |syntax: &str, span, message: &dyn fmt::Display| {
        Problem::new(source, span, format!("invalid {syntax}: {message}"))
            .help("docs/policies.md shows a whole rule file")
    };
    match source.name.to_lowercase().rsplit('.').next() {
        Some("json") => serde_json::from_str(text)
            .and_then(|UniqueKeys| serde_json::from_str(text))
            .map_err(|error| invalid("JSON", line(error.line()), &error)),
        Some("toml") => toml::from_str(text).map_err(|error| invalid("TOML", error.span(), &error.message())),
        _ => {
            // As in YAML 1.2, `no` and `on` are words.
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            serde_saphyr::from_str_with_options(text, options).map_err(|error| {
                let number = error.location().and_then(|location| location.line().try_into().ok());
                invalid("YAML", number.and_then(line), &error)
            })
        }
    }
}

/// Any JSON in which no object repeats a key. YAML and TOML refuse that themselves; JSON would keep the last in silence.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self) = items.next_element()? {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::<String>::new();
        while let Some(key) = fields.next_key()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format!("`{key}` is given twice")));
            }
            let Self = fields.next_value()?;
        }
        Ok(self)
    }
}

/// One step from a document's root towards a field.
#[derive(Clone)]
pub(in crate::policy) enum Step {
    Name(String),
    Item(usize),
}

impl From<&str> for Step {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

/// Where the last key of a path that can be found is. Keys are searched for in turn, which suits
/// all three syntaxes. It only aims an underline: the message names the field exactly.
pub(in crate::policy) fn locate(source: &Source, path: &[Step]) -> Option<Range<usize>> {
    let mut found: Option<Range<usize>> = None;
    let mut steps = path.iter().peekable();
    while let Some(step) = steps.next() {
        let (name, skip) = match step {
            Step::Name(name) => (name.as_str(), 0),
            // The only list is of examples, each of which has one of these keys.
            Step::Item(number) => match steps.next_if(|next| matches!(next, Step::Name(name) if name == "expected")) {
                Some(_) => ("expected", *number),
                None => {
                    steps.next_if(|next| matches!(next, Step::Name(name) if name == "input"));
                    ("input", *number)
                }
            },
        };
        let from = found.as_ref().map_or(0, |span| span.end);
        let is_key = |start: &usize| {
            let before = source.text.get(..*start).unwrap_or_default().trim_end_matches(['"', '\'']);
            let after = source.text.get(start + name.len()..).unwrap_or_default().trim_start_matches(['"', '\'', ' ']);
            (before.is_empty() || before.ends_with(['\n', '\t', ' ', '{', '[', ',', '.']))
                && after.starts_with([':', '=', ']', '.'])
        };
        let starts = source.text.get(from..)?.match_indices(name).map(|(offset, _)| from + offset);
        let Some(start) = starts.filter(is_key).nth(skip) else { break };
        found = Some(start..start + name.len());
    }
    found
}
