//! `sondera launch -- PROGRAM ARGUMENTS`, which the launcher shims call.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use super::Global;
use super::runs::remark;
use crate::agents;
use crate::config::{Config, Mode};
use crate::run::{Options, RUN_VARIABLE, launch_environment};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

/// As `run`, but it steps aside inside a run, and for upkeep such as the update that a refused version needs.
pub fn run(args: Args, global: &Global) -> miette::Result<ExitCode> {
    let (agent, line) = agents::recognise(&args.command, None);
    let is_given = |words: &&[&str]| line.arguments.get(..words.len()).is_some_and(|given| given == *words);
    let is_upkeep = matches!(&line.arguments[..], [only] if agent.is_upkeep(&only.to_string_lossy()))
        || agent.upkeep_commands().iter().any(is_given);
    if (is_upkeep || env::var_os(RUN_VARIABLE).is_some()) && line.locate().is_ok() {
        return Err(miette::miette!("cannot start the agent: {}", line.probe().args(&line.arguments).exec()));
    }
    let overrides = global.overrides();
    let settings = Config::load(&overrides)?.settings;
    // An audit is to break nothing, so what cannot be given hooks is watched on the wire.
    let is_auditing = settings.mode == Mode::Audit && !settings.sandbox.enabled && line.locate().is_ok();
    let refusal = is_auditing.then(|| agent.survey(&line, &launch_environment()).and(agent.check_version(&line)).err());
    let agent = refusal.flatten().and_then(|refusal| {
        remark(&format!("running without hooks, since this is an audit: {refusal}"));
        agents::named("generic")
    });
    crate::run::run(Options { command: args.command, agent, overrides, ..Options::default() })?.propagate()
}
