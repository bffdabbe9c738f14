//! The hook channel: the agent runs `sondera hook`, which relays the payload to the run over a
//! private Unix socket and prints the answer.
//!
//! The relay sends the hook's name, a newline and the payload, then closes its side. The run replies
//! with the text to print, a NUL and the exit status. The status comes last so that a reply which
//! was cut short cannot pass for a whole one.

pub mod relay;
mod server;

pub use server::Hooks;

/// The largest payload that is judged. A larger one is denied.
const MAX_PAYLOAD_BYTES: u64 = 32 << 20;
/// The exit status that agents take as a denial, with the reason on stderr.
const DENIED: u8 = 2;
