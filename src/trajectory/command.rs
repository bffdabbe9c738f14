//! Which programs of a shell command get each secret in it, whether it is spelled out or named as `$NAME`.

use std::ops::Range;

use super::egress::Sent;
use super::files::is_written;
use super::known::Known;
use super::writes::line_of;
use super::{Flow, Scope};
use crate::inspect::facts::{Facts, Fetch};
use crate::inspect::secrets::{Scrutiny, Slot};
use crate::inspect::shell::Invocation;
use crate::text;

/// Only the first of one command's secrets are traced to the programs that get them; the next goes to all.
const MAX_TRACED: usize = 64;
/// Programs that do nothing with their arguments beyond this machine, and print little but what they read.
#[rustfmt::skip]
const LOCAL_PROGRAMS: &[&str] = &[
    "echo", "printf", "cat", "tee", "export", "test", "[", "[[", "true", "false", "exit", "cd", "grep", "egrep", "fgrep", "rg", "ag",
    "sed", "awk", "jq", "yq", "cut", "tr", "wc", "head", "tail", "nl", "sort", "uniq", "less", "more", "bat", "diff", "base64", "xxd",
    "sha256sum", "shasum", "md5sum", "find", "ls",
];

/// The secrets in a command, each with the fetches that receive it.
pub fn sent_by<'c>(command: &'c str, known: &Known, facts: &Facts, flow: &mut Flow) -> Vec<Sent<'c>> {
    let mut all = Vec::new();
    let references = references(command);
    for carried in known.scan(command, Scrutiny::SelfEvident) {
        flow.carry(&carried);
        if all.len() >= MAX_TRACED {
            all.push(Sent::new(carried, Slot::Content));
            break;
        }
        let variable = Slot::variable(command, &carried.span);
        // A value that is put in a variable goes where the variable goes.
        let uses = references.iter().filter(|(name, _)| Some(*name) == variable);
        let slot = uses
            .map(|(_, span)| Slot::in_command(command, span))
            .reduce(|first, next| if first == next { first } else { Slot::Content })
            .unwrap_or_else(|| Slot::in_command(command, &carried.span));
        let mut sent = Sent::new(carried, slot);
        sent.receivers = Some(trace(command, &sent, variable.is_some(), facts, flow));
        all.push(sent);
    }
    // The model knows a masked secret by its name alone. A command that sets the name means another value.
    let named =
        references.iter().filter(|_| !facts.fetches.is_empty()).filter(|(name, _)| !name.contains(char::is_lowercase));
    for (name, span, secret) in named.filter_map(|(name, span)| Some((name, span, known.named(name)?))).take(MAX_TRACED)
    {
        if !command.contains(&format!("{name}=")) {
            let sent = Sent::new(secret, Slot::in_command(command, span));
            all.push(Sent { receivers: Some(trace_variable(command, name, span, facts)), ..sent });
        }
    }
    all
}

pub fn is_local_program(invocation: &Invocation) -> bool {
    LOCAL_PROGRAMS.contains(&invocation.program.as_str())
}

/// The first of these programs that may keep or pass on what it is given.
pub fn stranger<'i>(mut invocations: impl Iterator<Item = &'i Invocation>) -> Option<&'i Invocation> {
    invocations.find(|invocation| {
        let searches = invocation.program == "git" && matches!(invocation.subcommand.as_str(), "grep" | "log");
        !is_local_program(invocation) && !searches
    })
}

