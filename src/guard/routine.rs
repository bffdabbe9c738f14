//! A decision that cannot block, for the threads that move traffic. Leaving them costs as much as deciding.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Guard, ledger};
use crate::event::Event;
use crate::policy::Situation;
use crate::verdict::Verdict;

impl Guard {
    /// Decides an event if it is more of a host's traffic and no policy matches it, which needs neither
    /// the user nor the journal. Otherwise nothing has changed, and the event is for [`Self::decide`].
    pub fn decide_if_routine(&self, event: &Event) -> Option<Verdict> {
        if self.rulebook.advisor.is_some() {
            return None;
        }
        let place = self.ledger.lock().routine_place(event, &ledger::Key::of(event))?;
        let judge = || {
            let facts = self.rulebook.inspector.inspect(event).ok()?;
            let flow = self.trajectory.assess(event, &facts);
            let (step, provider) = (place.step(), self.provider);
            let situation = Situation { event, facts: &facts, flow: &flow, step, provider, classification: None };
            let mut verdict =
                self.rulebook.engine.decide(&situation).is_empty().then(|| self.verdict(Vec::new(), step))?;
            self.conclude(event, &facts, &flow, &place, &mut verdict).ok().map(|()| verdict)
        };
        catch_unwind(AssertUnwindSafe(judge)).ok()?
    }
}
