//! The optional classifier: a model that answers closed questions about an event.
//!
//! It is the one part of a decision that fails open, so every failure here is a value and never an error.

mod content;
mod question;
mod templates;
mod wire;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use lru::LruCache;
use miette::{IntoDiagnostic, miette};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

pub use self::content::{describe, describe_call};
pub use self::question::{Question, RuleText, Topic};
pub use self::templates::Templates;
use self::wire::{Endpoint, Failure};
use crate::config::Config;
use crate::net::Upstream;

const CACHED_ANSWERS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(4095);
/// How long a request lives on after its budget. Ollama stops loading a model when its client hangs up.
const GRACE: Duration = Duration::from_secs(60);
/// How long a server that was unreachable or too slow is left alone. Each further failure doubles it.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(240);

/// The choices that the model picked, or why there are none.
pub type Answer = Result<BTreeSet<String>, String>;

pub struct Classifier {
    data: Option<Arc<Endpoint>>,
    policy: Option<Arc<Endpoint>>,
    budget: Duration,
    upstream: Upstream,
    /// Its own, since decisions are made on plain threads. It is `None` only while dropped.
    runtime: Option<Runtime>,
    cache: Arc<Mutex<LruCache<[u8; 32], BTreeSet<String>>>>,
    pauses: Mutex<Pauses>,
}

impl Classifier {
    /// None when `[guardrails]` is off. `environment` holds the key, and the proxy and CA variables.
    pub fn new(config: &Config, environment: &BTreeMap<String, String>) -> miette::Result<Option<Self>> {
        let settings = &config.settings.guardrails;
        if !settings.enabled {
            return Ok(None);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(Some(Self {
            data: Endpoint::new(settings, &settings.data, environment)?.map(Arc::new),
            policy: Endpoint::new(settings, &settings.policy, environment)?.map(Arc::new),
            budget: Duration::from_millis(settings.timeout_ms.into()),
            upstream: Upstream::new(config, environment).map_err(|error| miette!("{error:#}"))?,
            runtime: Some(runtime.into_diagnostic()?),
            cache: Arc::new(Mutex::new(LruCache::new(CACHED_ANSWERS))),
            pauses: Mutex::default(),
        }))
    }

    pub fn answers(&self, topic: Topic) -> bool {
        self.endpoint(topic).is_some()
    }

    /// The answer to a question that was asked before.
    pub fn recall(&self, question: &Question, content: &str) -> Option<BTreeSet<String>> {
        self.cache.lock().get(&cache_key(question, content)).cloned()
    }

    /// Asks each question of its content, all at once, and returns their answers in order within the budget.
    pub fn ask(&self, asked: &[(&Question, &str)]) -> Vec<Answer> {
        let deadline = Instant::now() + self.budget;
        let (sender, receiver) = mpsc::channel();
        let start = |(number, &(question, content))| self.start(number, question, content, sender.clone());
        let mut answers: Vec<Option<Answer>> = asked.iter().enumerate().map(start).collect();
        drop(sender);
        let sent: Vec<bool> = answers.iter().map(Option::is_none).collect();
        let mut replies = HashMap::new();
        while let Ok((number, reply)) = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            replies.insert(number, reply);
        }

        let mut outages = HashMap::<&str, Option<String>>::new();
        for (number, ((answer, (question, _)), sent)) in answers.iter_mut().zip(asked).zip(sent).enumerate() {
            let Some(endpoint) = self.endpoint(question.topic).filter(|_| sent) else { continue };
            let late = || Failure::Down(format!("it gave no answer within {} ms", self.budget.as_millis()));
            let outage = outages.entry(endpoint.url()).or_default();
            *answer = Some(replies.remove(&number).unwrap_or_else(|| Err(late())).map_err(|failure| match failure {
                Failure::Down(cause) => outage.insert(cause).clone(),
                Failure::Refused(cause) => cause,
            }));
        }
        let mut pauses = self.pauses.lock();
        outages.into_iter().for_each(|(url, outage)| pauses.report(url, outage, Instant::now()));
        answers.into_iter().flatten().collect()
    }

    /// Returns the answer if it needs no request. Otherwise it will come through `sender`.
    fn start(
        &self,
        number: usize,
        question: &Question,
        content: &str,
        sender: mpsc::Sender<(usize, Result<BTreeSet<String>, Failure>)>,
    ) -> Option<Answer> {
        if let Some(known) = self.recall(question, content) {
            return Some(Ok(known));
        }
        let Some((endpoint, runtime)) = self.endpoint(question.topic).cloned().zip(self.runtime.as_ref()) else {
            return Some(Err("it is switched off".to_owned()));
        };
        if let Some(cause) = self.pauses.lock().cause(endpoint.url(), Instant::now()) {
            return Some(Err(format!("not asked, since a moment ago {cause}")));
        }
        let (key, question, content) = (cache_key(question, content), question.clone(), content.to_owned());
        let (upstream, cache, lifetime) = (self.upstream.clone(), Arc::clone(&self.cache), self.budget + GRACE);
        runtime.spawn(async move {
            let reply = tokio::time::timeout(lifetime, endpoint.ask(&upstream, &question, &content)).await.ok()?;
            if let Ok(answer) = &reply {
                cache.lock().put(key, answer.clone());
            }
            sender.send((number, reply)).ok()
        });
        None
    }

    fn endpoint(&self, topic: Topic) -> Option<&Arc<Endpoint>> {
        if topic == Topic::Label { self.data.as_ref() } else { self.policy.as_ref() }
    }
}

impl Drop for Classifier {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup, and panics on another runtime's thread.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn cache_key(question: &Question, content: &str) -> [u8; 32] {
    Sha256::new().chain_update(Sha256::digest(&question.instructions)).chain_update(content).finalize().into()
}

/// The servers that are being left alone, by URL, so that a dead one does not cost every event the budget.
#[derive(Default)]
struct Pauses(HashMap<String, Pause>);

struct Pause {
    until: Instant,
    length: Duration,
    cause: String,
}

impl Pauses {
    fn cause(&self, url: &str, now: Instant) -> Option<&str> {
        self.0.get(url).filter(|pause| now < pause.until).map(|pause| pause.cause.as_str())
    }

    fn report(&mut self, url: &str, outage: Option<String>, now: Instant) {
        let length = match (&outage, self.0.get(url)) {
            // Events that were decided side by side met the same outage.
            (_, Some(pause)) if now < pause.until => return,
            (Some(_), Some(pause)) => LONGEST_PAUSE.min(pause.length * 2),
            _ => FIRST_PAUSE,
        };
        match outage {
            Some(cause) => self.0.insert(url.to_owned(), Pause { until: now + length, length, cause }),
            None => self.0.remove(url),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_doubles_while_the_server_stays_down_and_is_forgotten_when_it_answers() {
        let (mut pauses, mut now) = (Pauses::default(), Instant::now());
        let down = || Some("down".to_owned());
        for (outage, seconds) in
            [15, 30, 60, 120, 240, 240].map(|s| (down(), s)).into_iter().chain([(None, 0), (down(), 15)])
        {
            pauses.report("a", outage.clone(), now);
            pauses.report("a", outage.clone(), now);
            assert_eq!(pauses.cause("b", now), None);
            now += Duration::from_secs(seconds);
            assert_eq!(pauses.cause("a", now - Duration::from_millis(1)), outage.as_deref());
            assert_eq!(pauses.cause("a", now), None);
        }
    }
}
