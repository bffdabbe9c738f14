//! The MCP servers in Claude Code's configuration. They are read to be named, and never started from here.

use std::path::{Path, PathBuf};

use serde_json::Value;
use url::Url;

use super::settings::{self, MANAGED_DIR, read_file};
use crate::agents::{Environment, McpServer, text_at};

struct Entry {
    name: String,
    config: Value,
    from_project: bool,
}

/// The servers that are reached over HTTP. `flags` are the values of `--mcp-config`.
pub fn remote(flags: &[String], project: &Path, environment: &Environment) -> Vec<McpServer> {
    let server = |Entry { name, config, from_project }| {
        let url = Url::parse(&expand(&text_at(&config, "url")?, environment)).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(McpServer { name, url, from_project })
    };
    entries(flags, project, environment).into_iter().filter_map(server).collect()
}

/// The name of the one server that is started with this command and environment.
pub fn name_of(command: &[String], flags: &[String], environment: &Environment) -> Option<String> {
    let project = environment.get("CLAUDE_PROJECT_DIR").map(PathBuf::from).unwrap_or_default();
    let expanded = |word: &Value| word.as_str().map(|word| expand(word, environment));
    let mut entries = entries(flags, &project, environment);
    entries.extend(of_plugin(environment).unwrap_or_default());
    entries.retain(|Entry { config, .. }| {
        let arguments = config.get("args").and_then(Value::as_array).into_iter().flatten();
        config.get("command").into_iter().chain(arguments).filter_map(expanded).eq(command.iter().cloned())
    });
    if entries.len() > 1 {
        entries.retain(|Entry { config, .. }| {
            let mut variables = config.get("env").and_then(Value::as_object).into_iter().flatten();
            variables.all(|(name, value)| environment.get(name) == expanded(value).as_ref())
        });
    }
    let name = entries.pop()?.name;
    entries.iter().all(|other| other.name == name).then_some(name)
}

fn entries(flags: &[String], project: &Path, environment: &Environment) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut add = |servers: Option<&Value>, from_project| {
        let servers = servers.and_then(Value::as_object).into_iter().flatten();
        entries.extend(servers.map(|(name, config)| Entry {
            name: name.clone(),
            config: config.clone(),
            from_project,
        }));
    };
    let flagged =
        flags.iter().filter_map(|flag| serde_json::from_str(flag).ok().or_else(|| read_file(&project.join(flag))));
    for file in read_file(&Path::new(MANAGED_DIR).join("managed-mcp.json")).into_iter().chain(flagged) {
        add(file.get("mcpServers"), false);
    }
    for settings in settings::managed() {
        add(settings.get("managedMcpServers"), false);
    }
    let preferences = settings::preferences_file(environment).and_then(|path| read_file(&path)).unwrap_or_default();
    for dir in project.ancestors() {
        let local = preferences.get("projects").and_then(|projects| projects.get(dir.to_str()?));
        add(local.and_then(|local| local.get("mcpServers")), false);
        add(read_file(&dir.join(".mcp.json")).unwrap_or_default().get("mcpServers"), true);
    }
    add(preferences.get("mcpServers"), false);
    entries
}

/// The servers of the plugin for which this process was started.
fn of_plugin(environment: &Environment) -> Option<Vec<Entry>> {
    let root = Path::new(environment.get("CLAUDE_PLUGIN_ROOT")?);
    let manifest = read_file(&root.join(".claude-plugin/plugin.json"))?;
    let plugin = text_at(&manifest, "name")?;
    let declared = match manifest.get("mcpServers") {
        Some(Value::String(path)) => read_file(&root.join(path)),
        inline => inline.cloned(),
    };
    let mut entries = Vec::new();
    for file in declared.into_iter().chain(read_file(&root.join(".mcp.json"))) {
        for (name, config) in file.get("mcpServers").unwrap_or(&file).as_object().into_iter().flatten() {
            entries.push(Entry { name: format!("plugin:{plugin}:{name}"), config: config.clone(), from_project: true });
        }
    }
    Some(entries)
}

/// Fills in `${NAME}` and `${NAME:-default}`.
fn expand(mut text: &str, environment: &Environment) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
    {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
        expanded.push_str(before);
        match environment.get(name).map(String::as_str).or(default) {
            Some(value) => expanded.push_str(value),
            None => expanded.extend(["${", reference, "}"]),
        }
        text = after;
    }
    expanded + text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn servers_with_one_command_are_told_apart_by_their_variables_or_not_at_all() {
        let server = |stage| json!({"command": "db", "args": ["${FLAG:--v}", "${UNSET}"], "env": {"STAGE": stage}});
        let flags =
            [json!({"mcpServers": {"a": server("test"), "b": server("live"), "c": server("live")}}).to_string()];
        let command = ["db", "-v", "${UNSET}"].map(String::from);
        let name = |stage: &str| name_of(&command, &flags, &[("STAGE".into(), stage.into())].into());
        assert_eq!((name("test").as_deref(), name("live")), (Some("a"), None));
    }
}
