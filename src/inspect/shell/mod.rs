//! What a shell command would run, and what that would do.

mod analysis;

pub use analysis::{Analysis, Invocation, Parse};
