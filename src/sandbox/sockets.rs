//! Finds the host's Unix sockets, which a read-only mount does not close.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// The fields of a line of `/proc/net/unix` before the path.
const FIELDS_BEFORE_PATH: usize = 7;

/// Those that are bound now, those mounted into this container, and those that a variable names.
pub fn of_host(environment: &BTreeMap<String, String>) -> BTreeSet<PathBuf> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let (table, mounts) = (read("/proc/net/unix"), read("/proc/self/mountinfo"));
    let bound = table.lines().filter_map(|line| {
        (0..FIELDS_BEFORE_PATH).try_fold(line, |rest, _| Some(rest.trim_start().split_once(' ')?.1))
    });
    let mounted = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        // A whole file system is no socket, and looking at one that is remote may hang.
        fields.next().filter(|root| *root != "/").and(fields.next())
    });
    let named = environment.values().map(|value| value.trim_start_matches("unix://").trim_start_matches("unix:path="));
    let paths: BTreeSet<_> = bound.chain(mounted).chain(named).filter(|path| path.starts_with('/')).collect();
    let real = paths.into_iter().filter_map(|path| fs::canonicalize(path.replace(r"\040", " ")).ok());
    real.filter(|path| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())).collect()
}
