//! Gemini CLI's files and variables, as the sandbox needs to know them.

use std::path::{Path, PathBuf};

use super::config::DIR;
use super::overlay::{HARMLESS, HISTORY, LOGINS, Overlay};
use crate::sandbox::Footprint;

/// It keeps the programs that it downloads in `tmp/bin`.
const SETTINGS: [&str; 4] = ["settings.json", "trustedFolders.json", "extensions/", "tmp/bin/"];

/// `home` holds the user's `.gemini`. What is written in the stand-in for it is sorted out when the run ends.
pub fn footprint(home: &Path, run_dir: &Path) -> Footprint {
    let real = home.join(DIR);
    let within = |names: &[&str]| -> Vec<PathBuf> { names.iter().map(|name| real.join(name)).collect() };
    let directories = HISTORY.map(|name| real.join(name)).into_iter().chain([Overlay::home_in(run_dir).join(DIR)]);
    Footprint {
        keys: ["GEMINI_API_KEY", "GOOGLE_API_KEY"].map(str::to_owned).into(),
        state: directories.map(|dir| dir.join("")).chain(within(&HARMLESS)).chain(within(&LOGINS)).collect(),
        // It locks a file by making a directory beside the real one.
        shadowed: vec![real.clone()],
        settings: within(&SETTINGS),
        workspace_settings: &[".gemini/"],
        logins: within(&LOGINS),
        ..Footprint::default()
    }
}
