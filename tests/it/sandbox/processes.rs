//! Sondera is out of the agent's reach, and nothing outlives the run.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{USERS, User, assert_attempts, confined};
use crate::assert_has;
use crate::support::origin::Origin;
use crate::support::{Run, Tmux, World, wait_until};

/// Leaves a daemon that holds a lock for as long as it lives.
const DAEMON: &str = "setsid flock lock sh -c 'trap \"\" HUP TERM; touch locked; sleep 600' >/dev/null 2>&1 &
    until test -e locked; do sleep 0.05; done";

fn is_alive(world: &World) -> bool {
    File::open(world.path("lock")).unwrap().try_lock().is_err()
}

fn spawn(mut command: Command) -> (Child, Pid) {
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let pid = Pid::from_raw(child.id().cast_signed());
    (child, pid)
}

#[test]
fn the_agent_has_no_capability_and_no_hold_on_sondera() {
    for user in USERS {
        let world = World::new();
        let mut possible = vec![
            "test $(grep -c '^Cap.*0000000000000000' /proc/self/status) = 5",
            "kill -KILL 1; kill -STOP 1; grep -q 'State:.S' /proc/1/status",
            "bwrap --ro-bind / / --dev /dev --unshare-user --unshare-net --unshare-pid true",
            "python3 -c 'import os; os.openpty()'",
        ];
        let mut impossible = vec![
            "grep -qs -e '__moni[t]or' -e '--sand[b]ox.--' /proc/[0-9]*/cmdline",
            "cat /proc/1/environ",
            "ls /proc/1/fd/0",
            "test -w /proc/sys/kernel/core_pattern",
            "unshare -Urmpf --mount-proc test -w /proc/sys/kernel/core_pattern",
        ];
        let with_proc = "bwrap --ro-bind / / --unshare-all --proc /proc true";
        if user == User::Root {
            impossible.push(with_proc)
        } else {
            possible.push(with_proc)
        }
        assert_attempts(&world, user, &possible, &impossible);
    }
}

#[test]
fn a_signal_to_its_whole_group_stays_inside_and_an_inherited_directory_does_not_get_in() {
    let world = World::new();
    let script = r#""$0" run --sandbox -- sh -c 'cat <&6; touch /dev/fd/7/new; kill -KILL 0' 6< <(echo piped) 7<~; echo "status $?""#;
    let ran = world.command("bash").args(["-c", script, World::SONDERA]).run().succeeded();
    assert_eq!(ran.stdout, "piped\nstatus 137\n");
    assert_has!(ran.stderr, "`sondera log");
    assert!(!world.exists("~/new"));
}

#[test]
fn nothing_outlives_the_run() {
    let world = World::new();
    confined(&world, &format!("{DAEMON}; exit 7")).run().exited(7);
    assert!(!is_alive(&world));
}

#[test]
fn nothing_outlives_a_sondera_that_is_killed_and_the_next_run_tidies_up() {
    let world = World::new();
    let (mut child, _) = spawn(confined(&world, &format!("trap '' HUP TERM; {DAEMON}; sleep 600")));
    wait_until("the daemon runs", || world.exists("locked"));
    assert!(is_alive(&world));
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("the daemon is gone", || !is_alive(&world));
    confined(&world, "true").run().succeeded();
    assert!(!world.exists(".claude"));
}

#[test]
fn an_idle_sandbox_sleeps() {
    let world = World::new();
    let (mut child, pid) = spawn(confined(&world, "touch started; sleep 600"));
    wait_until("it has started", || world.exists("started"));
    let states = || Command::new("ps").args(["-L", "-o", "state=", "--ppid", &pid.to_string()]).run().stdout;
    wait_until("each thread of the monitor sleeps", || states().lines().all(|state| state == "S"));
    kill(pid, Signal::SIGTERM).unwrap();
    child.wait().unwrap();
}

#[test]
fn the_program_has_its_own_terminal_and_no_other() {
    let world = World::new();
    let tmux = Tmux::start(&confined(&world, "echo $(tty) $(stty size) $(ls /dev/pts) >/dev/tty; read"));
    tmux.wait_for("/dev/console 30 100 ptmx\n");
}

#[test]
fn where_namespaces_are_forbidden_nothing_runs_and_the_remedy_is_given() {
    let world = World::new();
    world.script("claude", "touch ran");
    // Each is done in a namespace of the test's own. The second is what a container does, and only a mount finds it.
    for (forbid, remedy) in [
        ("echo 0 >/proc/sys/user/max_user_namespaces", "sysctl user.max_user_namespaces"),
        ("mount --bind /dev/null /proc/uptime", "cannot mount `/proc`"),
    ] {
        let mut command = world.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &format!(r#"{forbid} && exec "$@""#), "sh"]);
        let ran = command.args([World::SONDERA, "run", "--sandbox", "--", "./claude"]).run().exited(125);
        assert_has!(ran.stderr, "cannot make a sandbox here", remedy, "help:");
    }
    assert!(!world.exists("ran") && !world.exists(".claude"));
}

#[test]
fn a_cancelled_job_writes_its_reports_even_if_the_agent_lingers_until_the_kill() {
    for (trap, signal) in [("", Signal::SIGTERM), ("trap '' INT TERM", Signal::SIGINT)] {
        let (world, origin) = (World::new(), Origin::hello());
        origin.install(&world, "");
        let script = format!("{trap}\ncurl -s https://other.test; touch working; exec sleep 600");
        let mut command = world.sondera(["run", "--sandbox", "--report", "out.sarif", "--report", "out.md", "--"]);
        command.args(["bash", "-c", &script]);
        let (mut child, pid) = spawn(command);
        wait_until("it works", || world.exists("working"));
        kill(pid, signal).unwrap();
        wait_until("the reports are there", || world.exists("out.sarif") && world.exists("out.md"));
        if !trap.is_empty() {
            child.kill().unwrap();
        }
        assert!(child.wait().unwrap().signal().is_some());

        let sarif: Value = serde_json::from_str(&world.read("out.sarif")).unwrap();
        assert_eq!(sarif["runs"][0]["results"][0]["ruleId"], "sandbox-host");
        assert_has!(world.read("out.md"), "other.test");
    }
}

#[test]
fn a_report_that_cannot_be_written_is_reported_before_the_start() {
    let world = World::new();
    let ran =
        world.sondera(["run", "--sandbox", "--report", "missing/out.json", "--", "touch", "ran"]).run().exited(125);
    assert_has!(ran.stderr, "cannot write the report");
    assert!(!world.exists("ran"));
}
