//! The private directory of a run, which holds its sockets, CA certificate and temporary config.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use tempfile::TempDir;

const PREFIX: &str = "sondera-run-";
const LOCK: &str = "lock";
/// A socket's whole path may have 104 bytes on macOS.
const MAX_PARENT_BYTES: usize = 64;

/// Removed on drop. One that a killed run left is removed by the next run.
pub struct RunDirectory {
    dir: TempDir,
    _lock: File,
}

impl RunDirectory {
    pub fn create() -> io::Result<Self> {
        let parent = std::path::absolute(env::temp_dir())?;
        let parent = if parent.as_os_str().len() <= MAX_PARENT_BYTES { parent } else { PathBuf::from("/tmp") };
        let dir =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(&parent)?;
        // The lock gets its name only once it is held, or another run could take this one for dead.
        let lock = tempfile::NamedTempFile::new_in(&dir)?;
        lock.as_file().lock()?;
        let lock = lock.persist(dir.path().join(LOCK))?;
        remove_abandoned(&parent, lock.metadata()?.uid());
        Ok(Self { dir, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn remove_abandoned(parent: &Path, owner: u32) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == owner);
        if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // What cannot be removed now is tried again by the next run.
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
