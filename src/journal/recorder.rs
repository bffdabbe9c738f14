//! Writing one run's chain.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use nix::unistd::{User, gethostname, getuid};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::TransactionBehavior;

use super::error::{At, Error, Fault};
use super::format::{self, Counts, End, Ending, Entry, Record, RunInfo, Start};
use super::scrub::{self, Mask};
use super::{Journal, LIVE_DIRECTORY, LOCK_TIMEOUT, Time};
use crate::event::Event;
use crate::verdict::Verdict;

/// Records between two checkpoints. Each adds about five pages to the write-ahead log.
const CHECKPOINT_INTERVAL: i64 = 128;
/// SQLite reuses the log only when a checkpoint has caught up, which steady writing never lets it do by itself.
const LONGEST_LOG: i64 = 4096;
const CHECKPOINT_PATIENCE: Duration = Duration::from_millis(50);
/// The most entries that wait in memory for a journal that is full or locked.
const MAX_HELD: usize = 10_000;

/// Appends to one run. What it has accepted survives a kill of the process.
pub struct Recorder {
    id: String,
    path: PathBuf,
    body_bytes: usize,
    chain: Mutex<Chain>,
    /// Entries that could not be written yet.
    held: Mutex<VecDeque<Entry>>,
    checkpoints: SyncSender<()>,
}

struct Chain {
    journal: Journal,
    length: i64,
    head: String,
    counts: Counts,
    /// Locked until the run ends, or its process does.
    live: Option<File>,
}

impl Journal {
    /// Starts a run, whose events will keep at most `body_bytes` of each body.
    pub fn begin(self, info: RunInfo, body_bytes: usize, mask: &Mask) -> Result<Recorder, Error> {
        let path = self.path.clone();
        let mut random = [0; 8];
        getrandom::fill(&mut random).map_err(|error| Fault::Unusable(error.to_string())).at(&path)?;
        let id = hex::encode(random);

        let live = self.mark_live(&id).at(&path)?;
        let checkpoints = self.checkpoint_in_background()?;
        let mut chain =
            Chain { journal: self, length: 0, head: id.clone(), counts: Counts::default(), live: Some(live) };

        let uid = getuid();
        let start = Start {
            time: Time::now(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            user: User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name),
            host: gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            info: scrub::run_info(info, body_bytes, mask),
        };
        chain.append(&id, &Record::Start(start)).at(&path)?;
        Ok(Recorder { id, path, body_bytes, chain: Mutex::new(chain), held: Mutex::default(), checkpoints })
    }

    fn mark_live(&self, run: &str) -> io::Result<File> {
        // Keeps the sweep away from a file that exists and is not yet locked.
        let directory = File::open(self.directory.join(LIVE_DIRECTORY))?;
        directory.lock_shared()?;
        let live = OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.live_file(run))?;
        live.lock()?;
        Ok(live)
    }

    /// Moves the write-ahead log into the file, and empties it if it is `longest` pages or more and nobody is using it.
    fn checkpoint(&self, longest: i64) -> rusqlite::Result<()> {
        let pages: i64 = self.connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", (), |row| row.get(1))?;
        if pages >= longest {
            // Writers wait for this one, so it has little left to copy and does not wait long for others.
            self.connection.busy_timeout(CHECKPOINT_PATIENCE)?;
            self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(()))?;
        }
        Ok(())
    }

    /// Moves checkpoints, which sync the disk, from the write that happens to cause one to a thread.
    fn checkpoint_in_background(&self) -> Result<SyncSender<()>, Error> {
        self.connection.execute_batch("PRAGMA wal_autocheckpoint = 0").at(&self.path)?;
        let (sender, requests) = mpsc::sync_channel(1);
        let directory = self.directory.clone();
        let checkpoint = move || {
            for () in requests {
                // After a failure the records are still in the log, where the next checkpoint finds them.
                if let Ok(journal) = Self::open(&directory) {
                    let _ = journal.checkpoint(LONGEST_LOG);
                }
            }
        };
        thread::Builder::new().name("checkpoint".to_owned()).spawn(checkpoint).at(&self.path)?;
        Ok(sender)
    }
}

