//! Copilot CLI's files and variables, as the sandbox needs to know them.

use std::path::Path;

use crate::sandbox::Footprint;

const KEYS: [&str; 5] =
    ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"];
const STATE: [&str; 2] = ["session-state/", "logs/"];
const SETTINGS: [&str; 7] =
    ["config.json", "settings.json", "mcp-config.json", "hooks/", "agents/", "extensions/", "installed-plugins/"];
/// Without a keychain, it keeps its token in the first.
const LOGINS: [&str; 2] = ["config.json", "mcp-oauth-config"];
#[rustfmt::skip]
const WORKSPACE_SETTINGS: [&str; 6] =
    [".github/hooks/", ".github/copilot/", ".github/extensions/", ".github/mcp.json", ".github/lsp.json", ".mcp.json"];

pub fn footprint(home: &Path) -> Footprint {
    let within = |names: &'static [&str]| names.iter().map(|name| home.join(name));
    Footprint {
        keys: KEYS.map(str::to_owned).into(),
        variables: vec![("COPILOT_AUTO_UPDATE", "false")],
        state: within(&STATE).collect(),
        shadowed: vec![home.to_owned()],
        // It loads no plugin for which it cannot make a directory here.
        scratch: vec![home.join("plugin-data/")],
        // A missing file would be reserved with a blank that Copilot rejects. A new one lasts for the run only.
        settings: within(&SETTINGS).filter(|path| path.exists() || path.extension().is_none()).collect(),
        workspace_settings: &WORKSPACE_SETTINGS,
        logins: within(&LOGINS).collect(),
        ..Footprint::default()
    }
}
