//! Removing old runs. They go whole, so every chain that stays can still be verified.

use std::time::Duration;
use std::{fs, thread};

use super::error::{At, Error, Fault};
use super::{Journal, Time};

/// Records deleted by one transaction. Runs in progress wait for the same lock.
const BATCH: i64 = 256;
/// SQLite's lock has no queue, so a waiting writer only gets it during a pause.
const PAUSE: Duration = Duration::from_millis(5);

/// What the journal may keep. Runs in progress and the newest run always stay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// Runs that were last active before this are removed.
    pub before: Option<Time>,
    /// The oldest runs are removed until the rest fit.
    pub max_bytes: Option<u64>,
    /// Records beyond this position still have to be exported, so age alone does not remove them.
    pub exported: Option<i64>,
}

impl Journal {
    pub fn prune(&self, retention: Retention) -> Result<(), Error> {
        // What an earlier process was deleting when it ended.
        for run in self.texts("SELECT id FROM runs WHERE removed AND id IN (SELECT DISTINCT run FROM records)", ())? {
            self.remove(&run).at(&self.path)?;
        }
        let query = "SELECT id FROM runs WHERE NOT removed AND number < (SELECT max(number) FROM runs) ORDER BY number";
        for run in self.texts(query, ())? {
            if self.is_live(&run) {
                continue;
            }
            let Some(last) = self.last_record(&run)? else { continue };
            let expired = last.record.is_some_and(|record| retention.before.is_some_and(|limit| record.time() < limit))
                && retention.exported.is_none_or(|exported| last.position <= exported);
            if expired || retention.max_bytes.is_some_and(|limit| self.size().is_ok_and(|size| size > limit)) {
                self.remove(&run).at(&self.path)?;
            }
        }
        Ok(())
    }

    /// The bytes in use.
    pub fn size(&self) -> Result<u64, Error> {
        let query = "SELECT (page_count - freelist_count) * page_size
                     FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let mut statement = self.connection.prepare_cached(query).at(&self.path)?;
        statement.query_row((), |row| row.get(0)).map(i64::unsigned_abs).at(&self.path)
    }

    /// The run's row stays, with its head hash, to tell retention from tampering.
    fn remove(&self, run: &str) -> Result<(), Fault> {
        self.connection.execute("UPDATE runs SET removed = 1 WHERE id = ?", [run])?;
        let _ = fs::remove_file(self.live_file(run));
        let delete = "DELETE FROM records WHERE position IN (SELECT position FROM records WHERE run = ? LIMIT ?)";
        while self.connection.execute(delete, (run, BATCH))? > 0 {
            // The pragma frees one page for each row that is read from it.
            self.connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            thread::sleep(PAUSE);
        }
        Ok(())
    }
}
