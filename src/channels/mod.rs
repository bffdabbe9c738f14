//! Each channel turns a protocol into events, and verdicts back into that protocol.

pub mod hook;
pub mod http;
pub mod mcp;
pub mod model;
mod pulse;

pub use pulse::{Fault, Pulse};
