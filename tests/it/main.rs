//! Tests of the real binary, one file a topic. `scripts/test` installs the agents that they run.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::string_slice, clippy::unwrap_used)]

mod support;

mod check;
mod claude;
mod hooks;
mod launch;
mod project;
mod rollout;
mod spine;
