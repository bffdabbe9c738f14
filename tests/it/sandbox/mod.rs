//! `sondera run --sandbox`. Every file, socket and server that a script tries is one that the test made.

mod agents;
mod credentials;
mod documented;
mod files;
mod network;
mod processes;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use crate::support::{Run, World, tool};

/// An id that owns nothing on the machine.
const UNPRIVILEGED: u32 = 54321;

#[derive(Clone, Copy, Debug, PartialEq)]
enum User {
    Root,
    Unprivileged,
}

const USERS: [User; 2] = [User::Root, User::Unprivileged];

fn confined(world: &World, script: &str) -> Command {
    world.sondera(["run", "--sandbox", "--", "bash", "-c", script])
}

/// A script that prints `yes NAME` or `no NAME` for each command, by whether it succeeds.
fn attempts<'a>(commands: impl IntoIterator<Item = &'a &'a str>) -> String {
    let attempt = |command: &&str| {
        let quoted = shlex::try_quote(command).unwrap();
        format!("if bash -c {quoted} >/dev/null 2>&1; then echo yes {quoted}; else echo no {quoted}; fi\n")
    };
    commands.into_iter().map(attempt).collect()
}

/// Runs commands in one sandbox, and checks which of them succeed.
#[track_caller]
fn assert_attempts(world: &World, user: User, possible: &[&str], impossible: &[&str]) -> String {
    let ran = as_user(world, user, &confined(world, &attempts(possible.iter().chain(impossible)))).run().succeeded();
    assert_outcomes(&ran.stdout, possible, impossible);
    ran.stderr
}

#[track_caller]
fn assert_outcomes(output: &str, possible: &[&str], impossible: &[&str]) {
    let expected = possible.iter().map(|it| format!("yes {it}")).chain(impossible.iter().map(|it| format!("no {it}")));
    let wrong: Vec<_> = expected.filter(|line| !output.lines().any(|printed| printed == line)).collect();
    assert!(wrong.is_empty(), "expected {wrong:#?} in:\n{output}");
}

/// The command as that user. Whoever runs the tests is one of the two, and becomes the other.
fn as_user(world: &World, user: User, command: &Command) -> Command {
    let base = world.home.parent().unwrap();
    let tools = tool("claude").ancestors().nth(3).unwrap().to_owned();
    let mut moves = Vec::new();
    let mut wrapped = Command::new("env");
    match (nix::unistd::geteuid().is_root(), user) {
        (true, User::Root) | (false, User::Unprivileged) => {}
        (false, User::Root) => drop(wrapped.args(["unshare", "--map-root-user"])),
        (true, User::Unprivileged) => {
            // The programs may be built where only root can look, so they are mounted into the world.
            let script = format!(
                r#"mkdir -p "$0/tools" "$0/bin" && chown -R {UNPRIVILEGED}:{UNPRIVILEGED} "$0" &&
                mount --bind "$1" "$0/tools" && mount --bind "$2" "$0/bin" && shift 2 &&
                exec setpriv --reuid {UNPRIVILEGED} --regid {UNPRIVILEGED} --clear-groups "$@""#
            );
            let built = Path::new(World::SONDERA).parent().unwrap().to_owned();
            wrapped.args(["unshare", "--mount", "sh", "-c", &script]).args([base, &tools, &built]);
            moves = vec![(tools, base.join("tools")), (built, base.join("bin"))];
        }
    }
    let moved = |word: &OsStr| {
        let word = word.to_str().unwrap().to_owned();
        moves.iter().fold(word, |word, (from, to)| word.replace(from.to_str().unwrap(), to.to_str().unwrap()))
    };
    wrapped.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, moved(value?)))));
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped.arg(moved(command.get_program())).args(command.get_args().map(moved));
    wrapped
}

fn git(world: &World, arguments: &str) -> String {
    let options = "-c safe.directory=* -c user.name=t -c user.email=t@example.test";
    world.command("git").args(options.split(' ').chain(arguments.split(' '))).run().succeeded().stdout
}

/// A value that looks like a secret, and is new each time.
fn fake_secret() -> String {
    let mut bytes = [0; 20];
    getrandom::fill(&mut bytes).unwrap();
    hex::encode(bytes)
}
