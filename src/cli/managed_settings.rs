//! `sondera managed-settings`.

use std::io::{self, Write};
use std::process::ExitCode;

use miette::miette;

use super::printed;
use crate::agents;

/// Print an agent's managed settings that deny its tools outside a run
#[derive(clap::Args)]
pub struct Args {
    /// The agent
    #[arg(value_parser = super::agent_names())]
    agent: String,
    /// Only keep the hooks live inside runs; leave other sessions alone
    #[arg(long)]
    allow_outside: bool,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let sondera = super::installed_path()?;
    let settings = agents::named(&args.agent).and_then(|agent| agent.managed_settings(&sondera, !args.allow_outside));
    let unsupported = || miette!(help = "use `sondera shims`", "Sondera has no managed settings for `{}`", args.agent);
    printed(writeln!(io::stdout(), "{:#}", settings.ok_or_else(unsupported)?))?;
    Ok(ExitCode::SUCCESS)
}
