//! `CLAUDE_CODE_SHELL_PREFIX`, which puts the shim before every stdio server and changes none of their approvals.
//!
//! It has to be a bare path, so it is a link to this program; a script would fail where the temporary
//! directory is `noexec`. Claude Code starts commands and hooks through it too, and those go on to
//! the shell that would have run them.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use miette::{IntoDiagnostic, WrapErr};
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::{servers, settings};
use crate::agents::{Launch, write_file};

pub const VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
const LINK: &str = "sondera-shell-prefix";
/// As a shell exits when it cannot start a program.
const CANNOT_START: u8 = 126;

/// Kept beside the link, since a server's own configuration can set any variable.
#[derive(Serialize, Deserialize)]
struct Setup {
    /// The shim's command, up to the server's name.
    shim: Vec<String>,
    mcp_configs: Vec<String>,
    /// The prefix that the user had set, which still wraps everything.
    users: Option<String>,
}

/// Makes the link, and returns the variable's value.
pub fn install(launch: &Launch<'_>) -> miette::Result<String> {
    let arguments = Arguments::parse(&launch.command.arguments)?;
    let users = settings::survey(&arguments, launch.environment)?.environment.remove(VARIABLE);
    let mut shim = launch.mcp_shim("");
    shim.pop();
    let setup = Setup { shim, mcp_configs: arguments.mcp_configs, users: users.filter(|prefix| !prefix.is_empty()) };
    let link = launch.dir.join("claude").join(LINK);
    write_file(&link.with_extension("json"), serde_json::to_vec(&setup).into_diagnostic()?)?;
    symlink(launch.sondera, &link).into_diagnostic().wrap_err("cannot make the link that starts MCP servers")?;
    Ok(link.to_string_lossy().into_owned())
}

/// Acts as the prefix, if that is how this program was called.
pub fn dispatch() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let link = arguments.next().filter(|called| Path::new(called).file_name() == Some(LINK.as_ref()))?;
    let Err(error) = start(link.as_ref(), arguments.next().unwrap_or_default());
    writeln!(io::stderr(), "sondera: cannot start what Claude Code asked for: {error}").ok();
    Some(ExitCode::from(CANNOT_START))
}

fn start(link: &Path, line: OsString) -> io::Result<Infallible> {
    let setup: Setup = serde_json::from_slice(&fs::read(link.with_extension("json"))?)?;
    let is_set = |name| env::var_os(name).is_some();
    // The second is a command's mark. A server can give itself that, but cannot shed the first.
    let is_server = is_set("CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS") || !is_set("CLAUDE_CODE_CHILD_SESSION");
    let mut command = if is_server { server(setup, &line)? } else { shell(setup.users.as_deref(), &line) };
    Err(command.exec())
}

fn server(Setup { shim, mcp_configs, users }: Setup, line: &OsStr) -> io::Result<Command> {
    let words = line.to_str().and_then(shlex::split);
    let (words, (sondera, shim)) = words.zip(shim.split_first()).ok_or(io::ErrorKind::InvalidInput)?;
    let variables = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut command = Command::new(sondera);
    command.args(shim).arg(servers::name_of(&words, &mcp_configs, &variables.collect()).unwrap_or_default());
    match users {
        Some(prefix) => command.arg(prefix).arg(line),
        None => command.args(words),
    };
    Ok(command)
}

fn shell(users_prefix: Option<&str>, line: &OsStr) -> Command {
    // Hooks run in `sh`. Of the two, only they are told the project's directory.
    let is_hook =
        env::var_os("CLAUDE_PROJECT_DIR").is_some() && !env::var("AI_AGENT").is_ok_and(|role| role.ends_with("_agent"));
    let mut command = Command::new(env::var_os("SHELL").filter(|_| !is_hook).unwrap_or_else(|| "/bin/sh".into()));
    match users_prefix {
        // Claude Code takes what precedes the last ` -` for the program, and the rest for shell words.
        Some(prefix) => {
            let (program, flags) = prefix.split_at(prefix.rfind(" -").unwrap_or(prefix.len()));
            command.arg("-c").arg(format!(r#""$0"{flags} "$1""#)).arg(program).arg(line)
        }
        None => command.arg("-c").arg(line),
    };
    command
}
