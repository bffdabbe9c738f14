//! What is known of a word or a stream before anything has run.

use std::collections::BTreeSet;

/// The traits of a program that stay with its output, wherever that goes.
pub const MARKS: [&str; 6] =
    ["decodes", "dumps_environment", "reveals_credential", "fetches_credential", "finds_guard", "serves_shell"];

/// A word after expansion, or the content of a stream or file.
#[derive(Clone, Debug, Default)]
pub struct Value {
    /// A part that cannot be known stands as a variable, `$NAME`, and so stays unknown if the text is run.
    pub text: String,
    /// Some part cannot be known.
    pub computed: bool,
    /// It holds wildcards that were not quoted.
    pub wild: bool,
    /// The word as it was written, less its quotes, if it held no variable or substitution.
    pub spelled: Option<String>,
    pub origin: Origin,
}

/// Where data came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Resolved paths.
    pub files: BTreeSet<String>,
    /// Members of [`MARKS`], `downloads` and `personal`.
    pub marks: BTreeSet<&'static str>,
}

impl Value {
    pub fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown(name: &str, origin: Origin) -> Self {
        Self { text: format!("${name}"), computed: true, origin, ..Self::default() }
    }

    /// What a program prints, when only its origin is known.
    pub fn output(origin: Origin) -> Self {
        Self::unknown("OUTPUT", origin)
    }

    /// A part of this value, or something made from it.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        let text = text.into();
        let computed = self.computed && text.contains('$');
        let spelled = self.spelled.as_ref().map(|_| text.clone());
        Self { text, computed, wild: self.wild, spelled, origin: self.origin.clone() }
    }

    pub fn append(&mut self, more: &Self) {
        self.text.push_str(&more.text);
        self.computed |= more.computed;
        self.wild |= more.wild;
        self.origin.add(&more.origin);
    }

    pub fn join<'a>(values: impl IntoIterator<Item = &'a Self>, separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, value) in values.into_iter().enumerate() {
            joined.text.push_str(if index == 0 { "" } else { separator });
            joined.append(value);
        }
        joined
    }

    /// Roughly the bytes that a copy takes.
    pub fn weight(&self) -> usize {
        16 + self.text.len() + self.origin.files.iter().map(String::len).sum::<usize>()
    }
}

impl Origin {
    pub fn add(&mut self, other: &Self) {
        self.files.extend(other.files.iter().cloned());
        self.marks.extend(&other.marks);
    }

    pub fn marked(mark: &'static str) -> Self {
        Self { marks: [mark].into(), ..Self::default() }
    }
}
