//! Words a ruling the way that each of Claude Code's hooks takes it.

use serde_json::{Map, Value, json};

use crate::agents::Ruling;

/// Fields whose values Claude Code checks against a fixed set, and that carry no content.
const STRUCTURAL: [&str; 7] = ["type", "status", "mode", "cell_type", "edit_mode", "taskType", "usage"];

pub fn answer(payload: &Value, ruling: Ruling) -> Value {
    let hook = payload.get("hook_event_name").and_then(Value::as_str).unwrap_or_default();
    let fields = match (ruling, hook) {
        (Ruling::Pass { warning, masked }, _) => {
            let warning = warning.filter(|_| hook != "PreSkillShellCommand");
            vec![("additionalContext", warning.map(Value::from)), ("updatedToolOutput", masked)]
        }
        (Ruling::Deny { reason }, "PreToolUse" | "PreSkillShellCommand") => {
            vec![("permissionDecision", Some("deny".into())), ("permissionDecisionReason", Some(reason.into()))]
        }
        (Ruling::Deny { reason }, "PostToolUse") => vec![("updatedToolOutput", Some(withheld(payload, &reason)))],
        // This hook cannot replace anything. The model channel withholds the output instead.
        (Ruling::Deny { reason }, "PostToolUseFailure") => vec![("additionalContext", Some(reason.into()))],
        (Ruling::Deny { reason }, _) => return json!({"decision": "block", "reason": reason}),
    };
    let mut output: Map<_, _> = fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    if output.is_empty() {
        return json!({});
    }
    output.insert("hookEventName".to_owned(), hook.into());
    json!({"hookSpecificOutput": output})
}

/// The reason in the shape of the tool's own response. In any other shape, the original would go through.
fn withheld(payload: &Value, reason: &str) -> Value {
    match payload.get("tool_name").and_then(Value::as_str).unwrap_or_default() {
        "Bash" | "PowerShell" => json!({"stdout": reason, "stderr": "", "interrupted": false}),
        "Read" => {
            let (path, lines) = (payload.pointer("/tool_input/file_path"), reason.lines().count());
            let file =
                json!({"filePath": path, "content": reason, "numLines": lines, "startLine": 1, "totalLines": lines});
            json!({"type": "text", "file": file})
        }
        tool if tool.starts_with("mcp__") => reason.into(),
        _ => {
            let mut response = payload.get("tool_response").cloned().unwrap_or_else(|| reason.into());
            overwrite(&mut response, reason);
            response
        }
    }
}

fn overwrite(value: &mut Value, reason: &str) {
    match value {
        Value::String(text) if !text.is_empty() => reason.clone_into(text),
        Value::Array(items) => {
            items.truncate(1);
            items.iter_mut().for_each(|item| overwrite(item, reason));
        }
        Value::Object(fields) => {
            let content = fields.iter_mut().filter(|(key, _)| !STRUCTURAL.contains(&key.as_str()));
            content.for_each(|(_, field)| overwrite(field, reason));
        }
        _ => {}
    }
}
