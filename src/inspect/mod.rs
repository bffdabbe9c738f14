//! Facts about one event. Nothing here knows an agent, a channel or an earlier event.

pub mod facts;
pub mod shell;
