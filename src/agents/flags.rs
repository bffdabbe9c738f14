//! Finds flags on an agent's command line, without knowing all of them.

use std::borrow::Cow;
use std::ffi::OsString;

use miette::miette;

/// An agent's arguments. What follows `--` is never a flag.
#[derive(Clone, Copy)]
pub struct Flags<'a>(pub &'a [OsString]);

impl<'a> Flags<'a> {
    /// Whether one of these is given, and not as `--flag=false`.
    pub fn has(self, names: &[&str]) -> bool {
        self.words().any(|word| {
            let (flag, value) = word.split_once('=').unwrap_or((&word, ""));
            names.contains(&flag) && value != "false"
        })
    }

    /// The value of each `--flag value`, `--flag=value` and `-fvalue`.
    pub fn values(self, names: &[&str]) -> Vec<String> {
        self.find(names).into_iter().map(|(_, value)| value).collect()
    }

    /// The first word that is neither a flag nor the value of one in `valued`.
    pub fn first_operand(self, valued: &[&str]) -> Option<String> {
        let mut words = self.words();
        loop {
            match words.next()? {
                word if valued.contains(&&*word) => _ = words.next(),
                word if !word.starts_with('-') => return Some(word.into_owned()),
                _ => {}
            }
        }
    }

    /// The arguments with `ours` after the last of these flags, where they have the last word, or else in front.
    pub fn with_after(self, names: &[&str], ours: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
        let (before, after) = self.0.split_at(self.find(names).last().map_or(0, |(end, _)| *end));
        before.iter().cloned().chain(ours).chain(after.iter().cloned()).collect()
    }

    /// Fails on any of these flags, each of which comes with its effect.
    pub fn refuse(self, refused: &[(&str, &str)]) -> miette::Result<()> {
        refused.iter().find(|(flag, _)| self.has(&[flag])).map_or(Ok(()), |(flag, effect)| Err(refusal(flag, effect)))
    }

    /// Each value, and the index of the word after it.
    fn find(self, names: &[&str]) -> Vec<(usize, String)> {
        let mut words = (1..).zip(self.words());
        let mut found = Vec::new();
        while let Some((end, word)) = words.next() {
            let attached = |name: &&str| {
                let rest = word.strip_prefix(name)?;
                rest.strip_prefix('=').or((name.len() == 2).then_some(rest))
            };
            if names.contains(&&*word) {
                found.extend(words.next().map(|(end, value)| (end, value.into_owned())));
            } else {
                found.extend(names.iter().find_map(attached).map(|value| (end, value.to_owned())));
            }
        }
        found
    }

    fn words(self) -> impl Iterator<Item = Cow<'a, str>> {
        self.0.iter().take_while(|word| *word != "--").map(|word| word.to_string_lossy())
    }
}

/// The error for a flag or setting under which tools would run unjudged.
pub fn refusal(cause: &str, effect: &str) -> miette::Report {
    miette!(
        help = "leave it out, or use `--agent generic` to run without hooks",
        "`{cause}` {effect}, so tool calls would go unjudged"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_value_is_found_in_every_form_before_the_terminator() {
        let line = words("-c a=1 -cb=2 -c=c=3 --config d --config=e --configure f -- -c g");
        assert_eq!(Flags(&line).values(&["-c", "--config"]), ["a=1", "b=2", "c=3", "d", "e"]);
    }

    #[test]
    fn our_arguments_follow_the_last_of_theirs() {
        for (line, expected) in [("exec hi", "OURS exec hi"), ("-c a exec -cb hi", "-c a exec -cb OURS hi")] {
            assert_eq!(Flags(&words(line)).with_after(&["-c"], words("OURS")), words(expected));
        }
    }

    #[test]
    fn the_first_operand_is_not_a_flags_value() {
        assert_eq!(Flags(&words("-m login --oss exec hi")).first_operand(&["-m"]).as_deref(), Some("exec"));
    }

    #[test]
    fn a_flag_that_is_set_to_false_or_is_an_operand_is_not_given() {
        assert!(Flags(&words("--pure=1")).has(&["--pure"]));
        assert!(!Flags(&words("--pure=false -- --pure")).has(&["--pure"]));
    }
}
