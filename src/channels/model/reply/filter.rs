//! Lets a reply through as it comes, but holds each call until it is complete and judged.

use std::collections::{HashMap, HashSet};
use std::mem;

use anyhow::{Context, ensure};

use super::frames::{Frame, Frames, Framing};
use crate::channels::model::MAX_BYTES;
use crate::channels::model::api::{Api, Call, Mention, Step};
use crate::channels::model::json::{Edit, Node};

/// The most calls that one reply may stream side by side.
const MAX_OPEN_CALLS: usize = 1024;

/// `P` says whether a call may go on to the agent.
pub struct Filter<P> {
    api: &'static dyn Api,
    permits: P,
    frames: Frames,
    is_over: bool,
    /// What the last held frame says, until it is acted on.
    steps: Vec<Step>,
    /// Every frame since the first open call began, to keep their order.
    held: Vec<(Frame, Vec<Edit>)>,
    held_bytes: usize,
    open: Vec<(String, OpenCall)>,
    closed_slots: HashSet<String>,
    /// The event that ends a reply may repeat its calls.
    judged: HashMap<Call, bool>,
}

#[derive(Default)]
struct OpenCall {
    call: Call,
    /// What to do, and to which held frame, if it is denied.
    disguises: Vec<(usize, Edit)>,
}

impl<P: FnMut(&Call) -> bool> Filter<P> {
    pub fn new(api: &'static dyn Api, permits: P) -> Self {
        let (frames, is_over, steps, held, held_bytes, open, closed_slots, judged) = Default::default();
        Self { api, permits, frames, is_over, steps, held, held_bytes, open, closed_slots, judged }
    }

    /// Takes more of the reply, or with `None` its end.
    pub fn push(&mut self, bytes: Option<&[u8]>) {
        self.frames.push(bytes.unwrap_or_default());
        self.is_over = bytes.is_none();
    }

    /// Adds to `passed` what the agent may have, and says whether to call again before pushing more. It pauses
    /// where a call begins, so that the text before it need not wait. After an error nothing more may be passed.
    pub fn advance(&mut self, passed: &mut Vec<u8>) -> anyhow::Result<bool> {
        loop {
            mem::take(&mut self.steps).into_iter().try_for_each(|step| self.take(step))?;
            self.release(passed)?;
            let Some(frame) = self.frames.next(self.is_over) else { break };
            self.steps = self.read(frame)?;
            if self.open.is_empty()
                && self.steps.iter().any(|step| matches!(step, Step::Part { .. } | Step::Whole { .. }))
            {
                return Ok(true);
            }
        }
        if self.is_over {
            self.close(None)?;
            self.release(passed)?;
        }
        let waiting = self.held_bytes + self.frames.unread_bytes();
        ensure!(waiting <= MAX_BYTES, "it is over the limit of {} MiB", MAX_BYTES >> 20);
        Ok(false)
    }

    /// Whether comments and error events can be put among what has passed.
    pub fn takes_events(&self) -> bool {
        self.frames.framing() == Some(Framing::ServerSentEvents)
    }

    fn read(&mut self, frame: Frame) -> anyhow::Result<Vec<Step>> {
        let steps = match frame.json()? {
            Some(json) => self.api.read_reply(Node::parse(&json).context("it is not whole JSON")?)?,
            // Chat Completions need not say that a call is complete before they end.
            None if frame.bytes.trim_ascii().ends_with(b"[DONE]") => vec![Step::End { slot: None }],
            None => Vec::new(),
        };
        self.held_bytes += frame.bytes.len() + size_of::<(Frame, Vec<Edit>)>();
        self.held.push((frame, Vec::new()));
        Ok(steps)
    }

    fn take(&mut self, step: Step) -> anyhow::Result<()> {
        let frame = self.held.len().saturating_sub(1);
        match step {
            Step::Part { slot, mention } => {
                // Some providers give every call the same slot.
                if self.open_call(&slot).is_some_and(|open| open.is_followed_by(&mention.call)) {
                    self.close(Some(&slot))?;
                }
                if self.open_call(&slot).is_none() {
                    ensure!(self.open.len() < MAX_OPEN_CALLS, "it has over {MAX_OPEN_CALLS} calls open at once");
                    self.open.push((slot.clone(), OpenCall::default()));
                }
                if let Some(open) = self.open_call(&slot) {
                    open.add(mention, frame);
                }
            }
            Step::Arguments { slot, text } => match self.open_call(&slot) {
                Some(open) => open.call.arguments.push_str(&text),
                None => ensure!(text.is_empty() || !self.closed_slots.contains(&slot), "a call goes on after its end"),
            },
            Step::Whole { slot, mention } => {
                let begun = self.open.extract_if(.., |(open, _)| Some(&*open) == slot.as_ref()).last();
                let mut whole = OpenCall { call: Call::default(), ..begun.unwrap_or_default().1 };
                whole.add(mention, frame);
                self.settle(whole)?;
            }
            Step::End { slot } => self.close(slot.as_deref())?,
        }
        Ok(())
    }

    fn open_call(&mut self, slot: &str) -> Option<&mut OpenCall> {
        self.open.iter_mut().rfind(|(open, _)| open == slot).map(|(_, call)| call)
    }

    fn close(&mut self, slot: Option<&str>) -> anyhow::Result<()> {
        let complete: Vec<_> = self.open.extract_if(.., |(open, _)| slot.is_none_or(|slot| slot == open)).collect();
        complete.into_iter().try_for_each(|(slot, call)| {
            self.closed_slots.insert(slot);
            self.settle(call)
        })
    }

    fn settle(&mut self, OpenCall { call, disguises }: OpenCall) -> anyhow::Result<()> {
        ensure!(!disguises.is_empty() && !call.name.is_empty(), "a call has no name");
        let is_permitted = match call.id.is_empty() {
            true => (self.permits)(&call),
            false => *self.judged.entry(call).or_insert_with_key(&mut self.permits),
        };
        for (frame, disguise) in disguises.into_iter().filter(|_| !is_permitted) {
            self.held.get_mut(frame).context("a call was let go too soon")?.1.push(disguise);
        }
        Ok(())
    }

    fn release(&mut self, passed: &mut Vec<u8>) -> anyhow::Result<()> {
        if !self.open.is_empty() {
            return Ok(());
        }
        self.held_bytes = 0;
        for (frame, edits) in mem::take(&mut self.held) {
            match edits.is_empty() {
                true => passed.extend_from_slice(&frame.bytes),
                false => passed.extend(frame.edited(edits)?),
            }
        }
        Ok(())
    }
}

impl OpenCall {
    fn is_followed_by(&self, next: &Call) -> bool {
        let is_named = |call: &Call| !call.id.is_empty() && !call.name.is_empty();
        is_named(&self.call) && is_named(next) && next.id != self.call.id
    }

    fn add(&mut self, Mention { call: part, disguise }: Mention, frame: usize) {
        let call = &mut self.call;
        if call.id.is_empty() {
            call.id = part.id;
        }
        // A name may come in pieces, or again with each piece of the arguments.
        if call.name != part.name {
            call.name.push_str(&part.name);
        }
        call.arguments.push_str(&part.arguments);
        call.is_freeform |= part.is_freeform;
        self.disguises.extend(disguise.map(|disguise| (frame, disguise)));
    }
}
