//! Google's Gemini API.

use serde_json::{Value, json};

use super::{Api, Call, Response, fresh_id, items, stream};

pub struct Generate;

impl Api for Generate {
    fn serves(&self, path: &str) -> bool {
        path.ends_with(":generateContent") || path.ends_with(":streamGenerateContent")
    }

    fn opening(&self, body: &Value) -> String {
        items(&body["contents"]).take_while(|turn| turn["role"] != "model").map(Value::to_string).collect()
    }

    fn offers_tools(&self, body: &Value) -> bool {
        items(&body["tools"]).any(|tool| tool["functionDeclarations"][0].is_object())
    }

    fn results(&self, body: &Value) -> Vec<(String, String)> {
        let parts = items(&body["contents"]).flat_map(|turn| items(&turn["parts"]));
        let result = |given: &Value| {
            let response = &given["response"];
            let text = response["output"].as_str().or(response["error"].as_str());
            (given["id"].to_string(), text.map_or_else(|| response.to_string(), str::to_owned))
        };
        parts.filter_map(|part| part.get("functionResponse")).map(result).collect()
    }

    fn reply(&self, path: &str, _: &Value, call: Option<&Call>) -> Response {
        let part = match call {
            Some(Call { tool, input }) => {
                json!({"functionCall": {"id": fresh_id("call"), "name": tool, "args": input}})
            }
            None => json!({"text": "done"}),
        };
        let reply = json!({
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
        });
        if path.ends_with(":generateContent") { Response::json(&reply) } else { stream([reply]) }
    }
}