impl Recorder {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Stores an event and its verdict, with secrets masked and bodies capped.
    pub fn record(&self, event: &Event, verdict: &Verdict, mask: &Mask) -> Result<(), Error> {
        let entry = scrub::scrubbed(event, verdict, self.body_bytes, mask).at(&self.path)?;
        let mut chain = self.caught_up()?;
        self.append(&mut chain, Entry { time: Time::now(), ..entry })
    }

    /// The same, for a verdict that stands even if it cannot be stored now. It is then stored with the next record.
    pub fn record_or_hold(&self, event: &Event, verdict: &Verdict, mask: &Mask) -> Result<(), Error> {
        let entry = scrub::scrubbed(event, verdict, self.body_bytes, mask).at(&self.path)?;
        let mut held = self.held.lock();
        if held.len() < MAX_HELD {
            held.push_back(Entry { time: Time::now(), ..entry });
        }
        drop(held);
        self.caught_up().map(drop)
    }

    /// Ends the run and returns its head hash, which stands for all of it.
    pub fn finish(&self, ending: Ending) -> Result<String, Error> {
        let mut chain = self.caught_up()?;
        let end = End { time: Time::now(), ending, counts: chain.counts };
        chain.append(&self.id, &Record::End(end)).at(&self.path)?;
        chain.live = None;
        let _ = fs::remove_file(chain.journal.live_file(&self.id));
        // Syncs the disk, and leaves the whole run in the one file for whoever copies it.
        let _ = chain.journal.checkpoint(0);
        Ok(chain.head.clone())
    }

    /// Keeps a small fact for later runs. It is stored as given, so it must hold no secret.
    pub fn remember(&self, kind: &str, key: &str, value: &str) -> Result<(), Error> {
        self.chain()?.journal.remember(kind, key, value)
    }

    pub fn recall(&self, kind: &str, key: &str) -> Result<Option<String>, Error> {
        self.chain()?.journal.recall(kind, key)
    }

    fn append(&self, chain: &mut Chain, entry: Entry) -> Result<(), Error> {
        let mut counts = chain.counts;
        counts.add(&entry.verdict);
        chain.append(&self.id, &Record::Event(Box::new(entry))).at(&self.path)?;
        chain.counts = counts;
        if chain.length % CHECKPOINT_INTERVAL == 0 {
            let _ = self.checkpoints.try_send(());
        }
        Ok(())
    }

    /// The chain, with all that was held written to it.
    fn caught_up(&self) -> Result<MutexGuard<'_, Chain>, Error> {
        let mut chain = self.chain()?;
        let first = || self.held.lock().front().cloned();
        while let Some(entry) = first() {
            self.append(&mut chain, entry)?;
            self.held.lock().pop_front();
        }
        Ok(chain)
    }

    /// With a timeout, so that callers who queue behind a locked journal do not add up their waits.
    fn chain(&self) -> Result<MutexGuard<'_, Chain>, Error> {
        self.chain.try_lock_for(LOCK_TIMEOUT).ok_or(Fault::Locked).at(&self.path)
    }
}

impl Chain {
    fn append(&mut self, run: &str, record: &Record) -> Result<(), Fault> {
        if self.live.is_none() {
            return Err(Fault::Ended);
        }
        let body = serde_json::to_string(record)?;
        let hash = format::link(&self.head, body.as_bytes());
        let transaction = self.journal.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let statement = match self.length {
            0 => "INSERT INTO runs (length, head, id) VALUES (?, ?, ?)",
            _ => "UPDATE runs SET length = ?, head = ? WHERE id = ?",
        };
        transaction.prepare_cached(statement)?.execute((self.length + 1, &hash, run))?;
        let statement = "INSERT INTO records (run, seq, hash, body) VALUES (?, ?, ?, ?)";
        transaction.prepare_cached(statement)?.execute((run, self.length, &hash, &body))?;
        transaction.commit()?;
        self.length += 1;
        self.head = hash;
        Ok(())
    }
}
