//! Turns the calls of an unknown agent into events, by the names and argument shapes that agents have in common.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use lru::LruCache;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use crate::agents::patch;
use crate::config::ToolShape;
use crate::event::{Action, Call, Channel, Event, Replacement};

// Words of a tool's name.
const SHELLS: &[&str] = &["bash", "sh", "zsh", "shell", "terminal", "powershell"];
const RUNNING: &[&str] = &[
    "run",
    "exec",
    "execute",
    "command",
    "commands",
    "cmd",
    "monitor",
    "start",
    "process",
    "container",
    "system",
    "tool",
];
const FILES: &[&str] = &["file", "files", "dir", "directory", "editor", "edit", "replace", "image", "grep", "fs"];
const READING: &[&str] = &["read", "view", "open", "cat", "get", "list", "ls", "glob", "grep", "rg", "search"];
const WRITING: &[&str] = &["write", "create", "save"];
const EDITING: &[&str] = &["edit", "multiedit", "replace", "insert", "append", "update", "patch", "diff"];
const DELETING: &[&str] = &["delete", "remove", "rm"];
const FETCHING: &[&str] = &["fetch", "webfetch", "web", "http", "url", "browse", "browser", "download", "curl"];

// Names of arguments.
const COMMAND: &[&str] = &["command", "cmd", "script", "command_line", "commandLine"];
const DIRECTORY: &[&str] = &["workdir", "cwd", "working_directory", "working_dir", "dir_path", "directory"];
const PATH: &[&str] = &[
    "file_path",
    "filePath",
    "filepath",
    "path",
    "absolute_path",
    "target_file",
    "notebook_path",
    "filename",
    "file",
    "dir_path",
];
const CONTENT: &[&str] = &["content", "contents", "file_text", "text"];
const OLD: &[&str] = &["old_string", "oldString", "old_str", "old_text", "oldText"];
const NEW: &[&str] =
    &["new_string", "newString", "new_str", "new_text", "newText", "insert_text", "new_source", "diff"];
const KEYS: &[&str] = &["chars", "input", "text"];
const SESSION: &[&str] = &["session_id", "shellId"];

const OPEN_TERMINALS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(63);

/// The events of a call: at least one, since a tool that fits no shape is judged as a generic one.
pub fn events(call: &Call, configured: &BTreeMap<String, ToolShape>) -> Vec<Event> {
    let (tool, input) = (call.tool.as_deref().unwrap_or_default(), call.arguments.as_ref().unwrap_or(&Value::Null));
    let name = Words::of(tool);
    let mut call = call.clone();
    let mut actions = match configured.get(tool) {
        Some(shape) => Vec::from_iter(as_configured(shape, input)),
        None if tool.starts_with("mcp__") => Vec::new(),
        None => {
            let patched = if name.any(&["patch"]) { patch::events(&patch_text(input), &call) } else { Vec::new() };
            if !patched.is_empty() {
                return patched.into_iter().map(|event| Event { channel: Channel::Model, ..event }).collect();
            }
            let commands = commands(&name, input);
            let other = || file_action(&name, input, &mut call).or_else(|| fetch(&name, input));
            if commands.is_empty() { Vec::from_iter({ other }()) } else { commands }
        }
    };
    if actions.is_empty() {
        let arguments = if input.is_object() { input.clone() } else { json!({"input": input}) };
        actions.push(Action::PreToolUse { tool: tool.to_owned(), arguments });
    }
    actions.into_iter().map(|action| Event { call: call.clone(), ..Event::new(Channel::Model, action) }).collect()
}

