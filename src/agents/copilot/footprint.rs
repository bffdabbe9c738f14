//! Copilot CLI's files and variables, as the sandbox needs to know them.

use std::path::Path;

use crate::sandbox::Footprint;

const KEYS: [&str; 5] =
    ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"];
/// A later session starts the newest version of Copilot that it finds in `pkg`.
#[rustfmt::skip]
const SETTINGS: [&str; 11] = [
    "config.json", "settings.json", "mcp-config.json", "lsp-config.json", "permissions-config.json",
    "hooks/", "agents/", "skills/", "extensions/", "installed-plugins/", "pkg/",
];
#[rustfmt::skip]
const WORKSPACE_SETTINGS: [&str; 6] =
    [".github/hooks/", ".github/copilot/", ".github/extensions/", ".github/mcp.json", ".github/lsp.json", ".mcp.json"];

/// Its home is writable, since it keeps a database there.
pub fn footprint(home: &Path) -> Footprint {
    Footprint {
        keys: KEYS.map(str::to_owned).into(),
        variables: vec![("COPILOT_AUTO_UPDATE", "false")],
        state: vec![home.join("")],
        settings: SETTINGS.map(|name| home.join(name)).into(),
        workspace_settings: &WORKSPACE_SETTINGS,
        // Without a keychain, it keeps its token in the first.
        logins: vec![home.join("config.json"), home.join("mcp-oauth-config")],
        ..Footprint::default()
    }
}
