//! Tests of the real binary, one file a topic. `scripts/test` installs the agents that they run.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::string_slice, clippy::unwrap_used)]

mod support;

mod agents;
mod approvals;
mod authoring;
mod authoring_server;
mod check;
mod classifier;
mod claude;
mod clients;
mod context;
mod corporate;
mod flow;
mod hooks;
mod http;
mod http_websocket;
mod journal;
mod launch;
mod layers;
mod mcp;
mod mcp_claude;
mod mcp_everything;
mod mcp_http;
mod model;
mod model_wire;
mod pack;
mod project;
mod proxy;
mod proxy_limits;
mod proxy_tunnels;
mod rollout;
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;
mod secrets;
mod spine;
mod terminal;
mod terminal_jobs;