/// The output of a call that began with this action.
pub fn output(call: Option<&Action>, text: &str, failed: bool) -> Action {
    static STATUS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?i-u)exit(?:ed with)?[ _]code[\x22: ]+(-?\d+)").ok());
    let content = text.to_owned();
    match call {
        Some(Action::ShellCommand { command, .. }) => {
            let stated = STATUS.as_ref().and_then(|status| status.captures(text)?.get(1)?.as_str().parse().ok());
            let exit_code = stated.unwrap_or(i64::from(failed));
            Action::ShellCommandOutput { command: command.clone(), exit_code, stdout: content, stderr: String::new() }
        }
        Some(Action::WebFetch { url, .. }) => {
            Action::WebFetchOutput { url: url.clone(), code: if failed { 0 } else { 200 }, result: content }
        }
        Some(Action::PreToolUse { .. }) | None => Action::ToolOutput { content },
        Some(file) => Action::FileOperationResult { path: file.subject().to_owned(), content },
    }
}

/// The unfinished line of each terminal, since a command can be typed over several calls.
pub struct Keystrokes(Mutex<LruCache<String, String>>);

impl Default for Keystrokes {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(OPEN_TERMINALS)))
    }
}

impl Keystrokes {
    /// The command that a call's keys make with those typed before them.
    pub fn line(&self, call: &Call) -> Option<Action> {
        let (terminal, keys) = Self::of(call)?;
        let begun = self.0.lock().get(&terminal).filter(|begun| !begun.is_empty())?.clone();
        Some(Action::ShellCommand { command: begun + &keys, working_dir: None })
    }

    /// Notes a call that was let through.
    pub fn typed(&self, call: &Call) {
        let Some((terminal, keys)) = Self::of(call) else { return };
        let mut terminals = self.0.lock();
        let line = terminals.get_or_insert_mut(terminal, String::new);
        line.push_str(&keys);
        line.drain(..line.rfind('\n').map_or(0, |end| end + 1));
    }

    fn of(call: &Call) -> Option<(String, String)> {
        let input = call.arguments.as_ref()?;
        let terminal = argument(input, SESSION).map(Value::to_string).unwrap_or_default();
        Some((terminal, keys(&Words::of(call.tool.as_deref()?), input)?))
    }
}

fn as_configured(shape: &ToolShape, input: &Value) -> Option<Action> {
    let at = |path: &String| path.split('.').try_fold(input, |value, key| value.get(key));
    let text = |path| at(path)?.as_str().map(str::to_owned);
    Some(match shape {
        ToolShape::ShellCommand { command, working_dir } => Action::ShellCommand {
            command: command_line(if input.is_string() { input } else { at(command)? })?,
            working_dir: working_dir.as_ref().and_then(text),
        },
        ToolShape::FileRead { path } => Action::FileRead { path: text(path)? },
        ToolShape::FileWrite { path, content } => Action::FileWrite { path: text(path)?, content: text(content)? },
        ToolShape::FileEdit { path, content } => Action::FileEdit { path: text(path)?, content: text(content)? },
        ToolShape::FileDelete { path } => Action::FileDelete { path: text(path)? },
        ToolShape::WebFetch { url } => Action::WebFetch { url: text(url)?, prompt: String::new() },
    })
}

fn commands(name: &Words, input: &Value) -> Vec<Action> {
    let mut lines = Vec::from_iter(keys(name, input));
    if name.any(SHELLS) || name.all(RUNNING) {
        let given = argument(input, COMMAND).or(input.is_string().then_some(input).filter(|_| name.any(SHELLS)));
        let rest = input.get("args").filter(|rest| rest.is_array()).and_then(command_line);
        let line = given.and_then(command_line);
        lines.extend(line.map(|line| [line].into_iter().chain(rest).collect::<Vec<_>>().join(" ")));
        lines.extend(input.get("commands").and_then(Value::as_array).into_iter().flatten().filter_map(command_line));
    }
    lines.into_iter().map(|command| Action::ShellCommand { command, working_dir: text(input, DIRECTORY) }).collect()
}

/// A script, or a program and its arguments.
fn command_line(command: &Value) -> Option<String> {
    let Value::Array(words) = command else { return command.as_str().map(str::to_owned) };
    let words: Vec<_> =
        words.iter().map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned)).collect();
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).ok()
}

