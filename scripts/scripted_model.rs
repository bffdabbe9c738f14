//! `scripted-model COMMAND... -- AGENT...` runs an agent against the tests' scripted model, which asks for
//! each shell command in turn, and then prints what the model was told.
#![allow(dead_code, clippy::indexing_slicing, clippy::print_stdout, clippy::unwrap_used)]

#[path = "../tests/it/support/model/mod.rs"]
mod model;
#[path = "../tests/it/support/server.rs"]
mod server;

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let commands: Vec<_> = arguments.by_ref().take_while(|argument| argument != "--").collect();
    let model = model::Model::start(commands.iter().map(|command| model::bash(command)).collect::<Vec<_>>());
    let status = Command::new(arguments.next().unwrap()).args(arguments).envs(model.environment()).status().unwrap();
    for (command, result) in commands.iter().zip(model.results()) {
        println!("\nThe model ran `{command}` and read:");
        result.lines().for_each(|line| println!("    {line}"));
    }
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
