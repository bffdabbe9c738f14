//! Payloads that no healthy agent sends, given to the real relay inside a real run.

use serde_json::json;

use crate::assert_has;
use crate::support::{Ran, Run, World};

/// Runs a script in the agent's place, with `hook` defined as the relay.
fn as_agent(world: &World, version: &str, script: &str) -> Ran {
    let prelude = format!(
        r#"[ "$1" = --version ] && exec echo {version}
        hook() {{ "{}" hook "$TMPDIR"/sondera-run-*/hook 60; }}"#,
        World::SONDERA
    );
    let agent = world.script("agent", &format!("{prelude}\n{script}"));
    world.sondera(["run", "--agent", "claude", "--"]).arg(agent).run()
}

fn relayed(payload: impl AsRef<[u8]>) -> Ran {
    let world = World::new();
    world.write("payload", payload);
    as_agent(&world, "2.1.358", "hook < payload")
}

fn write_of_size(bytes: usize) -> String {
    let frame = |content: &str| json!({"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": {"file_path": "a", "content": content}});
    frame(&" ".repeat(bytes - frame("").to_string().len())).to_string()
}

#[test]
fn a_payload_that_cannot_be_read_is_denied_with_its_reason() {
    for (payload, reason) in [
        ("", "not whole JSON"),
        (r#"{"hook_event_name": "PreToolUse", "tool_na"#, "not whole JSON"),
        (&"[".repeat(100_000), "not whole JSON"),
        (r#"{"hook_event_name": "PreTeleport"}"#, "`PreTeleport` is not a hook"),
        (r#"{"hook_event_name": "PreToolUse", "tool_name": "Bash"}"#, "no `tool_input`"),
    ] {
        assert_has!(relayed(payload).exited(2).stderr, "Sondera blocked this", reason);
    }
}

#[test]
fn a_payload_is_judged_up_to_the_limit_and_denied_past_it() {
    assert_eq!(relayed(write_of_size(32 << 20)).succeeded().stdout, "{}");
    assert_has!(relayed(write_of_size((32 << 20) + 1)).exited(2).stderr, "over the limit of 32 MiB");
}

#[test]
fn output_that_was_cut_inside_an_emoji_is_still_judged() {
    let payload = r#"{"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {}, "tool_response": {"stdout": "\ud83d"}}"#;
    assert_eq!(relayed(payload).succeeded().stdout, "{}");
}

#[test]
fn a_known_tool_in_an_unknown_shape_is_judged_as_a_generic_one() {
    let world = World::new();
    world.write(
        "payload",
        json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"argv": ["ls"]}}).to_string(),
    );
    as_agent(&world, "2.1.358", "hook < payload").succeeded();
    assert_eq!(world.log()[0]["action"], "PreToolUse");
}

#[test]
fn a_hook_whose_run_is_gone_denies() {
    let world = World::new();
    let ran = world.sondera(["hook", "gone", "60"]).run_with("{}").exited(2);
    assert_has!(ran.stderr, "its run gave no answer");
}

#[test]
fn a_version_that_cannot_fail_closed_is_refused_and_an_untested_one_is_noted() {
    let world = World::new();
    assert_has!(as_agent(&world, "2.1.294", "touch started").exited(125).stderr, "2.1.294", "claude update");
    assert!(!world.exists("started"));
    assert_has!(as_agent(&world, "3.0.0", "").succeeded().stderr, "3.0.0 is untested");
}
