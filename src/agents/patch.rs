//! Reads the `apply_patch` format, in which one call adds, edits, moves and deletes several files.
//!
//! Each agent has its own parser, and they differ in what they forgive. This one forgives everything,
//! so that a file which any of them would touch is judged.

use crate::event::{Action, Call, Channel, Event, Replacement};

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
enum Change<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, moved_to: Option<&'a str>, added: String, hunks: Vec<Replacement> },
}

/// An event for each file operation of a patch, in order. None if the text names no file.
pub fn events(patch: &str, call: &Call) -> Vec<Event> {
    let shared = call.without_input();
    let mut events = Vec::new();
    let mut push = |action, call| events.push(Event { call, ..Event::new(Channel::Hook, action) });
    for change in parse(patch) {
        match change {
            Change::Add { path, content } => {
                spellings(path)
                    .for_each(|path| push(Action::FileWrite { path, content: content.clone() }, shared.clone()));
            }
            Change::Delete { path } => {
                spellings(path).for_each(|path| push(Action::FileDelete { path }, shared.clone()))
            }
            Change::Update { path, moved_to, added, hunks } => {
                for path in spellings(path) {
                    let edit = Call { replacements: Some(hunks.clone()), ..shared.clone() };
                    push(Action::FileEdit { path: path.clone(), content: added.clone() }, edit);
                    let Some(target) = moved_to else { continue };
                    push(Action::FileRead { path: path.clone() }, shared.clone());
                    for target in spellings(target) {
                        let call = Call { moved_from: Some(path.clone()), ..shared.clone() };
                        push(Action::FileWrite { path: target, content: added.clone() }, call);
                    }
                    push(Action::FileDelete { path }, shared.clone());
                }
            }
        }
    }
    if let Some(first) = events.first_mut() {
        first.call.arguments.clone_from(&call.arguments);
    }
    events
}

fn parse(patch: &str) -> Vec<Change<'_>> {
    let mut changes = Vec::new();
    for line in patch.lines() {
        // Among an update's lines, a leading space marks context, even before what looks like a header.
        let is_context = line.starts_with(' ') && matches!(changes.last(), Some(Change::Update { .. }));
        let header = line.trim_matches(is_blank).strip_prefix("*** ").filter(|_| !is_context);
        match (header.and_then(|header| header.split_once(':')), changes.last_mut()) {
            (Some(("Add File", path)), _) => changes.push(Change::Add { path, content: String::new() }),
            (Some(("Delete File", path)), _) => changes.push(Change::Delete { path }),
            (Some(("Update File", path)), _) => {
                changes.push(Change::Update { path, moved_to: None, added: String::new(), hunks: Vec::new() });
            }
            (Some(("Move to", target)), Some(Change::Update { moved_to: moved_to @ None, .. })) => {
                *moved_to = Some(target)
            }
            // Nothing says which of two targets a parser would take.
            (Some(("Move to", path)), _) => changes.push(Change::Add { path, content: String::new() }),
            (_, Some(Change::Add { content, .. })) => {
                line.strip_prefix('+').into_iter().for_each(|text| append(content, text))
            }
            (_, Some(Change::Update { added, hunks, .. })) if header.is_none() => extend_update(line, added, hunks),
            _ => {}
        }
    }
    changes
}

fn extend_update(line: &str, added: &mut String, hunks: &mut Vec<Replacement>) {
    if line.starts_with("@@") || hunks.is_empty() {
        hunks.push(Replacement { old: String::new(), new: String::new(), all: false });
    }
    let Some(Replacement { old, new, .. }) = hunks.last_mut() else { return };
    match line.split_at_checked(1).unwrap_or((" ", line)) {
        ("+", text) => [new, added].into_iter().for_each(|lines| append(lines, text)),
        ("-", text) => append(old, text),
        (" ", text) => [old, new].into_iter().for_each(|lines| append(lines, text)),
        _ => {}
    }
}

fn append(lines: &mut String, line: &str) {
    lines.extend([line, "\n"]);
}

/// The files that what follows a header's colon can mean. Codex keeps all but one leading space, and OpenCode none.
fn spellings(written: &str) -> impl Iterator<Item = String> {
    let trimmed = written.trim_matches(is_blank);
    let kept = written.strip_prefix(' ').filter(|kept| *kept != trimmed);
    [trimmed].into_iter().chain(kept).map(str::to_owned)
}

