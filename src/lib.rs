//! Sondera guards a coding agent: every prompt, tool call, fetch and output becomes an event in
//! one trajectory and is decided by one Cedar engine.
//!
//! The product is the `sondera` program. `docs/architecture.md` describes its modules.
#![allow(dead_code)]

mod config;
mod event;
mod inspect;
mod journal;
mod label;
mod net;
mod terminal;
mod text;
mod trajectory;
mod verdict;

/// Runs the program with the arguments of this process.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::SUCCESS
}
