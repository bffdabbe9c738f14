//! Every adapter against payloads that mix the keys and names of all agents with values of any type.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Map, Value};

use super::Ruling;

const HOOKS: &[&str] = &[
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "SubagentStart",
    "BeforeTool",
    "AfterTool",
    "BeforeAgent",
    "preToolUse",
    "postToolUse",
    "tool.execute.before",
    "tool.execute.after",
];
const TOOLS: &[&str] = &[
    "Bash",
    "Monitor",
    "Read",
    "Grep",
    "Write",
    "Edit",
    "NotebookEdit",
    "WebFetch",
    "Skill",
    "Agent",
    "mcp__a__b",
    "apply_patch",
    "run_shell_command",
    "web_fetch",
    "bash",
    "view",
    "edit",
];
const KEYS: &[&str] = &[
    "command",
    "file_path",
    "path",
    "content",
    "old_string",
    "new_string",
    "url",
    "stdout",
    "file",
    "text",
    "type",
    "name",
    "ws",
    "skill",
    "agentId",
    "isAsync",
];
const INPUTS: [&str; 3] = ["tool_input", "toolArgs", "args"];
const OTHERS: [&str; 8] =
    ["tool_response", "toolResult", "output", "error", "prompt", "mcp_server", "agent_id", "tool_use_id"];

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from),
        "(Exit code |\\*\\*\\* Begin Patch\n|\\{)?(?s:.){0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 12, 5, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => prop::collection::vec((select(KEYS), inner), 0..8).prop_map(Value::from_iter),
        ]
    })
}

#[test]
fn no_payload_makes_an_adapter_panic_or_a_call_go_unjudged() {
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let payloads = (select(HOOKS), select(TOOLS), value(), prop::collection::vec(value(), OTHERS.len()));
    let holds = |(hook, tool, input, others): (&str, &str, Value, Vec<Value>)| {
        let named = [("hook_event_name", hook), ("tool_name", tool), ("toolName", tool), ("tool", tool)];
        let fields = named.map(|(key, name)| (key, name.into())).into_iter();
        let fields = fields.chain(INPUTS.map(|key| (key, input.clone()))).chain(OTHERS.into_iter().zip(others));
        let payload = Value::Object(fields.map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>());
        for agent in super::all() {
            let Ok(sighting) = agent.translate(hook, &payload) else { continue };
            if ["PreToolUse", "BeforeTool", "preToolUse", "tool.execute.before"].contains(&hook) {
                prop_assert!(sighting.events.iter().any(|event| event.action.is_call()), "{}", agent.name());
                let denial = agent.answer(hook, &payload, Ruling::Deny { reason: "the reason".to_owned() });
                prop_assert!(format!("{denial:?}").contains("the reason"), "{}", agent.name());
            }
            agent.answer(hook, &payload, Ruling::Deny { reason: String::new() });
        }
        Ok(())
    };
    TestRunner::new(config).run(&payloads, holds).unwrap();
}
