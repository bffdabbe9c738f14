//! Anthropic's Messages API, also under the paths that Vertex gives it.

use serde_json::{Value, json};

use super::{Api, Call, Response, fresh_id, halves, items, stream, text_of};

pub struct Messages;

impl Api for Messages {
    fn serves(&self, path: &str) -> bool {
        ["/v1/messages", ":rawPredict", ":streamRawPredict"].iter().any(|end| path.ends_with(end))
    }

    fn opening(&self, body: &Value) -> String {
        body["messages"][0].to_string()
    }

    fn results(&self, body: &Value) -> Vec<(String, String)> {
        let blocks = items(&body["messages"]).flat_map(|message| items(&message["content"]));
        let results = blocks.filter(|block| block["type"] == "tool_result");
        results.map(|block| (block["tool_use_id"].to_string(), text_of(&block["content"]))).collect()
    }

    fn reply(&self, _: &str, body: &Value, call: Option<&Call>) -> Response {
        let (block, stop_reason) = match call {
            Some(Call { tool, input }) => {
                (json!({"type": "tool_use", "id": fresh_id("toolu"), "name": tool, "input": input}), "tool_use")
            }
            None => (json!({"type": "text", "text": "done"}), "end_turn"),
        };
        let message = |content: Value, stop_reason: Value| {
            json!({
                "id": fresh_id("msg"), "type": "message", "role": "assistant", "model": body["model"],
                "content": content, "stop_reason": stop_reason, "usage": {"input_tokens": 10, "output_tokens": 5},
            })
        };
        if body["stream"] != true {
            return Response::json(&message(json!([block]), stop_reason.into()));
        }
        let mut start = block;
        let deltas = match call {
            Some(call) => {
                start["input"] = json!({});
                halves(&call.input.to_string()).map(|piece| json!({"type": "input_json_delta", "partial_json": piece}))
            }
            None => {
                start["text"] = json!("");
                halves("done").map(|piece| json!({"type": "text_delta", "text": piece}))
            }
        };
        let [first, second] = deltas.map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta}));
        stream([
            json!({"type": "message_start", "message": message(json!([]), Value::Null)}),
            json!({"type": "content_block_start", "index": 0, "content_block": start}),
            first,
            second,
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}),
            json!({"type": "message_stop"}),
        ])
    }
}
