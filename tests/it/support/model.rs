//! A scripted model that speaks the Anthropic Messages API. It makes one call a turn, then says "done".
//!
//! It also stands in as the agent's upstream proxy and refuses everything, so that nothing leaves the machine.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::server::{Request, Response, Server};

/// A tool call for the model to make.
#[derive(Clone, Debug)]
pub struct Call {
    pub tool: String,
    pub input: Value,
}

pub fn call(tool: &str, input: Value) -> Call {
    Call { tool: tool.to_owned(), input }
}

pub fn bash(command: &str) -> Call {
    call("Bash", json!({"command": command}))
}

pub struct Model {
    pub server: Server,
}

impl Model {
    pub fn start(calls: impl Into<Vec<Call>>) -> Self {
        Self::with_scripts(vec![("", calls.into())])
    }

    /// A conversation follows the first script whose word is in its first message, as for a subagent.
    pub fn with_scripts(scripts: Vec<(&'static str, Vec<Call>)>) -> Self {
        Self { server: Server::start(move |request| respond(&scripts, request)) }
    }

    /// The variables that point Claude Code at this model and at nothing else.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ANTHROPIC_BASE_URL", self.server.url()),
            ("ANTHROPIC_AUTH_TOKEN", "dummy".to_owned()),
            ("HTTPS_PROXY", self.server.url()),
            ("HTTP_PROXY", self.server.url()),
            ("NO_PROXY", "127.0.0.1,localhost,.test".to_owned()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".to_owned()),
            ("CLAUDE_CODE_MAX_RETRIES", "0".to_owned()),
            ("ENABLE_TOOL_SEARCH", "false".to_owned()),
            // Lets root skip permissions.
            ("IS_SANDBOX", "1".to_owned()),
        ]
    }

    /// The bodies of its inference requests.
    pub fn requests(&self) -> Vec<Value> {
        self.server.requests().iter().filter(|request| is_inference(request)).map(Request::json).collect()
    }

    /// All that it was sent, as JSON text.
    pub fn received(&self) -> String {
        Value::from(self.requests()).to_string()
    }

    /// The text of each tool result, in the order that they first arrived.
    pub fn results(&self) -> Vec<String> {
        let requests = self.requests();
        let mut results: Vec<(&Value, String)> = Vec::new();
        for block in requests.iter().flat_map(|request| blocks(request, "tool_result")) {
            if results.iter().all(|(id, _)| **id != block["tool_use_id"]) {
                let parts = block["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
                results.push((&block["tool_use_id"], block["content"].as_str().into_iter().chain(parts).collect()));
            }
        }
        results.into_iter().map(|(_, text)| text).collect()
    }
}

fn is_inference(request: &Request) -> bool {
    request.method == "POST" && request.target.split('?').next() == Some("/v1/messages")
}

fn blocks<'a>(request: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    let messages = request["messages"].as_array().into_iter().flatten();
    messages.filter_map(|message| message["content"].as_array()).flatten().filter(move |block| block["type"] == kind)
}

fn respond(scripts: &[(&str, Vec<Call>)], request: &Request) -> Response {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    if !is_inference(request) {
        return Response::status(if request.method == "CONNECT" { 403 } else { 404 });
    }
    let body = request.json();
    let opening = body["messages"][0].to_string();
    let script = scripts.iter().find(|(word, _)| opening.contains(word)).filter(|_| body["tools"][0].is_object());
    let (block, stop_reason) = match script.and_then(|(_, calls)| calls.get(blocks(&body, "tool_use").count())) {
        Some(Call { tool, input }) => {
            let id = format!("toolu_{:06}", CALLS.fetch_add(1, Ordering::Relaxed));
            (json!({"type": "tool_use", "id": id, "name": tool, "input": input}), "tool_use")
        }
        None => (json!({"type": "text", "text": "done"}), "end_turn"),
    };
    let message = |content: Value, stop_reason: Value| {
        let id = format!("msg_{:06}", CALLS.fetch_add(1, Ordering::Relaxed));
        json!({
            "id": id, "type": "message", "role": "assistant", "model": body["model"], "content": content,
            "stop_reason": stop_reason, "usage": {"input_tokens": 10, "output_tokens": 5},
        })
    };
    if body["stream"] != true {
        return Response::json(&message(json!([block]), stop_reason.into()));
    }
    let mut start = block.clone();
    let delta = match stop_reason {
        "tool_use" => {
            json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut start["input"], json!({})).to_string()})
        }
        _ => json!({"type": "text_delta", "text": std::mem::replace(&mut start["text"], json!(""))}),
    };
    let events = [
        json!({"type": "message_start", "message": message(json!([]), Value::Null)}),
        json!({"type": "content_block_start", "index": 0, "content_block": start}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ];
    Response::events(
        events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).concat(),
    )
}
