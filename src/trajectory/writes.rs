//! What a call puts into files: secrets, masks, and the labels of the files that it copies.

use std::collections::BTreeMap;
use std::path::Path;

use super::files::{is_written, read_small};
use super::intake::find_kept;
use super::known::{Carried, MASK};
use super::{Cause, Flow, Scope, Trajectory};
use crate::event::{Action, Event};
use crate::inspect::facts::{Facts, Touch};
use crate::inspect::secrets::Scrutiny;
use crate::label::Label;

impl Trajectory {
    pub(super) fn assess_writes(&self, event: &Event, facts: &Facts, flow: &mut Flow) {
        for (number, touch) in facts.touches.iter().enumerate().filter(|(_, touch)| is_written(touch)) {
            let scope = Scope::Touch(number);
            let label = flow.touch_labels.get(number).copied().unwrap_or_default();
            let is_exposed = label < Label::Confidential && touch.forms.iter().any(|form| form.in_workspace.is_some());

            let (mut next, cause) =
                self.files.of_sources(&touch.sources, &flow.given(facts), line_of(facts, touch.invocation));
            if is_exposed && next >= Label::Confidential {
                flow.note(scope, "labelled_copy", cause);
            }
            let content = match &event.action {
                Action::FileWrite { content, .. } | Action::FileEdit { content, .. } => content,
                _ => touch.content.as_deref().unwrap_or_else(|| line_of(facts, touch.invocation)),
            };
            for carried in self.written(touch, content, flow) {
                flow.carry(&carried);
                next = next.max(carried.label());
                if is_exposed {
                    flow.note(scope, "secret_in_unlabelled_file", carried.cause("is in the new text"));
                }
            }
            if let Some(name) = self.overwritten_by_mask(touch, content, label) {
                flow.note(
                    scope,
                    "mask_over_secret",
                    Some(Cause::now(format!("the new text holds the mask of `{name}`"))),
                );
            }
            flow.next_labels.get_mut(number).into_iter().for_each(|kept| *kept = next.max(*kept));
        }
    }

    /// The secrets in a file's new text. One that is put where secrets are kept is known from then on.
    fn written(&self, touch: &Touch, content: &str, flow: &mut Flow) -> Vec<Carried> {
        let scrutiny = self.files.scrutiny_of(touch);
        let known = self.known();
        if scrutiny != Scrutiny::Keeping {
            return known.scan(content, scrutiny);
        }
        let found = find_kept(content);
        let carried = known.carried(content, &found);
        flow.found.extend(found.into_iter().filter(|secret| known.is_new(secret)));
        carried
    }

    /// The name in a mask that would replace a real value. A note that merely quotes a mask destroys nothing.
    fn overwritten_by_mask<'t>(&self, touch: &Touch, content: &'t str, label: Label) -> Option<&'t str> {
        let is_name = |name: &&str| name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_graphic());
        let name = content.split(MASK).skip(1).find_map(|rest| Some(rest.split_once(']')?.0).filter(is_name))?;
        let holds_secret = || {
            let mut texts = touch.forms.iter().filter_map(|form| read_small(Path::new(&form.path)));
            texts.any(|text| !self.known().scan(&text, Scrutiny::SelfEvident).is_empty())
        };
        (label >= Label::Confidential || holds_secret()).then_some(name)
    }
}

impl Flow {
    /// The labels that this event has given to files so far.
    pub(super) fn given<'f>(&self, facts: &'f Facts) -> BTreeMap<&'f str, Label> {
        let labels = self.touch_labels.iter().zip(&self.next_labels);
        let raised = facts.touches.iter().zip(labels).filter(|(_, (old, new))| new > old);
        raised.flat_map(|(touch, (_, &new))| touch.forms.iter().map(move |form| (form.path.as_str(), new))).collect()
    }
}

/// The words of one program of a command.
pub fn line_of(facts: &Facts, invocation: Option<usize>) -> &str {
    let invocation = facts.shell.as_ref().zip(invocation).and_then(|(shell, number)| shell.invocations.get(number));
    invocation.map_or("", |invocation| &invocation.line)
}
