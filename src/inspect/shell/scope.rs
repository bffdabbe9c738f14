//! The state of a shell at one point of a script.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::rc::Rc;

use super::Walker;
use super::syntax::Dialect;
use super::value::{Origin, Value};

/// Each subshell that assigns copies the variables, so only so many are followed.
const MAX_VARIABLES: usize = 512;
/// Variables of the launch environment that name a directory. No other is read.
const DIRECTORIES: [&str; 9] = [
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    "XDG_STATE_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "GEMINI_CLI_HOME",
    "ZDOTDIR",
];
/// The start of a credential variable's name, and the domain of its issuer.
pub const ISSUERS: [(&str, &str); 9] = [
    ("AWS_", "amazonaws.com"),
    ("GITHUB_", "github.com"),
    ("GH_", "github.com"),
    ("GITLAB_", "gitlab.com"),
    ("NPM_", "npmjs.org"),
    ("ANTHROPIC_", "anthropic.com"),
    ("OPENAI_", "openai.com"),
    ("STRIPE_", "stripe.com"),
    ("SLACK_", "slack.com"),
];

/// A subshell starts with a copy of this, so its large parts are shared.
#[derive(Clone, Default)]
pub struct Scope {
    /// It starts with a variable when it is not known.
    pub cwd: Rc<str>,
    /// Arrays, and `@` for the positional parameters, have several values.
    variables: Rc<BTreeMap<Rc<str>, Rc<[Value]>>>,
    pub input: Rc<Value>,
    pub machine: Machine,
    pub dialect: Dialect,
    /// Traits that every program run from here has, such as `elevated`.
    pub inherited: BTreeSet<&'static str>,
    /// The program's name was not written out, so the schema leaves it out of `parse`.
    pub guessed: bool,
    /// A descriptor is a network connection.
    pub connected: bool,
    /// The index of the invocation that is being looked at.
    pub invocation: Option<usize>,
    pub script_level: usize,
    /// The functions and aliases that are being run.
    pub calls: Vec<Rc<str>>,
}

/// Whose files the paths name.
#[derive(Clone, Default)]
pub enum Machine {
    #[default]
    Local,
    Remote,
    /// A new container, in which only what is mounted matters: each target with its local source.
    Container(Rc<[(String, String)]>),
}

impl Scope {
    pub fn new(cwd: &str, dialect: Dialect) -> Self {
        Self { cwd: cwd.into(), dialect, ..Self::default() }
    }

    pub fn set(&mut self, name: &str, values: impl Into<Rc<[Value]>>) {
        if self.variables.len() < MAX_VARIABLES || self.variables.contains_key(name) {
            Rc::make_mut(&mut self.variables).insert(name.into(), values.into());
        }
    }

    pub fn get(&self, name: &str) -> Option<&[Value]> {
        self.variables.get(name).map(|values| &**values)
    }

    /// Sets a variable from `NAME=value` or `NAME+=value`, and says whether the word was of that form.
    pub fn assign(&mut self, word: &Value) -> bool {
        let Some((target, text)) = word.text.split_once('=') else { return false };
        let name = target.trim_end_matches('+');
        let mut value = Value::join(self.get(name).filter(|_| name != target).into_iter().flatten(), " ");
        value.append(&word.with_text(text));
        let is_name = super::syntax::is_name(name);
        if is_name {
            self.set(name, [value]);
        }
        is_name
    }
}

impl Walker<'_> {
    /// The values of a variable, if the command set it or it is one whose value is plain.
    pub(super) fn variable(&self, name: &str) -> Option<Vec<Value>> {
        if let Some(position) = name.parse::<usize>().ok().and_then(|position| position.checked_sub(1)) {
            return self.scope.get("@").map(|all| all.get(position).cloned().into_iter().collect());
        }
        if let Some(values) = self.scope.get(if name == "*" { "@" } else { name }) {
            return Some(values.to_vec());
        }
        let home = &self.site.home;
        let launched = DIRECTORIES.contains(&name).then(|| env::var(name).ok()).flatten();
        let text = launched.or_else(|| {
            Some(match name.to_ascii_uppercase().as_str() {
                "HOME" | "USERPROFILE" | "HOMEPATH" if name != "home" => home.clone(),
                "APPDATA" => format!("{home}/AppData/Roaming"),
                "LOCALAPPDATA" => format!("{home}/AppData/Local"),
                "SYSTEMROOT" | "WINDIR" => r"C:\Windows".to_owned(),
                "PROFILE" if self.scope.dialect == Dialect::Windows => {
                    format!("{home}/Documents/PowerShell/profile.ps1")
                }
                "XDG_CONFIG_HOME" => format!("{home}/.config"),
                "XDG_DATA_HOME" => format!("{home}/.local/share"),
                "XDG_CACHE_HOME" => format!("{home}/.cache"),
                "USER" | "LOGNAME" | "USERNAME" => home.rsplit('/').next()?.to_owned(),
                "TMPDIR" => self.site.temporary.clone(),
                "TEMP" | "TMP" if self.scope.dialect == Dialect::Windows => self.site.temporary.clone(),
                "CLAUDE_PROJECT_DIR" => self.site.workspace.clone(),
                "PWD" => return Some(self.scope.cwd.to_string()),
                "SHELL" | "BASH" => "/bin/bash".to_owned(),
                "IFS" => " ".to_owned(),
                _ => return None,
            })
        })?;
        Some(vec![Value { computed: text.starts_with('$'), ..Value::known(text) }])
    }
}

/// What stands for a variable that only the agent's shell knows.
pub fn inherited_variable(name: &str) -> Value {
    let is_credential = ISSUERS.iter().any(|(prefix, _)| name.starts_with(prefix))
        && ["TOKEN", "SECRET", "API_KEY"].iter().any(|word| name.contains(word));
    Value::unknown(name, if is_credential { Origin::marked("reveals_credential") } else { Origin::default() })
}
