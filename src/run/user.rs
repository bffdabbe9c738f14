//! Puts the guard's questions to the person at the terminal.

use std::time::Duration;

use crate::guard::{Answer, Request, User};
use crate::terminal::{Choice, Console, Question};

pub struct AtTerminal(pub Console);

impl AtTerminal {
    fn choose<T: Copy>(
        &self,
        title: &str,
        lines: Vec<(String, String)>,
        offers: &[(char, &str, T)],
        timeout: Duration,
    ) -> Option<T> {
        let choices = offers.iter().map(|(key, text, _)| Choice { key: *key, text: (*text).to_owned() }).collect();
        let pressed = self.0.ask(&Question { title: title.to_owned(), lines, choices }, timeout)?;
        offers.iter().find(|(key, ..)| *key == pressed).map(|(.., answer)| *answer)
    }
}

impl User for AtTerminal {
    fn approve(&self, request: &Request<'_>, timeout: Duration) -> Option<Answer> {
        let mut lines = vec![(request.action.to_owned(), request.call.clone())];
        for finding in request.findings {
            lines.push(("Policy".to_owned(), format!("{}: {}", finding.policy, finding.description)));
            lines.extend(finding.cause.clone().map(|cause| ("Cause".to_owned(), cause)));
        }
        let covered = request.host.unwrap_or("this same call");
        let for_run = format!("allow {covered} for the rest of this run");
        let always = format!("always allow {covered} in this project");
        let mut offers = vec![('y', "allow once", Answer::Once), ('r', &for_run, Answer::ForRun)];
        offers.extend(request.may_remember.then_some(('a', always.as_str(), Answer::Always)));
        offers.push(('n', "deny", Answer::Deny));
        self.choose("this call needs your approval", lines, &offers, timeout)
    }

    fn confirm(&self, title: &str, lines: Vec<(String, String)>, timeout: Duration) -> bool {
        self.choose(title, lines, &[('y', "yes", true), ('n', "no", false)], timeout) == Some(true)
    }

    fn notice(&self, message: &str) {
        self.0.notice(message);
    }
}
