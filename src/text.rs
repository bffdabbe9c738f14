//! Text from outside: reading it as users save it, and showing it without obeying it.

use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

/// Reads a text file that a person saved, whatever its byte-order mark.
pub fn read(path: &Path) -> io::Result<String> {
    fs::read(path).map(|bytes| decode(&bytes).into_owned())
}

/// The text of a saved file's bytes.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Spells out control characters and invisible formatting, so that text cannot steer a terminal
/// or hide part of itself. The result is one line.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_hidden) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_hidden(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    Cow::Owned(shown)
}

/// At most `limit` bytes of the text, with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.len() <= limit {
        true => Cow::Borrowed(text),
        false => Cow::Owned(format!("{}…", text.split_at(text.floor_char_boundary(limit)).0)),
    }
}

fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_spelled_out_and_accents_are_not() {
        assert_eq!(visible("é\x1b[2J\n\u{202e}x"), r"é\u{1b}[2J\n\u{202e}x");
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(shorten("aé", 2), "a…");
        assert_eq!(shorten("aé", 3), "aé");
    }
}
