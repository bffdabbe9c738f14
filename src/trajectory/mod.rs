//! What this run has seen: its label, its taints, its labelled files and the secrets that it knows.

mod flow;

pub use flow::{Cause, Flow, Scope};

/// How many bytes of one window of a body the next must repeat, so that no value hides in the seam.
pub const WINDOW_OVERLAP: usize = 4096;
