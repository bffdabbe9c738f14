//! A fault in a configuration, policy or rule file, with the place where it is.

use std::fmt;
use std::ops::Range;

use miette::{Diagnostic, LabeledSpan, NamedSource, Severity, SourceCode};

use super::Source;
use crate::text;

/// A file with a longer line is not quoted, since the quotation would bury the message.
const MAX_QUOTED_LINE: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1000;

/// An error or a warning that names its file and line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    message: String,
    help: Option<String>,
    quotation: Option<Box<(NamedSource<String>, Range<usize>)>>,
    severity: Severity,
}

impl Problem {
    /// An error at a range of bytes, or about the file as a whole.
    pub fn new(source: &Source, span: Option<Range<usize>>, message: impl fmt::Display) -> Self {
        let span = span.filter(|span| source.text.get(span.clone()).is_some());
        let name = text::visible(&source.name);
        let place = match &span {
            Some(span) => format!("{name}:{}", source.line_at(span.start)),
            None => name.to_string(),
        };
        let quotable = source.text.lines().all(|line| line.len() <= MAX_QUOTED_LINE);
        // One byte stands for one byte, so the span still holds.
        let inert = |c: char| match c.is_control() && c != '\n' && c != '\t' {
            true => "?".repeat(c.len_utf8()),
            false => c.to_string(),
        };
        let quote = |span| Box::new((NamedSource::new(&name, source.text.chars().map(inert).collect()), span));
        Self {
            message: format!("{place}: {}", printable(&message.to_string())),
            help: None,
            quotation: span.filter(|_| quotable).map(quote),
            severity: Severity::Error,
        }
    }

    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { help: Some(printable(&help.to_string())), ..self }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Diagnostic for Problem {
    fn severity(&self) -> Option<Severity> {
        Some(self.severity)
    }

    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        self.help.as_ref().map(|help| Box::new(help) as Box<dyn fmt::Display>)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.quotation.as_ref().map(|quotation| &quotation.0 as &dyn SourceCode)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let span = self.quotation.as_ref()?.1.clone();
        Some(Box::new(std::iter::once(LabeledSpan::underline(span))))
    }
}

/// The known name that `name` is most likely a slip for.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = text::shorten(name, 100);
    let scored = known.into_iter().map(|candidate| (strsim::jaro_winkler(&name, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.85).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

fn printable(message: &str) -> String {
    text::shorten(message.trim_end(), MAX_MESSAGE_BYTES).lines().map(text::visible).collect::<Vec<_>>().join("\n")
}
