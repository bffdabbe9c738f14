//! The files that `--report` asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::journal::Journal;
use crate::report::{Destination, Report};
use crate::terminal::Console;

/// Locked while they are written, and empty once they are final.
#[derive(Clone)]
pub struct Reports(Arc<Mutex<Vec<Destination>>>);

impl Reports {
    /// Fails unless every one can be written.
    pub fn prepare(paths: &[PathBuf]) -> miette::Result<Self> {
        let destinations = paths.iter().map(|path| Destination::prepare(path, None)).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Mutex::new(destinations))))
    }

    /// A cancelled job is killed if its agent lingers, so the run as it stands is written at the first signal.
    pub fn write_on_cancel(&self, console: &Console, data_dir: &Path, run: &str) {
        let (reports, data_dir, run) = (self.clone(), data_dir.to_owned(), run.to_owned());
        console.on_cancel(move || {
            let (reports, data_dir, run) = (reports.clone(), data_dir.clone(), run.clone());
            // A failure is reported when the end of the run meets it too.
            let _ = thread::Builder::new().spawn(move || reports.0.try_lock().map(|it| write(&it, &data_dir, &run)));
        });
    }

    /// Writes them for the last time.
    pub fn finish(&self, data_dir: &Path, run: &str) -> miette::Result<()> {
        let destinations = std::mem::take(&mut *self.0.lock());
        write(&destinations, data_dir, run)
    }
}

/// One that fails does not keep the others from being written.
fn write(destinations: &[Destination], data_dir: &Path, run: &str) -> miette::Result<()> {
    if destinations.is_empty() {
        return Ok(());
    }
    let journal = Journal::open(data_dir)?;
    let report = Report::of_run(&journal, journal.run(run)?);
    let written: Vec<_> = destinations.iter().map(|destination| destination.write(&report)).collect();
    written.into_iter().collect()
}