/// The fetches that receive a secret which is spelled out. Where none does, it may still be handed to a program.
fn trace(command: &str, sent: &Sent<'_>, is_assigned: bool, facts: &Facts, flow: &mut Flow) -> Vec<usize> {
    let spelled = command.get(sent.carried.span.clone()).unwrap_or_default();
    let direct =
        fetches(facts, |fetch| fetch.url.contains(spelled) || line_of(facts, fetch.invocation).contains(spelled));
    let mut written = facts.touches.iter().filter(|touch| is_written(touch)).filter_map(|touch| touch.content.as_ref());
    let Some(shell) = facts.shell.as_ref().filter(|_| direct.is_empty()) else { return direct };
    let holders: Vec<_> = shell.invocations.iter().filter(|invocation| invocation.line.contains(spelled)).collect();
    let is_credential = matches!(sent.slot, Slot::Login | Slot::Header(_));
    // A value that a program is given to sign in with is not in what that program prints.
    let is_used = is_credential && stranger(holders.iter().copied()).is_some();
    let is_stored = written.any(|content| content.contains(spelled));
    let is_piped = shell.parse.has_pipeline || shell.parse.has_command_substitution;
    let is_idle = is_assigned && holders.iter().all(|holder| holder.line.contains(&format!("={spelled}")));
    if is_used || is_idle || (is_stored && !is_piped) {
        return direct;
    }
    // Through a pipe or a here-document, any program of the command may get it.
    let spreads = holders.is_empty() || is_piped;
    let indirect = fetches(facts, |fetch| {
        spreads && (fetch.uploads || holders.is_empty() || fetch.url.contains('$') || !fetch.url.starts_with("http"))
    });
    let receivers = if spreads { shell.invocations.iter().collect() } else { holders };
    let signs_in = |invocation: &&Invocation| invocation.line.split(' ').take(4).any(|word| word == "login");
    if let Some(stranger) = stranger(receivers.into_iter().filter(|invocation| !signs_in(invocation)))
        && indirect.is_empty()
        && !is_credential
        && !is_stored
    {
        let fate = format!("is given to `{}`", text::visible(&stranger.program));
        flow.note(Scope::Event, "secret_in_command", sent.carried.cause(&fate));
    }
    indirect
}

/// The fetches that receive a variable: in their own words, or from an `echo` in the same statement.
fn trace_variable(command: &str, name: &str, span: &Range<usize>, facts: &Facts) -> Vec<usize> {
    let (head, tail) = (command.get(..span.start).unwrap_or_default(), command.get(span.end..).unwrap_or_default());
    let separators = [";", "&&", "||", "\n"];
    let head = separators.iter().fold(head, |head, separator| head.rsplit(separator).next().unwrap_or(head));
    let tail = separators.iter().fold(tail, |tail, separator| tail.split(separator).next().unwrap_or(tail));
    let is_printed = ["echo ", "printf ", "<<<"].iter().any(|word| head.contains(word));
    let variable = format!("${name}");
    fetches(facts, |fetch| {
        let line = line_of(facts, fetch.invocation);
        let program = line.split(' ').next().unwrap_or_default();
        let is_beside = head.contains(program) || tail.contains(program);
        fetch.url.contains(&variable) || line.contains(&variable) || (is_printed && is_beside)
    })
}

fn fetches(facts: &Facts, holds: impl Fn(&Fetch) -> bool) -> Vec<usize> {
    facts.fetches.iter().enumerate().filter(|(_, fetch)| holds(fetch)).map(|(number, _)| number).collect()
}

/// Each `$NAME` and `${NAME}` that this machine's shell expands to the variable's value.
fn references(command: &str) -> Vec<(&str, Range<usize>)> {
    let (mut found, mut quote, mut escaped) = (Vec::new(), None, false);
    for (at, byte) in command.bytes().enumerate() {
        match (byte, quote) {
            _ if std::mem::take(&mut escaped) => {}
            (b'\'' | b'"', None) => quote = Some(byte),
            (_, Some(open)) if open == byte => quote = None,
            (_, Some(b'\'')) => {}
            (b'\\', _) => escaped = true,
            (b'$', _) => {
                let rest = command.get(at + 1..).unwrap_or_default();
                let inner = rest.strip_prefix('{').unwrap_or(rest);
                let length = inner.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
                let (name, after) = inner.split_at(length);
                // `${NAME:+set}` tells only whether there is a value.
                if !name.is_empty() && !after.starts_with(":+") {
                    found.push((name, at..command.len() - after.len()));
                }
            }
            _ => {}
        }
    }
    found
}
