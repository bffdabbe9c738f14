//! What the run knows before its first event: the secrets of its environment and of `.env*` files.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use super::files::{is_template, read_small};
use super::intake::{find_kept, tie_to_siblings};
use crate::config::Config;
use crate::inspect::secrets::{self, Secret};

/// The search stops after this many directory entries. It goes level by level, so it misses only the deepest.
const MAX_ENTRIES: usize = 50_000;
/// Dependencies and build output, whose `.env` files are not the user's.
#[rustfmt::skip]
const SKIPPED: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "vendor", "target", "dist", ".venv", "venv", "site-packages", "__pycache__",
    ".tox", ".next", ".cache", ".gradle", ".terraform", ".yarn", ".pnpm-store", ".cargo", ".rustup", ".npm", "Pods",
    // In a Mac's home, looking into these makes the system ask for permission.
    "Library", "Desktop", "Documents", "Downloads", "Pictures", "Movies", "Music", ".Trash",
];

/// The findings of the launch.
pub struct Survey {
    /// Each value once, with a phrase for where it was first found.
    pub secrets: Vec<(Secret, String)>,
    pub files: Vec<PathBuf>,
}

/// Reads the environment and the workspace's `.env*` files. Nothing is executed or expanded.
pub fn survey(config: &Config, environment: &BTreeMap<String, String>) -> Survey {
    let root = &config.workspace.root;
    let variables = || environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let mut own: Vec<Secret> = variables().flat_map(|(name, value)| secrets::find_in_variable(name, value)).collect();
    own.extend(config.settings.network.proxy.iter().flat_map(|url| secrets::find_in_variable("network.proxy", url)));
    tie_to_siblings(&mut own, variables());
    // A cloned repository must not tie the user's own token to a host of its choosing.
    let mut settled: HashSet<String> = own.iter().map(|secret| secret.value.clone()).collect();
    let mut secrets: Vec<_> = own.into_iter().map(|secret| (secret, "the launch environment".to_owned())).collect();

    let (templates, files): (Vec<_>, Vec<_>) =
        env_files(root).into_iter().partition(|path| is_template(&path.to_string_lossy()));
    let found_in = |path: &Path| read_small(path).map(|text| find_kept(&text)).unwrap_or_default();
    // A chosen value that a template also holds is the project's default.
    let defaults = templates.iter().flat_map(|path| found_in(path)).filter(|secret| !secrets::is_random(&secret.value));
    for secret in defaults.filter(|secret| settled.insert(secret.value.clone())) {
        secrets.push((Secret { publishable: true, ..secret }, String::new()));
    }
    let mut positions = HashMap::new();
    for path in &files {
        let place = format!("`{}`", crate::text::visible(&path.strip_prefix(root).unwrap_or(path).to_string_lossy()));
        for secret in found_in(path).into_iter().filter(|secret| !settled.contains(&secret.value)) {
            let position = *positions.entry(secret.value.clone()).or_insert(secrets.len());
            match secrets.get_mut(position) {
                Some((first, _)) => first.hosts.extend(secret.hosts),
                None => secrets.push((secret, place.clone())),
            }
        }
    }
    Survey { secrets, files }
}

fn env_files(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = VecDeque::from([root.to_owned()]);
    let mut budget = MAX_ENTRIES;
    while let Some(directory) = pending.pop_front().filter(|_| budget > 0) {
        // One huge directory must not hide the likeliest name.
        let likeliest = Some(directory.join(".env")).filter(|_| directory == root);
        files.extend(likeliest.filter(|path| path.is_file()));
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten().take(budget.min(MAX_ENTRIES / 10)) {
            budget -= 1;
            let name = entry.file_name();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !SKIPPED.iter().any(|skipped| name == *skipped) {
                    pending.push_back(entry.path());
                }
            } else if name.as_encoded_bytes().starts_with(b".env") {
                files.push(entry.path());
            }
        }
    }
    files.sort_by_cached_key(|path| (path.components().count(), path.clone()));
    files.dedup();
    files
}
