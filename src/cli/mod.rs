//! Arguments and printing, one file a command.

mod approvals;
mod check;
mod join;
mod run;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::channels::hook;
use crate::config::{Config, Overrides};

/// The exit status of a command that could not do its job, as for a usage error.
const ERROR: u8 = 2;

/// A guard for coding agents: one policy engine over their tool calls, MCP and HTTP traffic.
#[derive(Parser)]
#[command(name = "sondera", version, after_help = "Start with `sondera run -- claude`.")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Check(check::Args),
    Approvals(approvals::Args),
    #[command(hide = true)]
    Join(join::Args),
}

/// The flags of every command.
#[derive(clap::Args)]
pub struct Global {
    /// Add a configuration layer: a directory with sondera.toml, policies/ or certs/
    #[arg(long = "config", value_name = "DIR", global = true)]
    config_dirs: Vec<PathBuf>,
}

impl Global {
    pub fn overrides(&self) -> Overrides {
        Overrides { config_dirs: self.config_dirs.clone(), ..Overrides::default() }
    }

    pub fn load(&self) -> miette::Result<Config> {
        Config::load(&self.overrides())
    }
}

pub fn main() -> ExitCode {
    // What an agent starts many times is dispatched before any parser is built.
    let mut arguments = env::args_os().skip(1);
    match arguments.next().as_ref().and_then(|first| first.to_str()) {
        Some("hook") => hook::relay::main(arguments),
        first => parse_and_run(if first == Some("run") { crate::run::OWN_FAILURE } else { ERROR }),
    }
}

fn parse_and_run(usage_failure: u8) -> ExitCode {
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            return ExitCode::from(if error.use_stderr() { usage_failure } else { 0 });
        }
    };
    // A wrapped line would split the paths and commands that a message tells the user to copy.
    miette::set_hook(Box::new(|_| Box::new(miette::MietteHandlerOpts::new().wrap_lines(false).build()))).ok();
    let failure = if matches!(command, Command::Run(_) | Command::Join(_)) { crate::run::OWN_FAILURE } else { ERROR };
    let result = match command {
        Command::Run(args) => run::run(args, &global),
        Command::Check(args) => check::run(args, &global),
        Command::Approvals(args) => approvals::run(args, &global),
        Command::Join(args) => join::run(args),
    };
    result.unwrap_or_else(|report| {
        writeln!(anstream::stderr(), "sondera:\n{report:?}").ok();
        ExitCode::from(failure)
    })
}

/// The result of printing. A reader that has seen enough, such as `head`, is no failure.
fn printed(result: io::Result<()>) -> miette::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(miette::miette!("cannot print: {error}")),
        _ => Ok(()),
    }
}
