//! The MCP calls that hooks have let through, so that the same call is known again on the wire.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::names::ToolNames;
use crate::event::{Action, Call, Channel, Event, McpTool, folded};

/// More calls than an agent has in flight.
const KEPT: usize = 128;

#[derive(Default)]
pub struct Announcements {
    calls: Mutex<VecDeque<Announcement>>,
    pub names: ToolNames,
}

struct Announcement {
    tool: String,
    /// Without the arguments, which can be large.
    call: Call,
    subject: Subject,
    claimed: bool,
}

#[derive(PartialEq)]
enum Subject {
    /// The digest of a tool's arguments.
    Arguments([u8; 32]),
    /// The arguments of the agent's own tool for reading a resource.
    Resource(Value),
}

impl Announcements {
    /// Takes note of a hook's event, if it leads to an MCP request.
    pub fn note(&self, event: &Event) {
        let Action::PreToolUse { tool, arguments } = &event.action else { return };
        let mcp = event.mcp_tool().map(|(server, tool)| McpTool { server: server.to_owned(), tool: tool.to_owned() });
        let subject = match mcp {
            Some(_) => Subject::Arguments(digest(arguments)),
            None if arguments.get("server").and(arguments.get("uri")).is_some() => Subject::Resource(arguments.clone()),
            None => return,
        };
        let call = Call { arguments: None, mcp, ..event.call.clone() };
        let mut all = self.calls.lock();
        all.truncate(KEPT - 1);
        all.push_front(Announcement { tool: tool.clone(), call, subject, claimed: false });
    }

    /// What the hook that announced a tool call said of it.
    pub(super) fn call(&self, server: Option<&str>, tool: &str, id: Option<&str>, arguments: &Value) -> Option<Call> {
        let subject = Subject::Arguments(digest(arguments));
        self.claim(|announced| {
            let is_same_call = match id.zip(announced.call.id.as_deref()) {
                Some((ours, theirs)) => ours == theirs,
                None => !announced.claimed && announced.subject == subject,
            };
            let server = server.unwrap_or(&announced.call.mcp.as_ref()?.server);
            let is_same_tool = folded(&announced.tool) == folded(&format!("mcp__{server}__{tool}"));
            (is_same_call && is_same_tool).then(|| announced.call.clone())
        })
    }

    /// The event of reading a resource, in the words of the hook that announced it.
    pub(super) fn read(&self, server: Option<&str>, uri: &Value) -> Option<Event> {
        self.claim(|announced| {
            let Subject::Resource(arguments) = &announced.subject else { return None };
            let named = folded(arguments.get("server")?.as_str()?);
            (!announced.claimed && arguments.get("uri") == Some(uri) && server.is_none_or(|it| folded(it) == named))
                .then(|| event(announced.tool.clone(), arguments.clone(), announced.call.clone()))
        })
    }

    fn claim<T>(&self, matching: impl Fn(&Announcement) -> Option<T>) -> Option<T> {
        self.calls.lock().iter_mut().find_map(|announced| matching(announced).inspect(|_| announced.claimed = true))
    }
}

pub(super) fn event(tool: String, arguments: Value, call: Call) -> Event {
    let call = Call { arguments: Some(arguments.clone()), ..call };
    Event { call, ..Event::new(Channel::Mcp, Action::PreToolUse { tool, arguments }) }
}

pub(super) fn digest(value: &Value) -> [u8; 32] {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Sha256::digest(sorted.to_string()).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn announced(id: Option<&str>) -> Announcements {
        let announcements = Announcements::default();
        let call = Call { id: id.map(str::to_owned), ..Call::default() };
        announcements.note(&event("mcp__my_notes__add_note".to_owned(), json!({"a": 1, "b": 2}), call));
        announcements
    }

    #[test]
    fn without_an_id_equal_arguments_claim_an_announcement_once() {
        let announcements = announced(Some("hook-id"));
        let claim = |arguments| announcements.call(Some("my-notes"), "add.note", None, &arguments);
        assert_eq!(claim(json!({"a": 1})), None);
        assert_eq!(claim(json!({"b": 2, "a": 1})).unwrap().id.as_deref(), Some("hook-id"));
        assert_eq!(claim(json!({"b": 2, "a": 1})), None);
    }

    #[test]
    fn an_id_lends_its_name_to_no_other_server_or_tool() {
        let announcements = announced(Some("1"));
        let claims = |server, tool| announcements.call(server, tool, Some("1"), &json!({})).is_some();
        assert!(!claims(Some("other"), "add_note") && !claims(None, "delete_note"));
        assert!(claims(None, "add_note") && claims(Some("my notes"), "add_note"));
    }
}
