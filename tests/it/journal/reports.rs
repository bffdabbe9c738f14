//! `sondera report` and `run --report`, in the formats that programs and forges read.

use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;
use crate::assert_has;
use crate::support::{Model, Tmux, bash, tool, wait_until};

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The results of a log that is valid by the SARIF 2.1.0 schema.
#[track_caller]
fn sarif_results(text: &str) -> Vec<Value> {
    let path = tool("node").with_file_name("../@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    let mut schema = parsed(&fs::read_to_string(path).unwrap());
    // Its pattern for language tags has a stray bracket, which only JavaScript forgives.
    for definition in ["run", "toolComponent"] {
        schema["definitions"][definition]["properties"]["language"].as_object_mut().unwrap().remove("pattern");
    }
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("file:///sarif.json", schema).unwrap();
    let index = compiler.compile("file:///sarif.json", &mut schemas).unwrap();
    let log = parsed(text);
    schemas.validate(&log, index).unwrap_or_else(|error| panic!("{error:#}"));
    assert!(schemas.validate(&parsed(&text.replace("\"driver\"", "\"diver\"")), index).is_err());

    let (results, rules) = (log["runs"][0]["results"].as_array().unwrap(), &log["runs"][0]["tool"]["driver"]["rules"]);
    assert!(results.iter().all(|it| rules[it["ruleIndex"].as_u64().unwrap() as usize]["id"] == it["ruleId"]));
    results.clone()
}

fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item[key] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[test]
fn a_run_of_claude_code_writes_each_format_by_its_extension() {
    let world = World::new();
    world.forbid_marker("FORBIDDEN", "block");
    let model = Model::start([bash("ls -A"), bash("touch FORBIDDEN")]);
    let reports = ["--report=r.html", "--report=r.md", "--report=r.sarif", "--report=r.json", "--fail-on=block"];
    world.claude_with(&model, &reports).args(["-p", "go", "--dangerously-skip-permissions"]).run().exited(3);

    assert_eq!(model.results()[0].trim(), ".git", "the agent sees no trace of a report");
    assert_has!(world.read("r.html"), "<!DOCTYPE html>", "touch FORBIDDEN");
    assert_has!(world.read("r.md"), "**Sondera stopped 1 of", "`touch FORBIDDEN`", "Leave the marker out.");
    assert_eq!(column(&sarif_results(&world.read("r.sarif")), "ruleId"), ["block-marker"]);
    assert_eq!(parsed(&world.read("r.json"))["runs"], json!(json_lines(&world, &["runs", "--json"])));
    assert_eq!(printed(&world, &["report", "--format", "json"]), world.read("r.json"));
    assert_has!(printed(&world, &["replay"]), "nothing would change");
}

#[test]
fn a_page_goes_to_a_file_in_place_of_a_terminal() {
    let world = recorded();
    assert_has!(Tmux::start(&world.sondera(["report"])).wait_for("[exit 0]"), "wrote sondera-report.html");
    assert_eq!(world.read("sondera-report.html"), printed(&world, &["report"]));
}

#[test]
fn sarif_has_a_result_for_each_objection_with_approvals_suppressed() {
    let world = recorded();
    let results = sarif_results(&printed(&world, &["report", ENFORCED, "--format", "sarif"]));
    assert_eq!(column(&results, "level"), ["note", "error", "error", "warning", "warning", "warning", "warning"]);
    let suppressed: Vec<_> = results.iter().map(|result| result["suppressions"] != json!([])).collect();
    assert_eq!(suppressed, [false, false, false, true, true, true, false]);
    assert_eq!(sarif_results(&printed(&world, &["report", "--since", "2020-01-01", "--format", "sarif"])).len(), 9);

    world.sondera(["run", "--report", "clean.sarif.json", "--", "true"]).run().succeeded();
    assert!(sarif_results(&world.read("clean.sarif.json")).is_empty());
}

#[test]
fn over_many_runs_it_ranks_policies_and_finds_habits_and_new_hosts() {
    let world = recorded();
    let since = |time: &str| parsed(&printed(&world, &["report", "--since", time, "--format", "json"]));
    let all = since("2020-01-01");
    let policies = all["policies"].as_array().unwrap();
    assert_eq!(column(policies, "matched"), [3, 2, 2, 1, 1]);
    assert_eq!(column(policies, "always_approved"), [true, false, false, false, false]);
    assert_eq!(policies[0]["id"], "confirm-deploys");
    assert_eq!(named(&all["files"], "name", "src/cart.js")["operations"], json!(["edit"]));
    assert_eq!(named(&all["mcp_servers"], "name", "tracker")["tools"], json!(["get_issue"]));
    assert_eq!(named(&all["hosts"], "name", "paste.example.test")["stopped"], 1);
    assert_eq!(named(&all["hosts"], "name", "registry.example.test")["passed"], 4, "repeated requests count");

    let later = since(all["runs"][1]["started"].as_str().unwrap());
    assert_eq!(column(later["runs"].as_array().unwrap(), "id"), [AUDITED, INTERRUPTED]);
    assert_eq!(named(&later["hosts"], "name", "docs.example.test")["new"], true);
    assert_eq!(named(&later["hosts"], "name", "registry.example.test")["new"], false);
    assert_eq!(since("2200-01-01")["runs"], json!([]));
}

#[test]
fn a_refusal_that_repeats_is_listed_once_and_audit_mode_says_what_it_would_have_stopped() {
    let world = World::new();
    world.forbid_marker("FORBIDDEN", "block");
    let payloads = ["echo FORBIDDEN", "echo FORBIDDEN twice", "echo FORBIDDEN"].map(command);
    reporting(&world, &["--mode=audit", "--report=r.md", "--report=r.html"], &payloads).run().succeeded();
    let markdown = world.read("r.md");
    assert_has!(
        markdown,
        "would have stopped 3 of 3",
        "| 1 | **block**, not enforced | shell `echo FORBIDDEN`, 2 times"
    );
    assert_eq!([markdown.matches("**block**").count(), world.read("r.html").matches(r#""refusal""#).count()], [2, 2]);
}

#[test]
fn agent_text_stays_text_in_markdown_and_sarif() {
    let world = World::new();
    let policy = format!(
        r#"@id("reads") @description({:?}) forbid (principal, action == Sondera::Action::"FileRead", resource);"#,
        HOSTILE.to_owned() + " www.a.test @someone"
    );
    world.user_config("policies/reads.cedar", policy);
    hostile_run(&world, &["--report=r.md", "--report=r.sarif"]);

    let html = world.command(tool("marked")).args(["--gfm", "--input", "r.md"]).run().succeeded().stdout;
    let tags = html.split('<').skip(1).map(|tag| tag.trim_start_matches('/').split(['>', ' ']).next().unwrap());
    let expected = ["h2", "h3", "p", "strong", "code", "table", "thead", "tbody", "tr", "th", "td"];
    tags.for_each(|tag| assert!(expected.contains(&tag), "<{tag}> in\n{html}"));
    assert_has!(html, "<code>echo FORBIDDEN &#39;&lt;/script&gt;&lt;img", "<td><code>block-marker</code></td>");
    assert!(!world.read("r.md").contains(['\x1b', '\r', '\u{202e}']));

    let results = sarif_results(&world.read("r.sarif"));
    assert_has!(results[0]["message"]["text"].as_str().unwrap(), r"\[link\](https://a.test)", "{{0}}");
}

#[test]
fn a_cancelled_job_leaves_its_report_even_if_it_is_then_killed() {
    for (signal, lingers) in [(Signal::SIGTERM, false), (Signal::SIGHUP, false), (Signal::SIGTERM, true)] {
        let world = World::new();
        world.forbid_marker("FORBIDDEN", "block");
        let deaf = if lingers { "trap '' TERM" } else { "" };
        let script = format!("{deaf}\ncall 'touch FORBIDDEN'; touch working; await never");
        let mut run = spawn(&mut stand_in(&world, &["--report", "r.json"], &script));
        wait_until("the agent works", || world.exists("working"));
        kill(Pid::from_raw(run.id() as i32), signal).unwrap();
        if lingers {
            wait_until("there is a report", || world.exists("r.json"));
            run.kill().unwrap();
        }
        assert_eq!(run.wait().unwrap().signal(), Some(if lingers { Signal::SIGKILL } else { signal } as i32));

        let report = parsed(&world.read("r.json"));
        assert_eq!(report["counts"]["stopped"], 1);
        assert_eq!(report["runs"][0]["exit_code"], json!((!lingers).then_some(128 + signal as i32)));
    }
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_the_agent_starts() {
    let world = World::new();
    world.write("folder.md/file", "");
    for (path, cause) in [
        ("missing/r.md", "No such file"),
        ("folder.md", "not a regular file"),
        ("folder.md/file/r.md", "Not a directory"),
        ("r.txt", "end the name in"),
    ] {
        assert_has!(
            world.sondera(["run", "--report", path, "--", "touch", "started"]).run().exited(125).stderr,
            path,
            cause
        );
    }
    assert!(!world.exists("started") && !journal_path(&world).exists());
}

#[test]
fn a_link_in_the_reports_place_is_replaced_and_a_lost_place_is_a_failure() {
    let world = World::new();
    let precious = world.write("~/precious", "mine");
    symlink(precious, world.path("link")).unwrap();
    world.sondera(["run", "--report", "r.md", "--", "mv", "link", "r.md"]).run().succeeded();
    assert_eq!(world.read("~/precious"), "mine");
    assert_has!(world.read("r.md"), "Nothing was stopped");

    fs::create_dir(world.path("out")).unwrap();
    let ran = world.sondera(["run", "--report=out/r.md", "--report=kept.md", "--", "rmdir", "out"]).run().exited(125);
    assert_has!(ran.stderr, "out/r.md", "sondera report");
    assert!(world.exists("kept.md"));
}
