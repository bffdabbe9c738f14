//! The files by which git can be made to run a program, read without running git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::layout::{entries, resolve};
use super::places::Places;
use crate::config::Workspace;
use crate::text;

const GLOBAL_CONFIG: &[&str] = &["~/.gitconfig", "~/.config/git/config", "$GIT_CONFIG_GLOBAL", "/etc/gitconfig"];
/// How deep below `modules` a submodule's directory is looked for. Its name may hold slashes.
const MAX_MODULE_DEPTH: usize = 12;

/// In a git directory, sends git to another for its hooks and configuration.
pub const REDIRECT: &str = "commondir";

#[derive(Default)]
pub struct GitFiles {
    pub hooks: Vec<PathBuf>,
    /// With the files that they include, under whatever condition.
    pub configs: BTreeSet<PathBuf>,
    /// Files that say where the others are.
    pub pointers: Vec<PathBuf>,
}

impl GitFiles {
    pub fn find(workspace: &Workspace, places: &Places<'_>) -> Self {
        let mut found = Self::default();
        let entries = workspace.roots.iter().map(|root| root.join(".git"));
        let (dirs, files): (BTreeSet<_>, BTreeSet<_>) = entries.partition(|entry| entry.is_dir());
        found.pointers.extend(files.into_iter().filter(|file| file.exists()));
        for dir in dirs.into_iter().chain(workspace.git_dirs.last().cloned()).collect::<BTreeSet<_>>() {
            found.add_directory(&dir, 0);
        }
        let mut pending: Vec<_> =
            std::mem::take(&mut found.configs).into_iter().chain(places.all(GLOBAL_CONFIG)).collect();
        while let Some(file) = pending.pop() {
            if !found.configs.insert(resolve(&file)) {
                continue;
            }
            for (key, value) in settings(&file) {
                let path = places.spelled(&value).unwrap_or_default();
                match key.as_str() {
                    "include.path" | "includeif.path" => pending.push(file.with_file_name("").join(path)),
                    "core.hookspath" => found.hooks.push(workspace.root.join(path).join("")),
                    _ => {}
                }
            }
        }
        // Hooks that lie among the project's own files cannot be frozen without freezing the project.
        found.hooks.retain(|hooks| !workspace.root.starts_with(resolve(hooks)));
        found
    }

    fn add_directory(&mut self, dir: &Path, depth: usize) {
        if depth > MAX_MODULE_DEPTH || dir.is_symlink() && depth > 0 {
            return;
        }
        if !dir.join("HEAD").is_file() {
            return entries(dir).for_each(|entry| self.add_directory(&entry, depth + 1));
        }
        if !dir.join(REDIRECT).exists() {
            self.hooks.push(dir.join("hooks/"));
            self.configs.insert(dir.join("config"));
        }
        self.configs.extend(Some(dir.join("config.worktree")).filter(|file| file.exists()));
        self.pointers.push(dir.join(REDIRECT));
        ["modules", "worktrees"].iter().for_each(|name| self.add_directory(&dir.join(name), depth + 1));
    }
}

/// The repository's shared directory, if it knows this workspace. A `.git` file can point anywhere.
pub fn common_dir(workspace: &Workspace) -> Option<&Path> {
    let (own, common) = (workspace.git_dirs.first()?, workspace.git_dirs.last()?);
    let leads_here = |path: &str, end: &str| resolve(&own.join(path.trim())) == resolve(&workspace.root.join(end));
    let is_worktree = own.parent() == Some(&common.join("worktrees"))
        && text::read(&own.join("gitdir")).is_ok_and(|path| leads_here(&path, ".git"));
    let is_submodule = own == common
        && settings(&own.join("config")).iter().any(|(key, path)| key == "core.worktree" && leads_here(path, ""));
    (is_worktree || is_submodule).then_some(common)
}

/// Each `section.key` in lower case, without its subsection, and its value.
fn settings(file: &Path) -> Vec<(String, String)> {
    let text = file.is_file().then(|| text::read(file).ok()).flatten().unwrap_or_default();
    let mut section = "";
    let mut settings = Vec::new();
    for mut line in text.lines().map(str::trim) {
        if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            (section, line) = (header.split([' ', '.']).next().unwrap_or_default(), rest);
        }
        if let Some((key, value)) = line.split_once('=') {
            let value = value.split([';', '#']).next().unwrap_or_default().trim().trim_matches('"');
            settings.push((format!("{section}.{}", key.trim()).to_lowercase(), value.to_owned()));
        }
    }
    settings
}