/// What Rust or JavaScript trims.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn operations(patch: &str) -> Vec<String> {
        let events = events(patch, &Call::default());
        events.iter().map(|event| format!("{} {}", event.action.name(), event.action.subject())).collect()
    }

    #[test]
    fn headers_are_found_wherever_an_agent_would_find_them() {
        for (body, expected) in [
            ("*** Add File: a\n+1\n  *** Delete File: b", &["FileWrite a", "FileDelete b"][..]),
            ("*** Add File: a\n+*** Delete File: b", &["FileWrite a"]),
            ("*** Update File: a\n@@\n-1\n *** Delete File: b", &["FileEdit a"]),
            ("*** Delete File:a\n*** End Patch\n*** Delete File: b:c \t", &["FileDelete a", "FileDelete b:c"]),
            ("*** Delete File:  /../a", &["FileDelete /../a", "FileDelete  /../a"]),
            (
                "*** Update File: a\n*** Move to: é\n@@\n+1",
                &["FileEdit a", "FileRead a", "FileWrite é", "FileDelete a"],
            ),
            ("no header", &[]),
        ] {
            assert_eq!(
                operations(&format!("<<'EOF'\n*** Begin Patch\n{body}\n*** End Patch\nEOF")),
                expected,
                "{body}"
            );
        }
    }

    #[test]
    fn only_the_first_event_holds_the_input_and_all_know_its_size() {
        let patch = "*** Delete File: a\n*** Delete File: b";
        let events = events(patch, &Call { arguments: Some(json!({"patch": patch})), ..Call::default() });
        let held: Vec<_> =
            events.iter().map(|event| (event.call.arguments.is_some(), event.call.input_bytes)).collect();
        assert_eq!(held, [(true, Some(50)), (false, Some(50))]);
    }

    /// Lines of a file, many of which look like the patch's own syntax.
    fn lines() -> impl Strategy<Value = Vec<String>> {
        let line =
            prop_oneof!["[-+@* a-cé]{0,6}", "\\*\\*\\* (Add File|Delete File|Move to): x", "\\*\\*\\* End Patch"];
        prop::collection::vec(line, 1..4)
    }

    /// One file's part of a patch, and the actions that it means.
    fn change() -> impl Strategy<Value = (String, Vec<Action>)> {
        let path = || "[a-c/.é]([a-c/.é: ]{0,5}[a-c])?";
        let marked =
            |mark: &str, lines: &[String]| lines.iter().map(|line| format!("{mark}{line}\n")).collect::<String>();
        let add = (path(), lines()).prop_map(move |(path, lines)| {
            (
                format!("*** Add File: {path}\n{}", marked("+", &lines)),
                vec![Action::FileWrite { path, content: marked("", &lines) }],
            )
        });
        let delete = path().prop_map(|path| (format!("*** Delete File: {path}\n"), vec![Action::FileDelete { path }]));
        let hunks = prop::collection::vec((lines(), lines(), lines()), 1..3);
        let update = (path(), prop::option::of(path()), hunks).prop_map(move |(path, target, hunks)| {
            let content: String = hunks.iter().map(|(.., added)| marked("", added)).collect();
            let mut text = format!("*** Update File: {path}\n");
            let mut actions = vec![Action::FileEdit { path: path.clone(), content: content.clone() }];
            if let Some(target) = target {
                text += &format!("*** Move to: {target}\n");
                let written = Action::FileWrite { path: target, content };
                actions.extend([Action::FileRead { path: path.clone() }, written, Action::FileDelete { path }]);
            }
            for (kept, removed, added) in hunks {
                text += &format!("@@ near\n{}{}{}", marked(" ", &kept), marked("-", &removed), marked("+", &added));
            }
            (text, actions)
        });
        prop_oneof![add, delete, update]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 128, ..ProptestConfig::default() })]

        #[test]
        fn a_patch_gives_back_the_changes_it_was_made_from(changes in prop::collection::vec(change(), 1..5), crlf: bool) {
            let (texts, actions): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
            let patch = format!("*** Begin Patch\n{}*** End Patch\n", texts.concat());
            let patch = if crlf { patch.replace('\n', "\r\n") } else { patch };
            let found: Vec<_> = events(&patch, &Call::default()).into_iter().map(|event| event.action).collect();
            prop_assert_eq!(found, actions.concat());
        }

        #[test]
        fn a_header_at_the_start_of_a_line_is_judged_whatever_precedes_it(before in "(\\*\\*\\* (Add File:|Update File:|Move to:|End Patch)|[-+@ é\t\r\n]){0,12}") {
            let found = operations(&format!("{before}\n*** Delete File: victim"));
            prop_assert_eq!(found.last().map(String::as_str), Some("FileDelete victim"));
        }
    }

    #[test]
    fn hunks_say_what_they_replace() {
        let events = events("*** Update File: a\n@@ fn main\n keep\n\n-old\n+new\n*** End of File\n", &Call::default());
        let hunk = Replacement { old: "keep\n\nold\n".to_owned(), new: "keep\n\nnew\n".to_owned(), all: false };
        assert_eq!(events[0].call.replacements, Some(vec![hunk]));
    }
}
