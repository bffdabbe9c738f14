//! Confines a run, so that the proxy is its only way out.

mod footprint;

pub use footprint::{Footprint, PLACEHOLDER_END};