/// What is typed into a running terminal, with a line break for each key that ends or abandons a line.
fn keys(name: &Words, input: &Value) -> Option<String> {
    let types = name.any(&["stdin"]) || (name.any(&["write"]) && name.any(SHELLS));
    let keys = text(input, KEYS).filter(|keys| types && !keys.is_empty())?;
    Some(keys.replace(['\r', '\x03', '\x04', '\x15'], "\n"))
}

fn file_action(name: &Words, input: &Value, call: &mut Call) -> Option<Action> {
    let path = text(input, PATH).filter(|_| name.0.len() == 1 || name.any(FILES))?;
    // An editor is one tool, whose `command` says what it does.
    let command = text(input, &["command"]).map(|command| Words::of(&command));
    let verb = command.as_ref().unwrap_or(name);
    if verb.any(DELETING) {
        Some(Action::FileDelete { path })
    } else if verb.any(WRITING) {
        Some(Action::FileWrite { path, content: text(input, CONTENT)? })
    } else if verb.any(EDITING) {
        let edits = input.get("edits").and_then(Value::as_array).map_or(std::slice::from_ref(input), Vec::as_slice);
        let replacement = |edit: &Value| {
            let all = argument(edit, &["replace_all", "replaceAll"]).and_then(Value::as_bool) == Some(true);
            Some(Replacement { old: text(edit, OLD)?, new: text(edit, NEW)?, all })
        };
        call.replacements = edits.iter().map(replacement).collect();
        let added: Vec<_> = edits.iter().filter_map(|edit| text(edit, NEW).or_else(|| text(edit, CONTENT))).collect();
        Some(Action::FileEdit { path, content: added.join("\n") })
    } else {
        call.recursive = verb.any(&["grep", "rg", "search"]).then_some(true);
        verb.any(READING).then_some(Action::FileRead { path })
    }
}

/// A request that has a body is left generic, where every argument is looked at.
fn fetch(name: &Words, input: &Value) -> Option<Action> {
    let is_plain = name.any(FETCHING) && argument(input, &["body", "data", "json", "headers"]).is_none();
    let url = text(input, &["url"]).filter(|_| is_plain)?;
    Some(Action::WebFetch { url, prompt: text(input, &["prompt"]).unwrap_or_default() })
}

/// The patch in a call's input. The Responses API's own tool gives one file's part of it in fields.
fn patch_text(input: &Value) -> String {
    let header = match input.get("type").and_then(Value::as_str) {
        Some("create_file") => "Add",
        Some("update_file") => "Update",
        Some("delete_file") => "Delete",
        _ => return crate::event::strings_of(input).join("\n"),
    };
    let [path, diff] = ["path", "diff"].map(|field| text(input, &[field]).unwrap_or_default());
    format!("*** {header} File: {path}\n{diff}")
}

fn argument<'a>(input: &'a Value, names: &[&str]) -> Option<&'a Value> {
    names.iter().find_map(|name| input.get(name).filter(|value| !value.is_null()))
}

fn text(input: &Value, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| input.get(name)?.as_str()).map(str::to_owned)
}

/// The words of a name in any case style, in lower case.
struct Words(Vec<String>);

impl Words {
    fn of(name: &str) -> Self {
        let mut spaced = String::new();
        let mut follows_lower_case = false;
        for letter in name.chars() {
            if letter.is_uppercase() && follows_lower_case {
                spaced.push(' ');
            }
            follows_lower_case = letter.is_lowercase();
            spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        }
        Self(spaced.split_whitespace().map(str::to_owned).collect())
    }

    fn any(&self, known: &[&str]) -> bool {
        self.0.iter().any(|word| known.contains(&word.as_str()))
    }

