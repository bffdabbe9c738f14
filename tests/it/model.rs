//! The model channel under real agents: what their model is sent, and which of its calls reach them.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::assert_has;
use crate::support::{Agent, Model, Run, World, bash, call};

/// A value that passes for a secret under a secret's name.
pub fn fake_secret(seed: &str) -> String {
    let digest = hex::encode(Sha256::digest(seed));
    format!("{}{}", digest[..14].to_uppercase(), &digest[14..32])
}

/// Adds the user policy `no-canary`, which withholds any command output that holds `CANARY`.
pub fn forbid_canary(world: &World) {
    world.user_config(
        "policies/canary.cedar",
        r#"@id("no-canary") @description("Not for the model.")
        forbid (principal, action == Sondera::Action::"ShellCommandOutput", resource) when { context.stdout like "*CANARY*" };"#,
    );
}

/// The action, channel and decision of each entry in the journal.
pub fn steps(world: &World) -> Vec<String> {
    let words = |entry: &Value| ["action", "channel", "decision"].map(|key| entry[key].as_str().unwrap()).join(" ");
    world.log().iter().map(words).collect()
}

#[test]
fn what_hooks_cannot_reach_is_masked_or_withheld_in_every_turn_and_after_a_resume() {
    let world = World::new();
    let secrets = ["known at launch", "only mentioned"].map(fake_secret);
    let env = world.write(".env", format!("PORT=3000\r\nDB_PASSWORD={}\r\n", secrets[0]));
    world.write("settings.yml", format!("region: north\napi_key: {}\n", secrets[1]));
    world.write("notes.txt", "a CANARY line\n");
    forbid_canary(&world);
    let model = Model::start([
        call("Read", json!({"file_path": env})),
        bash("cat .env; exit 3"),
        bash("cat notes.txt; exit 3"),
        call("Edit", json!({"file_path": env, "old_string": "absent", "new_string": "x"})),
    ]);
    let claude = |arguments: &[&str]| {
        world.claude_with(&model, &[]).args(arguments).arg("--dangerously-skip-permissions").run().succeeded()
    };

    let first = claude(&["-p", "see @.env and @settings.yml"]);

    let mask = "DB_PASSWORD=[sondera:masked:DB_PASSWORD]";
    assert_has!(model.requests()[0].to_string(), "PORT=3000", mask, "region: north", "[sondera:masked:api_key]");
    assert_has!(model.results()[0], "PORT=3000", mask);
    assert_has!(model.results()[1], "Exit code 3", "PORT=3000", mask);
    assert_has!(model.results()[2], "no-canary", "Not for the model.");
    let judged_on_the_wire: Vec<_> = steps(&world).into_iter().filter(|step| step.contains(" model ")).collect();
    assert_eq!(judged_on_the_wire, ["FileOperationResult model allow"], "only the edit that was never tried");
    for turns in model.requests().windows(2).skip(1) {
        // Claude Code moves its cache marker through the last messages.
        let (earlier, later) = (turns[0]["messages"].as_array().unwrap(), turns[1]["messages"].as_array().unwrap());
        let settled = earlier.len() - 2;
        assert_eq!(earlier[..settled], later[..settled]);
    }

    let resumed = claude(&["-p", "again", "--continue"]);

    assert_has!(model.requests().last().unwrap().to_string(), "again", "no-canary", mask);
    assert_eq!(steps(&world).iter().filter(|step| step.starts_with("ShellCommandOutput model")).count(), 2);
    let mut seen = [model.received(), first.stderr, resumed.stderr].concat();
    assert!(!seen.contains("CANARY") && !seen.contains("no hook saw"));
    for file in fs::read_dir(world.path("~/.local/share/sondera")).unwrap() {
        seen += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(secrets.iter().all(|secret| !seen.contains(secret)));
}

fn stops_a_forbidden_command_with_no_hooks(agent: Agent, flags: &[&str]) {
    let world = World::new();
    let secret = fake_secret(agent.name());
    world.write(".env", format!("PORT=3000\nDB_PASSWORD={secret}\n"));
    world.forbid_marker("FORBIDDEN", "block");
    world.forbid_marker("FLAGGED", "flag");
    let model = Model::start(["touch FORBIDDEN", "touch FLAGGED; cat .env"].map(|command| agent.shell(command)));

    let mut run = world.agent_with(agent, &model, &["--agent", "generic"]);
    let ran = run.args(flags).args(agent.headless()).run().succeeded();

    assert!(world.exists("FLAGGED") && !world.exists("FORBIDDEN"));
    assert_has!(model.results()[0], "Sondera blocked this", "block-marker", "Leave the marker out.");
    assert_has!(model.results()[1], "PORT=3000", "[sondera:masked:DB_PASSWORD]", "flag-marker");
    assert!(!model.received().contains(&secret));
    assert!(!model.received().contains(r#""name":"blocked_by_sondera"#));
    assert_has!(ran.stdout, "done");
    let steps: Vec<_> = steps(&world).into_iter().filter(|step| step.starts_with("Shell")).collect();
    assert_eq!(steps, ["ShellCommand model block", "ShellCommand model flag", "ShellCommandOutput model allow"]);
}

#[test]
fn bare_claude_is_judged_on_the_wire() {
    stops_a_forbidden_command_with_no_hooks(Agent::Claude, &["--bare"]);
}

#[test]
fn codex_is_judged_on_the_wire() {
    stops_a_forbidden_command_with_no_hooks(Agent::Codex, &[]);
}

#[test]
fn gemini_is_judged_on_the_wire() {
    stops_a_forbidden_command_with_no_hooks(Agent::Gemini, &[]);
}

#[test]
fn copilot_is_judged_on_the_wire() {
    stops_a_forbidden_command_with_no_hooks(Agent::Copilot, &[]);
}

#[test]
fn opencode_is_judged_on_the_wire() {
    stops_a_forbidden_command_with_no_hooks(Agent::OpenCode, &[]);
}
