//! The `if` that may follow an entry of the table.

use super::Arguments;
use crate::inspect::glob;

/// An entry that applies when all of its terms hold.
pub struct Guarded<T> {
    pub entry: T,
    terms: Vec<Term>,
}

/// It holds if any alternative does or, when `negated`, if none does.
struct Term {
    negated: bool,
    alternatives: Vec<String>,
}

impl<T> Guarded<T> {
    pub fn parse(text: &str, entry: impl Fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let (head, condition) = text.split_once(" if ").unwrap_or((text, ""));
        let terms = condition.split_whitespace().map(|term| Term {
            negated: term.starts_with('!'),
            alternatives: term.trim_start_matches('!').split('|').map(str::to_owned).collect(),
        });
        Ok(Self { entry: entry(head)?, terms: terms.collect() })
    }

    pub fn applies(&self, arguments: &Arguments) -> bool {
        self.terms.iter().all(|term| term.negated != term.alternatives.iter().any(|it| holds(it, arguments)))
    }
}

fn holds(test: &str, arguments: &Arguments) -> bool {
    let fits = |pattern: &str, text: &str| glob::matches(pattern, &text.to_ascii_lowercase());
    let mut operands = arguments.operands.iter().map(|operand| operand.text.as_str());
    match test.split_at_checked(1) {
        Some(("-", _)) => match test.split_once('=') {
            Some((flag, pattern)) => arguments.values.iter().any(|(name, value)| name == flag && fits(pattern, value)),
            None => arguments.flags.contains(test),
        },
        Some(("%", name)) => arguments.traits.contains(name),
        Some(("<", mark)) => arguments.received.marks.contains(mark),
        Some(("^", pattern)) => operands.next().is_some_and(|first| fits(pattern, first)),
        Some(("#", count)) => match count.strip_suffix('+') {
            Some(least) => least.parse().is_ok_and(|least: usize| operands.len() >= least),
            None => count.parse() == Ok(operands.len()),
        },
        _ => operands.any(|operand| fits(test, operand)),
    }
}
