//! The parts of Claude Code's command line that matter to a run.

use std::ffi::OsString;
use std::path::PathBuf;

use miette::miette;

/// Flags under which tools would run unjudged, and why.
const REFUSED: [(&str, &str); 8] = [
    ("--bare", "switches hooks off"),
    ("--safe-mode", "switches hooks off"),
    ("--bg", "leaves the run"),
    ("--background", "leaves the run"),
    ("--tmux", "leaves the run"),
    ("--desktop", "leaves the run"),
    ("--cloud", "runs the session elsewhere"),
    ("--environment", "runs the session elsewhere"),
];

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    /// The last `--settings`, a file or JSON. Claude Code ignores earlier ones.
    pub settings: Option<String>,
    /// The values of `--add-dir`.
    pub directories: Vec<PathBuf>,
    /// The values of `--mcp-config`, each a file or JSON.
    pub mcp_configs: Vec<String>,
    /// The command line without `--settings`.
    pub rest: Vec<OsString>,
}

impl Arguments {
    pub fn parse(words: &[OsString]) -> miette::Result<Self> {
        let mut parsed = Self::default();
        let mut words = words.iter();
        let mut list = String::new();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let (flag, value) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value)));
            if let Some((_, effect)) = REFUSED.iter().find(|(refused, _)| *refused == flag) {
                return Err(miette!(
                    help = "leave the flag out, or run without hooks: `sondera run --agent generic -- claude …`",
                    "`{flag}` {effect}, so tool calls would go unjudged"
                ));
            }
            if text.starts_with('-') {
                list = text.to_string();
            } else if list == "--add-dir" {
                parsed.directories.push(word.into());
            } else if list == "--mcp-config" {
                parsed.mcp_configs.push(text.to_string());
            }
            match flag {
                "--settings" => {
                    let value = value.map(str::to_owned).or_else(|| Some(words.next()?.to_string_lossy().into_owned()));
                    parsed.settings = Some(value.ok_or_else(|| miette!("`--settings` needs a file or JSON"))?);
                    // Without a flag in its place, a list such as `--allowedTools a b` would take in the prompt.
                    parsed.rest.push(SETTINGS_PLACE.into());
                    continue;
                }
                "--add-dir" => parsed.directories.extend(value.map(PathBuf::from)),
                "--mcp-config" => parsed.mcp_configs.extend(value.map(str::to_owned)),
                _ => {}
            }
            parsed.rest.push(word.clone());
            if text == "--" {
                parsed.rest.extend(words.by_ref().cloned());
            }
        }
        Ok(parsed)
    }

    /// Keeps Claude Code from the project's settings, and with them from its hooks, skills and MCP servers.
    pub fn leave_out_project_sources(&mut self) {
        const FLAG: &str = "--setting-sources";
        let only_user = |sources: &str| if sources.contains("user") { "user" } else { "" };
        let mut follows_flag = false;
        for word in self.rest.iter_mut().take_while(|word| *word != "--") {
            let text = word.to_string_lossy().into_owned();
            match text.split_once('=') {
                _ if follows_flag => *word = only_user(&text).into(),
                Some((FLAG, sources)) => *word = format!("{FLAG}={}", only_user(sources)).into(),
                _ => {}
            }
            follows_flag = text == FLAG;
        }
        self.rest.insert(0, format!("{FLAG}=user").into());
    }

    /// The command line with this file as its only settings.
    pub fn with_settings(self, file: &std::path::Path) -> Vec<OsString> {
        let mut flag = OsString::from("--settings=");
        flag.push(file);
        let rest = self.rest.into_iter().map(|word| if word == SETTINGS_PLACE { flag.clone() } else { word });
        std::iter::once(flag.clone()).chain(rest).collect()
    }
}

/// Marks where a `--settings` stood. No real argument can hold a NUL.
const SETTINGS_PLACE: &str = "\0";

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> miette::Result<Arguments> {
        Arguments::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_last_settings_flag_wins_in_either_form_and_ours_takes_its_place() {
        let parsed = parse("--settings a --allowedTools Bash --settings={} hi -- --settings c").unwrap();
        assert_eq!(parsed.settings.as_deref(), Some("{}"));
        assert_eq!(
            parsed.with_settings("f".as_ref()).join(" ".as_ref()),
            "--settings=f --settings=f --allowedTools Bash --settings=f hi -- --settings c"
        );
    }

    #[test]
    fn no_spelling_of_the_sources_flag_brings_the_project_back() {
        let mut parsed = parse("--setting-sources user,project --setting-sources=local -p hi").unwrap();
        parsed.leave_out_project_sources();
        assert_eq!(
            parsed.rest.join(" ".as_ref()),
            "--setting-sources=user --setting-sources user --setting-sources= -p hi"
        );
    }

    #[test]
    fn added_directories_end_at_the_next_flag() {
        let parsed = parse("--add-dir a b -p hi --add-dir=c").unwrap();
        assert_eq!(parsed.directories, ["a", "b", "c"].map(PathBuf::from));
    }

    #[test]
    fn a_refused_flag_is_only_a_word_after_the_terminator() {
        assert!(parse("-p --bare").is_err());
        assert!(parse("-p -- --bare").is_ok());
    }
}
