//! OpenAI's Chat Completions API.

use serde_json::{Value, json};

use super::{Api, Call, Response, fresh_id, halves, items, stream, text_of};

pub struct Completions;

impl Api for Completions {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/chat/completions")
    }

    fn opening(&self, body: &Value) -> String {
        let first = items(&body["messages"]).find(|message| message["role"] == "user");
        first.map(Value::to_string).unwrap_or_default()
    }

    fn results(&self, body: &Value) -> Vec<(String, String)> {
        let results = items(&body["messages"]).filter(|message| message["role"] == "tool");
        results.map(|message| (message["tool_call_id"].to_string(), text_of(&message["content"]))).collect()
    }

    fn reply(&self, _: &str, body: &Value, call: Option<&Call>) -> Response {
        let (id, finish) = (fresh_id("chatcmpl"), if call.is_some() { "tool_calls" } else { "stop" });
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15});
        let envelope = |object: &str, choice: Value| json!({"id": id, "object": object, "created": 1, "model": body["model"], "choices": [choice], "usage": usage});
        let message = |text: &str| match call {
            Some(call) => {
                let function = json!({"name": call.tool, "arguments": text});
                let made = json!({"index": 0, "id": fresh_id("call"), "type": "function", "function": function});
                json!({"role": "assistant", "content": null, "tool_calls": [made]})
            }
            None => json!({"role": "assistant", "content": text}),
        };
        let text = call.map_or("done".to_owned(), |call| call.input.to_string());
        if body["stream"] != true {
            let choice = json!({"index": 0, "message": message(&text), "finish_reason": finish});
            return Response::json(&envelope("chat.completion", choice));
        }
        let [first, second] = halves(&text);
        let rest = match call {
            Some(_) => json!({"tool_calls": [{"index": 0, "function": {"arguments": second}}]}),
            None => json!({"content": second}),
        };
        let chunks = [(message(first), None), (rest, None), (json!({}), Some(finish))].map(|(delta, finish)| {
            envelope("chat.completion.chunk", json!({"index": 0, "delta": delta, "finish_reason": finish}))
        });
        Response::events(stream(chunks).body + "data: [DONE]\n\n")
    }
}
