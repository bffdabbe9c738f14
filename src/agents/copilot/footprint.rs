//! Copilot CLI's files and variables, as the sandbox needs to know them.

use std::path::Path;

use crate::sandbox::Footprint;

const KEYS: [&str; 5] =
    ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"];
const STATE: [&str; 2] = ["session-state/", "logs/"];
const SETTINGS: [&str; 6] =
    ["settings.json", "mcp-config.json", "hooks/", "agents/", "extensions/", "installed-plugins/"];
#[rustfmt::skip]
const WORKSPACE_SETTINGS: [&str; 6] =
    [".github/hooks/", ".github/copilot/", ".github/extensions/", ".github/mcp.json", ".github/lsp.json", ".mcp.json"];

pub fn footprint(home: &Path) -> Footprint {
    // It holds the trusted folders, and without a keychain the login. Copilot exits if it cannot make a missing one.
    let config = home.join("config.json");
    Footprint {
        keys: KEYS.map(str::to_owned).into(),
        variables: vec![("COPILOT_AUTO_UPDATE", "false")],
        state: STATE.map(|name| home.join(name)).into(),
        shadowed: vec![home.to_owned()],
        settings: SETTINGS.iter().map(|name| home.join(name)).chain(config.exists().then(|| config.clone())).collect(),
        workspace_settings: &WORKSPACE_SETTINGS,
        logins: vec![config, home.join("mcp-oauth-config")],
        ..Footprint::default()
    }
}
