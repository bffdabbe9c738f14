//! Starts an agent from inside a run, with that run's hooks.

use std::convert::Infallible;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use miette::{IntoDiagnostic, miette};

use crate::agents::Agent;

/// Becomes the agent that the run's shim stands in front of on `PATH`.
pub fn join(dir: &Path, agent: &dyn Agent, arguments: &[OsString]) -> miette::Result<Infallible> {
    let plan = agent.plan_nested(dir, arguments)?;
    let mut found = which::which_all(agent.name()).into_diagnostic()?;
    let program = found.find(|path| !path.starts_with(dir));
    let mut command = Command::new(program.ok_or_else(|| miette!("`{}` is not on `PATH`", agent.name()))?);
    // A wrapper that calls the agent by name again must not meet the shim a second time.
    let path = env::var_os("PATH").unwrap_or_default();
    command
        .env("PATH", env::join_paths(env::split_paths(&path).filter(|path| !path.starts_with(dir))).into_diagnostic()?);
    for (name, value) in plan.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Err(command.args(plan.arguments).exec()).into_diagnostic()
}
