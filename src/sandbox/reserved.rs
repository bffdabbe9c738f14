//! Empty directories and files that stand on the host during a run, since only what exists can be mounted on.
//!
//! Removing one would take the mount from every run that uses it. So each run holds a shared lock,
//! and the last to leave removes it. A mode that nothing else has marks it, also after a run was killed.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const STICKY: u32 = 0o1000;
const DIRECTORY_MODE: u32 = STICKY | 0o755;
const FILE_MODE: u32 = STICKY | 0o644;

#[derive(Default)]
pub struct Reserved(BTreeMap<PathBuf, File>);

impl Reserved {
    /// Makes the path if it is missing. Says whether it is an empty stand-in, as opposed to the user's own.
    pub fn hold(&mut self, path: &Path, is_dir: bool) -> bool {
        let is_missing = path.symlink_metadata().is_err();
        if !self.0.contains_key(path) && (is_missing || is_marked(path)) {
            path.parent().map(|parent| self.hold(parent, true));
            // The second try is for when another run removes it meanwhile.
            let lock = make_and_lock(path, is_dir).or_else(|_| make_and_lock(path, is_dir));
            self.0.extend(lock.map(|lock| (path.to_owned(), lock)));
        }
        self.0.contains_key(path) && is_blank(path)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        // Children come first. What cannot be removed now is tried again by the next run.
        for (path, lock) in self.0.iter().rev().filter(|(path, lock)| lock.try_lock().is_ok() && is_marked(path)) {
            let _ = match (is_blank(path), path.is_dir()) {
                (true, true) => fs::remove_dir(path),
                (true, false) => fs::remove_file(path),
                (false, is_dir) => lock.set_permissions(Permissions::from_mode(mode(is_dir) & !STICKY)),
            };
        }
    }
}

/// What a settings file says when it says nothing.
pub fn blank_text(path: &Path) -> &'static str {
    if path.extension().is_some_and(|extension| extension == "json" || extension == "jsonc") { "{}\n" } else { "" }
}

fn make_and_lock(path: &Path, is_dir: bool) -> io::Result<File> {
    let made = match is_dir {
        true => fs::create_dir(path),
        false => File::create_new(path).and_then(|mut file| file.write_all(blank_text(path).as_bytes())),
    };
    match made {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode(is_dir)))?,
        Err(error) if !is_marked(path) => return Err(error),
        Err(_) => {}
    }
    let lock = File::open(path)?;
    lock.lock_shared()?;
    if lock.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(lock) }
}

fn mode(is_dir: bool) -> u32 {
    if is_dir { DIRECTORY_MODE } else { FILE_MODE }
}

fn is_marked(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| (it.is_dir() || it.is_file()) && it.mode() & 0o7777 == mode(it.is_dir()))
}

fn is_blank(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => fs::read(path).is_ok_and(|bytes| bytes == blank_text(path).as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_run_removes_what_stayed_empty_and_nothing_of_the_users() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir(path("theirs")).unwrap();
        let (mut first, mut second) = (Reserved::default(), Reserved::default());
        assert!(first.hold(&path("a/b"), true) && second.hold(&path("a/b"), true));
        assert!(first.hold(&path("used"), true) && first.hold(&path("hooks.json"), false));
        assert!(!first.hold(&path("theirs"), true));
        fs::write(path("used/file"), "").unwrap();

        drop(first);
        assert!(path("a/b").exists() && !path("hooks.json").exists());
        drop(second);
        assert!(!path("a").exists() && path("theirs").exists());
        assert!(path("used/file").exists() && !is_marked(&path("used")));
    }
}
