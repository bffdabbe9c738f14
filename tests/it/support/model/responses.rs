//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Api, Call, Response, fresh_id, halves, items, stream, text_of};

pub struct Responses;

impl Api for Responses {
    fn serves(&self, path: &str) -> bool {
        path.ends_with("/responses")
    }

    fn opening(&self, body: &Value) -> String {
        let opening = items(&body["input"]).take_while(|item| item["call_id"].is_null());
        opening.filter(|item| item["role"] != "developer").map(Value::to_string).collect()
    }

    /// Codex lists the tools of its newer models among the input.
    fn offers_tools(&self, body: &Value) -> bool {
        items(&body["input"]).chain([body]).any(|holder| holder["tools"][0].is_object())
    }

    fn results(&self, body: &Value) -> Vec<(String, String)> {
        let is_result = |item: &&Value| item["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output"));
        let results = items(&body["input"]).filter(is_result);
        results.map(|item| (item["call_id"].to_string(), text_of(&item["output"]))).collect()
    }

    fn reply(&self, _: &str, body: &Value, call: Option<&Call>) -> Response {
        let (item, field, kind) = item(call);
        let id = fresh_id("resp");
        let response = |status: &str, output: Value| {
            json!({
                "id": id, "object": "response", "created_at": 1, "model": body["model"], "status": status,
                "output": output, "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15},
            })
        };
        if body["stream"] != true {
            return Response::json(&response("completed", json!([item])));
        }
        let mut started = item.clone();
        let text = std::mem::replace(started.pointer_mut(field).unwrap(), json!(""));
        let part = |stage: &str, key: &str, text: &str| {
            let name = format!("response.{kind}.{stage}");
            json!({"type": name, "item_id": item["id"], "output_index": 0, "content_index": 0, key: text})
        };
        let [first, second] = halves(text.as_str().unwrap()).map(|piece| part("delta", "delta", piece));
        stream([
            json!({"type": "response.created", "response": response("in_progress", json!([]))}),
            json!({"type": "response.output_item.added", "output_index": 0, "item": started}),
            first,
            second,
            part("done", field.rsplit('/').next().unwrap(), text.as_str().unwrap()),
            json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
            json!({"type": "response.completed", "response": response("completed", json!([item]))}),
        ])
    }
}

/// The turn's output item, where its streamed text is, and what the stream calls that text.
fn item(call: Option<&Call>) -> (Value, &'static str, &'static str) {
    let Some(Call { tool, input }) = call else {
        let content = json!([{"type": "output_text", "text": "done", "annotations": []}]);
        let message = json!({"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content});
        return (message, "/content/0/text", "output_text");
    };
    let (mut item, field, kind) = match input {
        Value::String(text) => (
            json!({"type": "custom_tool_call", "id": fresh_id("ctc"), "input": text}),
            "/input",
            "custom_tool_call_input",
        ),
        _ => {
            let item = json!({"type": "function_call", "id": fresh_id("fc"), "arguments": input.to_string()});
            (item, "/arguments", "function_call_arguments")
        }
    };
    item["call_id"] = fresh_id("call").into();
    item["status"] = "completed".into();
    item["name"] = tool.rsplit('/').next().into();
    if let Some((namespace, _)) = tool.split_once('/') {
        item["namespace"] = namespace.into();
    }
    (item, field, kind)
}
