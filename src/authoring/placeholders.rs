//! Made-up secrets for cases, so that no file of cases has to hold anything shaped like a credential.

use std::collections::HashMap;
use std::iter;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// The longest value, and the most that placeholders may add to one string.
const MAX_BYTES: usize = 1 << 20;
const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const ALPHABETS: [(&str, &[u8]); 5] = [
    ("alnum", BASE64.split_at(62).0),
    ("upper", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"),
    ("hex", b"0123456789abcdef"),
    ("digits", b"0123456789"),
    ("base64", BASE64),
];

/// The names that a file's `let` lines have defined so far.
#[derive(Default)]
pub(super) struct Placeholders(HashMap<String, String>);

impl Placeholders {
    /// Defines a name. Its template may also hold generators such as `{{alnum:36}}`, which the name seeds.
    pub fn define(&mut self, name: &str, template: &str) -> Result<(), String> {
        let mut generated = 0;
        let value = replace(template, |inner| {
            generated += 1;
            self.lookup(inner).or_else(|| generate(inner, &format!("{name} {generated}")))
        })?;
        self.0.insert(name.to_owned(), value);
        Ok(())
    }

    /// The text with each `{{name}}` and `{{name|encoding}}` filled in. Other braces stay.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        replace(text, |inner| self.lookup(inner))
    }

    fn lookup(&self, inner: &str) -> Option<Result<String, String>> {
        let (name, encoding) = inner.split_once('|').unwrap_or((inner, ""));
        let value = self.0.get(name)?;
        Some(match encoding {
            "" => Ok(value.clone()),
            "base64" => Ok(BASE64_STANDARD.encode(value)),
            "hex" => Ok(hex::encode(value)),
            "percent" => Ok(utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()),
            _ => Err(format!("`{encoding}` is not one of the encodings base64, hex and percent")),
        })
    }
}

fn replace(text: &str, mut value: impl FnMut(&str) -> Option<Result<String, String>>) -> Result<String, String> {
    let mut filled = String::new();
    for piece in text.split_inclusive("}}") {
        let placeholder = piece.strip_suffix("}}").and_then(|piece| piece.rsplit_once("{{"));
        match placeholder.and_then(|(before, inner)| Some((before, value(inner)?))) {
            Some((before, value)) => filled.extend([before, &value?]),
            None => filled.push_str(piece),
        }
        if filled.len() > text.len() + MAX_BYTES {
            return Err(format!("placeholders add more than {} MiB to a string", MAX_BYTES >> 20));
        }
    }
    Ok(filled)
}

fn generate(generator: &str, seed: &str) -> Option<Result<String, String>> {
    let (kind, length) = generator.split_once(':')?;
    let (_, alphabet) = ALPHABETS.iter().find(|(name, _)| *name == kind)?;
    let Some(length) = length.parse().ok().filter(|length| *length <= MAX_BYTES) else {
        return Some(Err(format!("`{length}` is not a length of at most {MAX_BYTES}")));
    };
    let bytes = iter::successors(Some(Sha256::digest(seed)), |block| Some(Sha256::digest(block))).flatten();
    let letters = bytes.filter_map(|byte| alphabet.get(usize::from(byte) % alphabet.len()));
    Some(Ok(letters.take(length).map(|&letter| char::from(letter)).collect()))
}
