//! The line before a run and the lines after it.

use std::io::Write;

use anstyle::Style;

use crate::agents::Agent;
use crate::guard::{Rulebook, Tally};
use crate::text;

/// How many policies the summary names.
const LISTED_POLICIES: usize = 8;

pub fn opening(agent: &dyn Agent, rulebook: &Rulebook, version_notice: Option<String>) {
    let config = &rulebook.config;
    let channels =
        if agent.has_hooks() { "hooks, HTTP, MCP and model traffic" } else { "HTTP and model traffic, no hooks" };
    let layers: Vec<_> = config.layers.iter().map(|layer| layer.kind.to_string()).collect();
    say(&format!("{} mode for {}: {channels} (policies: {})", config.settings.mode, agent.name(), layers.join(", ")));
    rulebook.notices().chain(&version_notice).for_each(|notice| say(notice));
}

pub fn closing(tally: &Tally, audits: bool, run: &str, head: &str) {
    let mut counts = vec![format!("{} {}", tally.steps, if tally.steps == 1 { "step" } else { "steps" })];
    counts.push(match tally.stopped {
        0 if audits => "nothing enforced".to_owned(),
        0 => "nothing stopped".to_owned(),
        stopped => format!("{stopped} stopped"),
    });
    counts.extend((tally.approved > 0).then(|| format!("{} approved", tally.approved)));
    say(&format!("{}; `sondera log {run}` (head {head})", counts.join(", ")));
    for ((decision, policy), count) in tally.policies.iter().rev().take(LISTED_POLICIES) {
        say(&format!("  {decision:5} {policy} ({count})"));
    }
    if let Some(more @ 1..) = tally.policies.len().checked_sub(LISTED_POLICIES) {
        say(&format!("  and {more} more"));
    }
}

/// Writes a line to stderr while the agent is not running. A closed stream must not change the exit status.
pub fn say(line: &str) {
    let dim = Style::new().dimmed();
    writeln!(anstream::stderr(), "{dim}sondera:{dim:#} {}", text::visible(line)).ok();
}
