//! Works out whether a subagent runs in the background, which none of its own events says.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

#[derive(Default)]
pub struct Subagents(Mutex<State>);

#[derive(Default)]
struct State {
    /// `run_in_background` of each `Agent` call that has not returned, by call id.
    starting: HashMap<String, Option<bool>>,
    /// By agent id.
    in_background: HashMap<String, bool>,
}

impl Subagents {
    /// Learns from a payload, and says whether the agent behind it runs in the background.
    pub fn observe(&self, payload: &Value) -> Option<bool> {
        let text = |pointer| payload.pointer(pointer).and_then(Value::as_str);
        let flag = |pointer| payload.pointer(pointer).and_then(Value::as_bool);
        let mut state = self.0.lock();
        match (text("/hook_event_name")?, text("/tool_name"), text("/tool_use_id")) {
            ("PreToolUse", Some("Agent"), Some(call)) => {
                state.starting.insert(call.to_owned(), flag("/tool_input/run_in_background"));
            }
            (_, Some("Agent"), Some(call)) => {
                state.starting.remove(call);
                if let Some(agent) = text("/tool_response/agentId") {
                    state.in_background.insert(agent.to_owned(), flag("/tool_response/isAsync") == Some(true));
                }
            }
            // The call's result races the subagent's first events, so go by the calls under way.
            ("SubagentStart", ..) => {
                let all_background = state.starting.values().all(|background| *background == Some(true));
                state.in_background.entry(text("/agent_id")?.to_owned()).or_insert(all_background);
            }
            // A denied call never returns.
            ("UserPromptSubmit", ..) => state.starting.clear(),
            _ => {}
        }
        match text("/agent_id") {
            Some(agent) => state.in_background.get(agent).copied(),
            None => Some(false),
        }
    }
}
