//! One question on the screen, and the rule for what counts as its answer.
//!
//! A question can open while the user is typing to the agent. So a key answers only if it comes alone,
//! with a pause before it and another after it.

use std::time::{Duration, Instant};

use portable_pty::PtySize;

use super::console::Request;
use super::keyboard::Key;
use super::layout::{Layout, Status};

const PAUSE_BEFORE: Duration = Duration::from_millis(600);
const PAUSE_AFTER: Duration = Duration::from_millis(300);

pub struct Dialog {
    request: Request,
    layout: Layout,
    /// When the question appeared, or a key was last pressed that was no answer.
    disturbed: Instant,
    chosen: Option<(char, Instant)>,
    cancelled: bool,
    drawn: Option<Status>,
}

impl Dialog {
    pub fn new(request: Request, size: PtySize, now: Instant) -> Self {
        let layout = Layout::new(&request.question, size);
        Self { request, layout, disturbed: now, chosen: None, cancelled: false, drawn: None }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn resize(&mut self, size: PtySize) {
        self.layout = Layout::new(&self.request.question, size);
        self.drawn = None;
    }

    /// Takes the keys that arrived together.
    pub fn press(&mut self, keys: &[Key], now: Instant) {
        for &key in keys {
            match key {
                Key::Cancel => self.cancelled = true,
                // Many people follow a letter with Enter.
                Key::Enter if keys.len() == 1 && self.chosen.is_some() => {}
                Key::Character(key)
                    if keys.len() == 1 && self.chosen.is_none() && self.listens(now) && self.offers(key) =>
                {
                    self.chosen = Some((key, now));
                }
                Key::Lines(count) | Key::Pages(count) if self.chosen.is_none() && self.listens(now) => {
                    self.layout.scroll(count, matches!(key, Key::Pages(_)));
                    self.drawn = None;
                }
                _ => (self.disturbed, self.chosen) = (now, None),
            }
        }
    }

    /// Once the user has decided: the key of the choice, if cancelling is one.
    pub fn answer(&self, now: Instant) -> Option<Option<char>> {
        match self.chosen {
            _ if self.cancelled => Some(self.offers('n').then_some('n')),
            Some((key, since)) if now - since >= PAUSE_AFTER => Some(Some(key)),
            _ => None,
        }
    }

    /// What to send to the terminal, which is nothing if nothing has changed.
    pub fn draw(&mut self, others: usize, now: Instant) -> String {
        let status = Status {
            listening: self.listens(now),
            chosen: self.chosen.map(|(key, _)| key),
            seconds_left: (self.request.deadline - now).as_secs(),
            others,
        };
        match self.drawn.replace(status) {
            Some(drawn) if drawn == status => String::new(),
            _ => self.layout.draw(status),
        }
    }

    fn listens(&self, now: Instant) -> bool {
        self.layout.fits() && now - self.disturbed >= PAUSE_BEFORE
    }

    fn offers(&self, key: char) -> bool {
        self.request.question.choices.iter().any(|choice| choice.key == key)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::{Choice, Question};
    use super::*;

    /// The answer after some input, given as milliseconds since the question appeared and what came then.
    fn answer(input: &[(u64, &str)]) -> Option<char> {
        let start = Instant::now();
        let choices = ['y', 'n'].map(|key| Choice { key, text: String::new() }).to_vec();
        let question = Arc::new(Question { title: String::new(), lines: Vec::new(), choices });
        let mut dialog = Dialog::new(Request { question, deadline: start }, PtySize::default(), start);
        let key = |character| match character {
            '\r' => Key::Enter,
            '\x03' => Key::Cancel,
            ' ' => Key::Pages(1),
            _ => Key::Character(character),
        };
        for &(time, typed) in input {
            let now = start + Duration::from_millis(time);
            if let Some(answer) = dialog.answer(now) {
                return answer;
            }
            dialog.press(&typed.chars().map(key).collect::<Vec<_>>(), now);
        }
        dialog.answer(start + Duration::from_secs(60)).flatten()
    }

    #[test]
    fn a_key_by_itself_answers() {
        assert_eq!(answer(&[(700, "y")]), Some('y'));
        assert_eq!(answer(&[(700, "y"), (800, "\r")]), Some('y'));
        assert_eq!(answer(&[(100, "hello"), (900, "n")]), Some('n'));
        assert_eq!(answer(&[(0, "\x03")]), Some('n'));
    }

    #[test]
    fn typing_does_not_answer() {
        for input in [
            &[(100, "y")][..],
            &[(700, "\r")],
            &[(700, "y\r")],
            &[(700, "y"), (900, "e"), (1100, "s")],
            &[(700, "w"), (900, "h"), (1100, "y")],
            &[(100, "a"), (500, " "), (900, "y")],
            &[(700, "y"), (730, "y"), (760, "y")],
        ] {
            assert_eq!(answer(input), None, "{input:?}");
        }
    }
}
