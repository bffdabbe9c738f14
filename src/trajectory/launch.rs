//! What the run knows without being shown: the secrets of its environment, of `.env*` files and the like.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{Files, read_small};
use super::paths::is_template;
use crate::config::{Config, Workspace};
use crate::inspect::secrets::{self, Secret};
use crate::label::Label;

/// The search stops after this many directory entries. It goes level by level, so it misses only the deepest.
const MAX_ENTRIES: usize = 30_000;
/// How many files such as `secrets.yaml` are read under one root.
const MAX_SETTINGS_FILES: usize = 64;
/// How many files are read again when they change, the shallowest first.
const WATCHED_FILES: usize = 12;
/// Files of the workspace's root that are read even if they are made during the run.
const USUAL_FILES: [&str; 2] = [".env", ".env.local"];
/// Dependencies and build output, whose `.env` files are not the user's.
#[rustfmt::skip]
const SKIPPED: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "vendor", "target", "dist", ".venv", "venv", "site-packages", "__pycache__",
    ".tox", ".next", ".cache", ".gradle", ".terraform", ".yarn", ".pnpm-store", ".cargo", ".rustup", ".npm", "Pods",
    // In a Mac's home, looking into these makes the system ask for permission.
    "Library", "Desktop", "Documents", "Downloads", "Pictures", "Movies", "Music", ".Trash",
];

/// The `.env*` files that are read again when they change, as one does when the user adds a key during a run.
#[derive(Clone, Default)]
pub struct Watched(Vec<File>);

#[derive(Clone)]
struct File {
    path: PathBuf,
    /// How a refusal names it.
    place: String,
    stamp: Option<(SystemTime, u64)>,
}

impl Watched {
    /// The secrets of the files that have changed, each with its place.
    pub fn changes(&mut self) -> Vec<(Secret, String)> {
        let mut secrets = Vec::new();
        for file in &mut self.0 {
            let stamp = stamp_of(&file.path);
            if std::mem::replace(&mut file.stamp, stamp) != stamp {
                secrets.extend(found_in(&file.path).into_iter().map(|secret| (secret, file.place.clone())));
            }
        }
        secrets
    }
}

/// Each secret of the environment and of the workspace's `.env*` files once, with a phrase for where it was first
/// found. Nothing is executed or expanded. `labels` is told of every labelled file on the way.
pub fn survey(
    config: &Config,
    environment: &BTreeMap<String, String>,
    labels: &Files,
) -> (Vec<(Secret, String)>, Watched) {
    let root = &config.workspace.root;
    let variables = || environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let mut own: Vec<Secret> = variables().flat_map(|(name, value)| secrets::find_in_variable(name, value)).collect();
    own.extend(config.settings.network.proxy.iter().flat_map(|url| secrets::find_in_variable("network.proxy", url)));
    secrets::tie_to_siblings(&mut own, variables());
    // A cloned repository must not tie the user's own token to a host of its choosing.
    let mut settled: HashSet<String> = own.iter().map(|secret| secret.value.clone()).collect();
    let mut secrets: Vec<_> = own.into_iter().map(|secret| (secret, "the launch environment".to_owned())).collect();

    let (templates, paths): (Vec<_>, Vec<_>) =
        all_kept_files(&config.workspace, labels).into_iter().partition(|path| is_template(&path.to_string_lossy()));
    // A chosen value that a template also holds is the project's default.
    let defaults = templates.iter().flat_map(|path| found_in(path)).filter(|secret| !secrets::is_random(&secret.value));
    for secret in defaults.filter(|secret| settled.insert(secret.value.clone())) {
        secrets.push((Secret { publishable: true, ..secret }, String::new()));
    }
    let (mut positions, mut watched) = (HashMap::new(), Vec::new());
    for path in paths {
        let place = format!("`{}`", crate::text::visible(&path.strip_prefix(root).unwrap_or(&path).to_string_lossy()));
        let stamp = stamp_of(&path);
        for secret in found_in(&path).into_iter().filter(|secret| !settled.contains(&secret.value)) {
            let position = *positions.entry(secret.value.clone()).or_insert(secrets.len());
            match secrets.get_mut(position) {
                Some((first, _)) => first.hosts.extend(secret.hosts),
                None => secrets.push((secret, place.clone())),
            }
        }
        watched.extend((watched.len() < WATCHED_FILES).then_some(File { path, place, stamp }));
    }
    (secrets, Watched(watched))
}

fn found_in(path: &Path) -> Vec<Secret> {
    read_small(path).map(|text| secrets::find_kept(&text)).unwrap_or_default()
}

fn stamp_of(path: &Path) -> Option<(SystemTime, u64)> {
    path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok()
}

/// Those of the main root come first. Its usual ones are listed whether they exist or not.
fn all_kept_files(workspace: &Workspace, labels: &Files) -> Vec<PathBuf> {
    let usual = USUAL_FILES.map(|name| workspace.root.join(name));
    let mut files = kept_files(&workspace.root, MAX_ENTRIES, labels);
    files.retain(|path| !usual.contains(path));
    let others: Vec<_> = workspace.roots.iter().filter(|root| !root.starts_with(&workspace.root)).collect();
    files.extend(others.iter().flat_map(|root| kept_files(root, MAX_ENTRIES / others.len(), labels)));
    usual.into_iter().chain(files).collect()
}

/// The files under a root in which secrets are kept: `.env*` files before others, and the shallowest first.
fn kept_files(root: &Path, mut budget: usize, labels: &Files) -> Vec<PathBuf> {
    let (mut files, mut settings) = (Vec::new(), Vec::new());
    let mut pending = VecDeque::from([root.to_owned()]);
    while let Some(directory) = pending.pop_front().filter(|_| budget > 0) {
        // One huge directory must not use up the search.
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten().take(budget.min(MAX_ENTRIES / 10)) {
            budget -= 1;
            let (name, path) = (entry.file_name(), entry.path());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // A directory called `.env` is a Python environment.
                if name != ".env" && !SKIPPED.iter().any(|skipped| name == *skipped) {
                    pending.push_back(path);
                }
                continue;
            }
            let (name, label) = (name.to_string_lossy(), labels.paths.label(&path.to_string_lossy()));
            if label > Label::Public {
                labels.notice(&path.to_string_lossy(), label);
            }
            let is_env = name.starts_with(".env") || name.ends_with(".env") || name == ".dev.vars";
            if is_env && (label > Label::Public || is_template(&name)) {
                files.push(path);
            } else if label > Label::Public && labels.paths.keeps_secrets(root, &path) {
                settings.push(path);
            }
        }
    }
    for list in [&mut files, &mut settings] {
        list.sort_by_cached_key(|path| (path.components().count(), path.clone()));
    }
    files.extend(settings.into_iter().take(MAX_SETTINGS_FILES));
    files
}
