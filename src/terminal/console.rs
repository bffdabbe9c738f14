//! How the rest of Sondera reaches the user while a program has the terminal.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::tty::Tty;
use crate::text;

/// The most notices that wait for the screen. Later ones are counted.
const PENDING_NOTICES: usize = 50;

/// A longer timeout than this is as good as none, and could overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Something for the user to decide. All text is shown as text, whatever it holds.
#[derive(Clone, Debug)]
pub struct Question {
    pub title: String,
    /// Labels and their values, which may be long and span lines.
    pub lines: Vec<(String, String)>,
    /// Esc and Ctrl-C choose the one whose key is `n`.
    pub choices: Vec<Choice>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub key: char,
    pub text: String,
}

/// A handle on the run's terminal, for any thread.
#[derive(Clone, Default)]
pub struct Console(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    /// Wakes the event loop.
    doorbell: Option<UnixStream>,
    can_ask: bool,
    questions: VecDeque<(Request, mpsc::Sender<Option<char>>)>,
    announced: bool,
    /// Whether stderr is a screen that the program is using.
    defers_notices: bool,
    notices: Vec<String>,
    notices_left_out: usize,
    end_requested: bool,
    on_cancel: Option<Arc<dyn Fn() + Send + Sync>>,
}

/// A question that is waiting for its answer.
#[derive(Clone)]
pub(super) struct Request {
    pub question: Arc<Question>,
    pub deadline: Instant,
}

impl Request {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.question, &other.question)
    }
}

impl Console {
    pub fn new() -> Self {
        Self::default()
    }

    /// Blocks until the user picks a choice, and returns its key. Time spent behind other questions counts.
    pub fn ask(&self, question: &Question, timeout: Duration) -> Option<char> {
        let timeout = timeout.min(LONGEST_TIMEOUT);
        let request = Request { question: Arc::new(question.clone()), deadline: Instant::now() + timeout };
        let (sender, receiver) = mpsc::channel();
        self.change(|shared| shared.questions.extend(shared.can_ask.then(|| (request.clone(), sender))));
        receiver.recv_timeout(timeout).unwrap_or_else(|_| {
            self.answer(&request, None);
            None
        })
    }

    /// Writes `sondera: ` and the message to stderr, as soon as that cannot disturb the program's screen.
    pub fn notice(&self, message: &str) {
        let lines: Vec<_> = message.lines().map(text::visible).collect();
        let notice = format!("sondera: {}\n", lines.join("\n  "));
        let mut deferred = false;
        self.change(|shared| {
            deferred = shared.defers_notices;
            match shared.notices.len() {
                _ if !deferred || shared.notices.contains(&notice) => {}
                PENDING_NOTICES.. => shared.notices_left_out += 1,
                _ => shared.notices.push(notice.clone()),
            }
        });
        if !deferred {
            let _ = io::stderr().write_all(notice.as_bytes());
        }
    }

    /// Ends the program: a hangup and a request to terminate, then a kill if it lingers.
    pub fn end_child(&self) {
        self.change(|shared| shared.end_requested = true);
    }

    /// Sets what to do when a signal asks Sondera to end. It runs on the event loop, so it must not block.
    pub fn on_cancel(&self, action: impl Fn() + Send + Sync + 'static) {
        self.0.lock().on_cancel = Some(Arc::new(action));
    }

    pub(super) fn cancel(&self) {
        let action = self.0.lock().on_cancel.clone();
        action.inspect(|action| action());
    }

    /// Connects to an event loop, which is to wake when the returned socket is readable.
    pub(super) fn attach(&self, tty: Option<&Tty>) -> io::Result<UnixStream> {
        let (doorbell, bell) = UnixStream::pair()?;
        doorbell.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        let mut shared = self.0.lock();
        shared.doorbell = Some(doorbell);
        shared.can_ask = tty.is_some();
        shared.defers_notices = tty.is_some_and(|tty| matches!(tty.streams, [_, _, true]));
        Ok(bell)
    }

    /// The program is gone and the terminal restored, so what was deferred can be said.
    pub(super) fn detach(&self) {
        self.refuse_questions();
        self.change(|shared| (shared.doorbell, shared.defers_notices) = (None, false));
        let _ = io::stderr().write_all(self.take_notices().as_bytes());
    }

    pub(super) fn refuse_questions(&self) {
        let mut shared = self.0.lock();
        shared.can_ask = false;
        shared.questions.clear();
    }

    /// The question to put, and how many wait behind it.
    pub(super) fn first_question(&self) -> Option<(Request, usize)> {
        let shared = self.0.lock();
        shared.questions.front().map(|(request, _)| (request.clone(), shared.questions.len() - 1))
    }

    pub(super) fn answer(&self, request: &Request, key: Option<char>) {
        self.change(|shared| {
            let position = shared.questions.iter().position(|(waiting, _)| waiting.is(request));
            if let Some((_, sender)) = position.and_then(|position| shared.questions.remove(position)) {
                let _ = sender.send(key);
            }
            shared.announced &= !shared.questions.is_empty();
        });
    }

    /// Says, once, that questions are waiting for a job in the background.
    pub(super) fn announce_questions(&self) {
        let mut shared = self.0.lock();
        if !shared.questions.is_empty() && !mem::replace(&mut shared.announced, true) {
            drop(shared);
            self.notice("a question is waiting; bring this job to the foreground to answer it");
        }
    }

    pub(super) fn has_notices(&self) -> bool {
        !self.0.lock().notices.is_empty()
    }

    pub(super) fn take_notices(&self) -> String {
        let mut shared = self.0.lock();
        let notices = mem::take(&mut shared.notices).concat();
        match mem::take(&mut shared.notices_left_out) {
            0 => notices,
            count => format!("{notices}sondera: and {count} more\n"),
        }
    }

    pub(super) fn take_end_request(&self) -> bool {
        mem::take(&mut self.0.lock().end_requested)
    }

    fn change(&self, change: impl FnOnce(&mut Shared)) {
        let mut shared = self.0.lock();
        change(&mut shared);
        if let Some(doorbell) = &mut shared.doorbell {
            // A full socket is already ringing.
            let _ = doorbell.write(&[0]);
        }
    }
}