    fn all(&self, known: &[&str]) -> bool {
        self.0.iter().all(|word| known.contains(&word.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tool: &str, input: Value) -> Call {
        Call { tool: Some(tool.to_owned()), arguments: Some(input), ..Call::default() }
    }

    #[test]
    fn common_names_and_shapes_become_shell_and_file_actions() {
        let patch = "*** Begin Patch\n*** Add File: a\n+x\n*** Delete File: b\n*** End Patch";
        for (tool, input, expected) in [
            ("Bash", json!({"command": "ls -l"}), "ShellCommand ls -l"),
            ("exec_command", json!({"cmd": "ls"}), "ShellCommand ls"),
            ("developer__shell", json!({"command": ["sh", "-c", "a b"]}), "ShellCommand sh -c 'a b'"),
            ("runCommand", json!({"command": "rm", "args": ["a b"]}), "ShellCommand rm 'a b'"),
            ("shell", json!({"commands": ["a", "b"]}), "ShellCommand a, ShellCommand b"),
            ("bash", json!("ls"), "ShellCommand ls"),
            ("write_stdin", json!({"session_id": 1, "chars": "ls\r"}), "ShellCommand ls\n"),
            ("write_stdin", json!({"session_id": 1, "chars": ""}), "PreToolUse write_stdin"),
            ("read_file", json!({"path": "a"}), "FileRead a"),
            ("view", json!({"path": "a"}), "FileRead a"),
            ("write_to_file", json!({"path": "a", "content": "x"}), "FileWrite a"),
            ("edit", json!({"filePath": "a", "oldString": "x", "newString": "y"}), "FileEdit a"),
            ("MultiEdit", json!({"file_path": "a", "edits": [{"old_string": "x", "new_string": "y"}]}), "FileEdit a"),
            ("str_replace_editor", json!({"command": "view", "path": "a"}), "FileRead a"),
            ("str_replace_editor", json!({"command": "create", "path": "a", "file_text": "x"}), "FileWrite a"),
            ("delete_file", json!({"target_file": "a"}), "FileDelete a"),
            ("apply_patch", json!(patch), "FileWrite a, FileDelete b"),
            ("apply_patch", json!({"patchText": patch}), "FileWrite a, FileDelete b"),
            ("apply_patch", json!({"type": "delete_file", "path": "a"}), "FileDelete a"),
            ("WebFetch", json!({"url": "https://a.test"}), "WebFetch https://a.test"),
            ("http_request", json!({"url": "https://a.test", "body": "x"}), "PreToolUse http_request"),
            ("execute_sql", json!({"command": "select 1"}), "PreToolUse execute_sql"),
            ("delete_route", json!({"path": "/api"}), "PreToolUse delete_route"),
            ("mcp__files__read_file", json!({"path": "a"}), "PreToolUse mcp__files__read_file"),
            ("Bash", json!({"argv": 1}), "PreToolUse Bash"),
        ] {
            let events = events(&call(tool, input), &BTreeMap::new());
            let shown = events.iter().map(|event| format!("{} {}", event.action.name(), event.action.subject()));
            assert_eq!(shown.collect::<Vec<_>>().join(", "), expected, "{tool}");
        }
    }

    #[test]
    fn a_command_typed_over_several_calls_is_put_together_for_each_terminal() {
        let keystrokes = Keystrokes::default();
        let typing = |terminal: u8, keys: &str| call("write_stdin", json!({"session_id": terminal, "chars": keys}));
        keystrokes.typed(&typing(1, "ls\ntou"));
        keystrokes.typed(&typing(1, "ch "));
        assert_eq!(keystrokes.line(&typing(1, "a\n")).unwrap().subject(), "touch a\n");
        assert_eq!(keystrokes.line(&typing(2, "a\n")), None);
        keystrokes.typed(&typing(1, "\x03"));
        assert_eq!(keystrokes.line(&typing(1, "a\n")), None);
    }

    #[test]
    fn an_exit_status_is_read_from_the_text_or_else_from_the_failure() {
        let command = Action::ShellCommand { command: "x".to_owned(), working_dir: None };
        for (text, failed, expected) in
            [("Exit code 3\nx", true, 3), ("Process exited with code 2", false, 2), ("no", true, 1), ("", false, 0)]
        {
            let action = output(Some(&command), text, failed);
            assert!(matches!(action, Action::ShellCommandOutput { exit_code, .. } if exit_code == expected), "{text}");
        }
    }
}
