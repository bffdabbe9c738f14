//! OpenAI's Chat Completions API, which most other providers and local servers speak too.

use super::{Api, Author, Call, Mention, Message, Node, Step, ToolResult, openai_texts};

pub struct Completions;

impl Api for Completions {
    fn read_message<'a>(&self, node: Node<'a>) -> Message<'a> {
        let [role, content, call_id, name] = node.pick(["role", "content", "tool_call_id", "name"]);
        let mut message = Message { author: Author::of(role), names: vec![name], ..Message::default() };
        let texts = openai_texts(content, &mut message.opaque);
        if role.is("tool") || role.is("function") {
            message
                .results
                .push(ToolResult { name: name.text().into_owned(), ..ToolResult::new(call_id, content, texts) });
        } else {
            message.texts = texts;
        }
        for (_, call, name) in calls(node) {
            message.calls.push(call);
            message.names.push(name);
        }
        message
    }

    fn read_reply(&self, reply: Node<'_>) -> anyhow::Result<Vec<Step>> {
        let mut steps = Vec::new();
        for choice in reply.get("choices").items() {
            let [number, delta, message, finish] = choice.pick(["index", "delta", "message", "finish_reason"]);
            for (index, call, name) in calls(delta).filter(|(_, call, _)| *call != Call::default()) {
                let slot = format!("{}/{}", number.raw(), index.raw());
                steps.push(Step::Part { slot, mention: Mention::new(call, name) });
            }
            steps.extend(calls(message).map(|(_, call, name)| Mention::new(call, name).whole()));
            steps.extend((!finish.text().is_empty()).then_some(Step::End { slot: None }));
        }
        Ok(steps)
    }
}

/// The index, the call and the name of each call in a message or a delta.
fn calls(message: Node<'_>) -> impl Iterator<Item = (Node<'_>, Call, Node<'_>)> {
    let [listed, legacy] = message.pick(["tool_calls", "function_call"]);
    listed.items().into_iter().chain(legacy.items()).map(|entry| {
        let [index, id, function, custom] = entry.pick(["index", "id", "function", "custom"]);
        let [name, arguments, input] = custom.or(function).or(entry).pick(["name", "arguments", "input"]);
        (index, Call { is_freeform: custom.exists(), ..Call::new(id, name, arguments.or(input)) }, name)
    })
}
