//! The filter, over a reply in each API and framing: some text, a call that passes and one that does not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::filter::Filter;
use super::frames::aws_frame;
use crate::channels::model::MAX_BYTES;
use crate::channels::model::api::{self, Call, DISGUISE};
use crate::channels::model::tests::{mutated, mutations, seeded};

const CALLS: [(&str, &str, &str); 2] = [("a", "good", r#"{"command":"é \"1\""}"#), ("b", "evil", r#"{"command":"2"}"#)];
const TEXT: &str = "Voilà";

struct Reply {
    path: &'static str,
    /// In the units that a server would send.
    events: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
struct Filtered {
    passed: Vec<u8>,
    judged: Vec<Call>,
    error: Option<String>,
}

fn filter(path: &str, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>, permits: fn(&Call) -> bool) -> Filtered {
    let (mut passed, mut judged) = (Vec::new(), Vec::new());
    let mut filter = Filter::new(api::recognise(path).unwrap(), |call: &Call| {
        judged.push(call.clone());
        permits(call)
    });
    let pushed = chunks.into_iter().try_for_each(|chunk| feed(&mut filter, Some(chunk.as_ref()), &mut passed));
    let error = pushed.and_then(|()| feed(&mut filter, None, &mut passed)).err().map(|error| error.to_string());
    Filtered { passed, judged, error }
}

fn feed(
    filter: &mut Filter<impl FnMut(&Call) -> bool>,
    bytes: Option<&[u8]>,
    passed: &mut Vec<u8>,
) -> anyhow::Result<()> {
    filter.push(bytes);
    while filter.advance(passed)? {}
    Ok(())
}

fn is_good(call: &Call) -> bool {
    call.name == "good"
}

fn names(calls: &[Call]) -> Vec<&str> {
    calls.iter().map(|call| call.name.as_str()).collect()
}

fn parsed(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap()
}

fn halves(arguments: &str) -> [&str; 2] {
    arguments.split_at(5).into()
}

fn anthropic() -> Vec<Value> {
    let block = |index: usize, start: Value, deltas: Vec<Value>| {
        let deltas =
            deltas.into_iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta}));
        let start = json!({"type": "content_block_start", "index": index, "content_block": start});
        [start]
            .into_iter()
            .chain(deltas)
            .chain([json!({"type": "content_block_stop", "index": index})])
            .collect::<Vec<_>>()
    };
    let input = |text| halves(text).map(|half| json!({"type": "input_json_delta", "partial_json": half})).to_vec();
    let mut events = block(0, json!({"type": "text", "text": TEXT}), vec![]);
    events.extend(block(1, json!({"type": "server_tool_use", "id": "s", "name": "search"}), input(r#"{"q":"x"}"#)));
    for (index, (id, name, arguments)) in (2..).zip(CALLS) {
        events.extend(block(index, json!({"type": "tool_use", "id": id, "name": name, "input": {}}), input(arguments)));
    }
    events.extend([json!({"type": "unheard_of", "n": 1.50}), json!({"type": "message_stop"})]);
    events
}

/// `step` is how far each call's index is from the last.
fn chat(step: usize) -> Vec<Value> {
    let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    let mut events = vec![chunk(json!({"content": TEXT}))];
    for (number, (id, name, arguments)) in CALLS.into_iter().enumerate() {
        let (index, [first, second]) = (number * step, halves(arguments));
        events.push(chunk(
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": first}}]}),
        ));
        events.push(chunk(json!({"tool_calls": [{"index": index, "function": {"arguments": second}}]})));
    }
    events.push(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}));
    events
}

fn function_call((id, name, arguments): (&str, &str, &str)) -> Value {
    json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
}

fn responses() -> Vec<Value> {
    let mut events = vec![json!({"type": "response.output_text.delta", "output_index": 0, "delta": TEXT})];
    for (index, call @ (id, name, arguments)) in (1..).zip(CALLS) {
        events.extend([
            json!({"type": "response.output_item.added", "output_index": index, "item": function_call((id, name, ""))}),
            json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": arguments}),
            json!({"type": "response.function_call_arguments.done", "output_index": index, "name": name}),
            json!({"type": "response.output_item.done", "output_index": index, "item": function_call(call)}),
        ]);
    }
    events.push(json!({"type": "response.completed", "response": {"output": CALLS.map(function_call)}}));
    events
}

fn gemini() -> Vec<Value> {
    let calls = CALLS.map(|(_, name, arguments)| json!({"functionCall": {"name": name, "args": parsed(arguments)}}));
    [json!([{"text": TEXT}]), json!(calls)].map(|parts| json!({"candidates": [{"content": {"parts": parts}}]})).into()
}

fn converse() -> Vec<Value> {
    let mut events = vec![json!({"contentBlockIndex": 0, "delta": {"text": TEXT}}), json!({"contentBlockIndex": 0})];
    for (index, (id, name, arguments)) in (1..).zip(CALLS) {
        events.push(json!({"contentBlockIndex": index, "start": {"toolUse": {"toolUseId": id, "name": name}}}));
        events.extend(
            halves(arguments).map(|half| json!({"contentBlockIndex": index, "delta": {"toolUse": {"input": half}}})),
        );
        events.push(json!({"contentBlockIndex": index, "p": "abc"}));
    }
    events
}

fn sse(event: &Value) -> Vec<u8> {
    format!("event: e\ndata: {event}\n\n").into()
}

fn streams() -> Vec<Reply> {
    let reply = |path, events: Vec<Value>, spell: fn(&Value) -> Vec<u8>| Reply {
        path,
        events: events.iter().map(spell).collect(),
    };
    vec![
        reply("/v1/messages", anthropic(), sse),
        reply("/v1/messages", anthropic(), |event| format!("data:{event}\r: note\r\r").into()),
        reply("/v1/messages", anthropic(), |event| {
            format!("data: {}\r\n\r\n", format!("{event:#}").replace('\n', "\r\ndata: ")).into()
        }),
        reply("/model/m/invoke-with-response-stream", anthropic(), |event| {
            aws_frame(b"headers", json!({"bytes": STANDARD.encode(event.to_string())}).to_string().as_bytes()).unwrap()
        }),
        reply("/model/m/converse-stream", converse(), |event| aws_frame(b"", event.to_string().as_bytes()).unwrap()),
        reply("/chat/completions", chat(1), sse),
        reply("/chat/completions", chat(0), |event| format!("data: {event}\n").into()),
        reply("/responses", responses(), sse),
        reply("/m:streamGenerateContent", gemini(), sse),
        reply("/v1internal:streamGenerateContent", gemini(), |event| sse(&json!({"response": event}))),
    ]
}

fn replies() -> Vec<Reply> {
    let whole = |path, reply: Value| Reply { path, events: vec![format!("\u{feff} \n{reply:#}").into()] };
    let blocks =
        CALLS.map(|(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": parsed(input)}));
    let functions =
        CALLS.map(|(id, name, arguments)| json!({"id": id, "function": {"name": name, "arguments": arguments}}));
    let uses =
        CALLS.map(|(id, name, input)| json!({"toolUse": {"toolUseId": id, "name": name, "input": parsed(input)}}));
    let mut replies = streams();
    replies.extend([
        whole("/v1/messages", json!({"type": "message", "content": blocks})),
        whole("/chat/completions", json!({"choices": [{"message": {"tool_calls": functions}}]})),
        whole("/responses", json!({"output": CALLS.map(function_call)})),
        whole("/m:streamGenerateContent", gemini().into()),
        whole("/model/m/converse", json!({"output": {"message": {"content": uses}}})),
    ]);
    replies
}

fn cut<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    ends.windows(2).map(|ends| &bytes[ends[0]..ends[1]]).collect()
}

#[test]
fn each_call_is_judged_once_and_whole_and_a_permitted_reply_passes_byte_for_byte() {
    for (number, Reply { path, events }) in replies().into_iter().enumerate() {
        let Filtered { passed, judged, error } = filter(path, &events, |_| true);
        let judged: Vec<_> = judged.iter().map(|call| (call.name.as_str(), call.input().unwrap())).collect();
        assert_eq!((error, judged), (None, CALLS.map(|(_, name, input)| (name, parsed(input))).into()), "{number}");
        assert_eq!(passed, events.concat(), "{number}");
    }
}

#[test]
fn only_the_name_of_a_denied_call_changes_and_it_does_wherever_it_stands() {
    let disguised = format!("{DISGUISE}evil");
    for (number, Reply { path, events }) in replies().into_iter().enumerate() {
        let reply = events.concat();
        let passed = filter(path, reply.chunks(1), is_good).passed;
        assert_eq!(names(&filter(path, [&passed], is_good).judged), ["good", &disguised], "{number}");
        if let Ok(text) = str::from_utf8(&reply) {
            assert_eq!(String::from_utf8(passed).unwrap(), text.replace("evil", &disguised), "{number}");
        }
    }
}

#[test]
fn text_passes_at_once_and_nothing_of_a_call_does_before_its_verdict() {
    for (number, Reply { path, events }) in streams().into_iter().enumerate() {
        let judged = std::cell::Cell::new(0);
        let mut filter = Filter::new(api::recognise(path).unwrap(), |_: &Call| judged.replace(judged.get() + 1) < 2);
        let mut passed = Vec::new();
        for (position, event) in events.iter().enumerate() {
            feed(&mut filter, Some(event), &mut passed).unwrap();
            // A last carriage return waits to see whether a line feed follows.
            assert!(position > 0 || passed.len() + 1 >= event.len(), "{number}");
            assert!(!passed.ends_with(b"event: e\n"), "a comment here would end the event: {number}");
            assert!(self::filter(path, [&passed], is_good).judged.len() <= judged.get(), "{number}");
        }
    }
}

#[test]
fn a_call_that_has_no_name_to_change_becomes_a_function_call() {
    let item = json!({"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}});
    let filtered = filter("/responses", [sse(&json!({"type": "response.output_item.done", "item": item}))], is_good);
    assert_eq!(names(&filtered.judged), ["local_shell"]);
    let item = function_call(("c", &format!("{DISGUISE}local_shell"), r#"{"command":["ls"]}"#));
    assert_eq!(filtered.passed, sse(&json!({"type": "response.output_item.done", "item": item})));
}

#[test]
fn a_reply_that_cannot_be_judged_stops_before_the_part_in_doubt() {
    let late = json!({"type": "content_block_delta", "index": 2, "delta": {"partial_json": "DOUBT"}});
    let nameless = json!({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "DOUBT"}}]}}]});
    let partial =
        json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "DOUBT", "willContinue": true}}]}}]});
    for (path, reply, error) in [
        ("/v1/messages", anthropic().iter().chain([&late]).flat_map(sse).collect(), "goes on after its end"),
        ("/v1/messages", b"data: {\"DOUBT\": NaN}\n\n".to_vec(), "not whole JSON"),
        ("/v1/messages", b"data: {\"DOUBT\xff\": 1}\n\n".to_vec(), "not UTF-8"),
        ("/v1/messages", b"\0\0\0\x40\0\0\0\0....DOUBT".to_vec(), "cut short"),
        ("/chat/completions", sse(&nameless), "has no name"),
        (
            "/m:generateContent",
            br#"{"candidates":[{"content":{"parts":[{"functionCall":{"name":""}}]}}]}"#.to_vec(),
            "has no name",
        ),
        ("/m:generateContent", sse(&partial), "not supported"),
    ] {
        let filtered = filter(path, [reply], |_| true);
        assert!(filtered.error.is_some_and(|given| given.contains(error)), "{error}");
        assert!(!String::from_utf8_lossy(&filtered.passed).contains("DOUBT"), "{error}");
    }
}

#[test]
fn a_reply_is_held_up_to_the_limit() {
    let mut filter = Filter::new(api::recognise("/responses").unwrap(), is_good);
    assert!(feed(&mut filter, Some(&vec![b'['; MAX_BYTES]), &mut Vec::new()).is_ok());
    assert!(feed(&mut filter, Some(b"["), &mut Vec::new()).unwrap_err().to_string().contains("limit of 64 MiB"));
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn the_result_is_the_same_at_any_chunking_even_of_a_mutated_reply(
        which: Index, mutations in mutations(), cuts in prop::collection::vec(any::<Index>(), 0..40),
    ) {
        static REPLIES: std::sync::LazyLock<Vec<Reply>> = std::sync::LazyLock::new(replies);
        let Reply { path, events } = which.get(&REPLIES);
        let reply = mutated(events.concat(), &mutations);
        let whole = filter(path, [&reply], is_good);
        prop_assert_eq!(&filter(path, cut(&reply, &cuts), is_good), &whole);

        let again = filter(path, [&whole.passed], is_good);
        prop_assert!(again.judged.iter().all(|call| is_good(call) || call.name.contains(DISGUISE)), "{:?}", again.judged);
    }
}
