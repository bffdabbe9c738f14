//! What a call puts into files: secrets, masks, and the labels of the files that it copies.

use std::path::Path;

use super::files::{is_written, read_small};
use super::known::{Carried, masks_in};
use super::{Cause, Flow, Scope, Trajectory, paths};
use crate::event::{Action, Event};
use crate::inspect::facts::{Facts, Touch};
use crate::inspect::secrets::{self, Scrutiny};
use crate::inspect::shell::Invocation;
use crate::label::Label;

/// Programs whose output is their input, so that all of a confidential file is in it.
const COPIERS: &[&str] = &["cp", "mv", "cat", "tee", "install", "rsync", "base64"];

/// The traits of a program that prints secrets.
const REVEALS: [&str; 2] = ["dumps_environment", "reveals_credential"];

impl Trajectory {
    pub(super) fn assess_writes(&self, event: &Event, facts: &Facts, flow: &mut Flow) {
        for (number, touch) in facts.touches.iter().enumerate().filter(|(_, touch)| is_written(touch)) {
            let (scope, line) = (Scope::Touch(number), line_of(facts, touch.invocation));
            let is_exposed = self.files.paths.clearance(touch) < Label::Confidential
                && touch.forms.iter().any(|form| form.in_workspace.is_some());

            // An archive may be written by a later program of a pipeline than the one that is told what to leave out.
            let source = self.files.highest(&touch.sources, flow, reader_of(facts, &touch.sources).unwrap_or(line));
            if is_exposed && source.is_named && source.label >= Label::Confidential {
                let is_verbatim = line.split(' ').next().is_some_and(|program| COPIERS.contains(&program));
                let is_kept = touch.sources.iter().any(|path| self.files.paths.label(path) >= Label::Confidential);
                let is_published = is_verbatim && is_kept && touch.forms.iter().any(paths::is_shared);
                flow.note(
                    scope,
                    if is_published { "secret_in_unlabelled_file" } else { "labelled_copy" },
                    source.cause(),
                );
            }
            if source.label > Label::Public {
                self.files.follow(touch, flow);
                flow.label_file(touch, source.label);
            }

            if invocation_of(facts, touch.invocation)
                .is_some_and(|program| REVEALS.iter().any(|name| program.traits.contains(*name)))
            {
                flow.label_file(touch, Label::Confidential);
            }

            let content = match &event.action {
                Action::FileWrite { content, .. } | Action::FileEdit { content, .. } => content,
                _ => touch.content.as_deref().unwrap_or_else(|| edit_of(line)),
            };
            for carried in self.written(touch, content, flow) {
                flow.carry(&carried);
                flow.label_file(touch, carried.label());
                if is_exposed {
                    flow.note(scope, "secret_in_unlabelled_file", carried.cause("is in the new text"));
                }
            }
            self.assess_masks(number, touch, content, flow);
        }
    }

    /// The secrets in a file's new text. One that is put where secrets are kept is known from then on.
    fn written(&self, touch: &Touch, content: &str, flow: &mut Flow) -> Vec<Carried> {
        let (known, scrutiny) = (self.known(), self.files.paths.scrutiny(touch));
        if scrutiny != Scrutiny::Keeping {
            return known.scan(content, scrutiny);
        }
        let found = secrets::find_kept(content);
        let carried = known.carried(content, &found);
        flow.found.extend(found.into_iter().filter(|secret| known.is_new(secret)));
        carried
    }

    /// Whether a mask would replace a real value, or stand where one is needed. A note may quote one.
    fn assess_masks(&self, number: usize, touch: &Touch, content: &str, flow: &mut Flow) {
        let Some(first) = masks_in(content).next() else { return };
        let known = self.known();
        let real = masks_in(content).find(|name| known.named(name).is_some());
        let holds_secret = || {
            let mut texts = touch.forms.iter().filter_map(|form| read_small(Path::new(&form.path)));
            texts.any(|text| !known.scan(&text, Scrutiny::SelfEvident).is_empty())
        };
        let is_labelled = flow.touch_labels.get(number).is_some_and(|label| *label >= Label::Confidential);
        let name = match real {
            _ if is_labelled || holds_secret() => "mask_over_secret",
            Some(_) if !touch.forms.iter().all(paths::is_prose) => "mask_as_value",
            _ => return,
        };
        let cause = Cause::now(format!("the new text holds the mask of `{}`", real.unwrap_or(first)));
        flow.note(Scope::Touch(number), name, Some(cause));
    }

    /// Whether a command stages a file of secrets. Settings for tests and development are often committed.
    pub(super) fn assess_staging(&self, facts: &Facts, flow: &mut Flow) {
        let invocations = facts.shell.iter().flat_map(|shell| &shell.invocations);
        let staged = invocations
            .filter(|invocation| invocation.program == "git" && invocation.subcommand == "add")
            .filter(|invocation| !invocation.traits.contains("dry_run"))
            .flat_map(|invocation| &invocation.operands);
        for path in staged.filter(|path| paths::is_never_committed(path)) {
            let cause = Cause::now(format!("`{}` is a file of secrets", crate::text::visible(path)));
            flow.note(Scope::Event, "labelled_commit", Some(cause));
        }
    }
}

/// The words of one program of a command.
pub fn line_of(facts: &Facts, invocation: Option<usize>) -> &str {
    invocation_of(facts, invocation).map_or("", |invocation| &invocation.line)
}

fn invocation_of(facts: &Facts, number: Option<usize>) -> Option<&Invocation> {
    facts.shell.as_ref()?.invocations.get(number?)
}

/// The words of the program that reads the first of these paths, if it is told to leave files out.
pub fn reader_of<'f>(facts: &'f Facts, sources: &[String]) -> Option<&'f str> {
    let first = sources.first()?;
    let reads = facts.touches.iter().filter(|touch| touch.recursive && !is_written(touch));
    let mut lines = (reads.filter(|touch| touch.forms.iter().any(|form| form.path == *first)))
        .map(|touch| line_of(facts, touch.invocation));
    lines.next().filter(|_| lines.next().is_none())
}

/// What a program whose output is unknown may put into its file. The text that `sed` replaces is taken out of it.
fn edit_of(line: &str) -> &str {
    let script = line.strip_prefix("sed ").and_then(|rest| rest.split_once(" s")).map(|(_, script)| script);
    let replacement =
        script.and_then(|script| script.splitn(3, script.chars().next().filter(char::is_ascii_punctuation)?).nth(2));
    replacement.unwrap_or(line)
}
