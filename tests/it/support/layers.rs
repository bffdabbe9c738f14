//! The texts that tests of policies are made of.

use serde_json::{Value, json};

use super::{Run, World};

/// A forbid of the commands that start with its id.
pub fn forbid_program(id: &str) -> String {
    format!(
        r#"@id("{id}") forbid (principal, action == Sondera::Action::"ShellCommand", resource) when {{ context.invocation.program == "{id}" }};"#
    )
}

/// A rule whose examples only satisfy the schema.
pub fn rule(id: &str, mode: &str, predicate: Value) -> Value {
    let example =
        |expected| json!({"input": {"kind": "command", "command": format!("{id} {expected}")}, "expected": expected});
    json!({
        "schema_version": 4, "id": id, "title": "A test", "description": format!("About {id}."), "mode": mode, "severity": "low",
        "remediation": "Do it otherwise.", "examples": [example("violation"), example("ok")],
        "evaluation": if predicate.is_null() { json!({"kind": "semantic"}) } else { json!({"kind": "deterministic", "predicate": predicate}) },
    })
}

/// The files that a page of the docs shows, as fenced blocks with a title.
pub fn shown_files(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.split_once(" title=\"")?.1.split_once("\"\n")).collect()
}

/// Lines of `check --events`, one for each command.
pub fn command_events(commands: &[&str]) -> String {
    commands.iter().map(|command| format!("{}\n", json!({"action": "ShellCommand", "command": command}))).collect()
}

impl World {
    pub fn user_rule(&self, rule: &Value) {
        self.user_config(&format!("policies/rules/{}.json", rule["id"].as_str().unwrap()), format!("{rule:#}"));
    }

    /// The decision on each command, joined by spaces.
    pub fn decisions(&self, commands: &[&str]) -> String {
        self.sondera(["check", "--events", "-"]).run_with(command_events(commands)).decisions()
    }
}

impl super::Ran {
    /// The decision of each verdict printed, joined by spaces.
    #[track_caller]
    pub fn decisions(&self) -> String {
        assert!(matches!(self.code, Some(0 | 1)), "{}", self.stderr);
        self.json_lines().iter().map(|verdict| verdict["decision"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

/// A line of a Claude Code transcript that runs a command.
pub fn transcript_call(id: &str, command: &str) -> Value {
    let call = json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}});
    json!({"type": "assistant", "uuid": id, "cwd": "/no/such/project", "message": {"content": [call]}})
}
