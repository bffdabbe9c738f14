//! The five real agents: how each is pointed at a scripted model, and what it calls its tools.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::model::Call;
use super::{Model, World, call, tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Copilot,
    OpenCode,
}

impl Agent {
    /// Its program, and its name for `--agent`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
            Self::OpenCode => "opencode",
        }
    }

    /// The arguments for one turn with the prompt `go`, in which the agent itself asks for no permission.
    pub fn headless(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["-p", "go", "--dangerously-skip-permissions"],
            Self::Codex => &["exec", "--dangerously-bypass-approvals-and-sandbox", "go"],
            Self::Gemini => &["--yolo", "-p", "go"],
            Self::Copilot => &["--allow-all", "-p", "go"],
            Self::OpenCode => &["run", "--auto", "go"],
        }
    }

    /// The user's own settings file.
    pub fn settings_file(self) -> &'static str {
        match self {
            Self::Claude => "~/.claude/settings.json",
            Self::Codex => "~/.codex/config.toml",
            Self::Gemini => "~/.gemini/settings.json",
            Self::Copilot => "~/.copilot/settings.json",
            Self::OpenCode => "~/.config/opencode/opencode.json",
        }
    }

    pub fn shell(self, command: &str) -> Call {
        match self {
            Self::Claude => call("Bash", json!({"command": command})),
            Self::Codex => call("exec_command", json!({"cmd": command, "login": false})),
            Self::Gemini => call("run_shell_command", json!({"command": command})),
            Self::Copilot | Self::OpenCode => call("bash", json!({"command": command, "description": "d"})),
        }
    }

    pub fn read(self, path: &Path) -> Call {
        match self {
            Self::Claude => call("Read", json!({"file_path": path})),
            Self::Codex => self.shell(&format!("cat {}", path.display())),
            Self::Gemini => call("read_file", json!({"file_path": path})),
            Self::Copilot => call("view", json!({"path": path})),
            Self::OpenCode => call("read", json!({"filePath": path})),
        }
    }

    pub fn mcp(self, server: &str, tool: &str, arguments: Value) -> Call {
        let name = match self {
            Self::Claude => format!("mcp__{server}__{tool}"),
            Self::Codex => format!("mcp__{server}/{tool}").replace('-', "_"),
            Self::Gemini => format!("mcp_{server}_{tool}"),
            Self::Copilot => format!("{server}-{tool}"),
            Self::OpenCode => format!("{server}_{tool}"),
        };
        call(&name, arguments)
    }
}

impl World {
    /// `sondera run FLAGS -- AGENT`, against the model.
    pub fn agent_with(&self, agent: Agent, model: &Model, flags: &[&str]) -> Command {
        let mut command = self.sondera(["run"]);
        command.args(flags).arg("--").arg(tool(agent.name())).envs(self.point_at(agent, model));
        command
    }

    /// One headless turn.
    pub fn agent(&self, agent: Agent, model: &Model) -> Command {
        let mut command = self.agent_with(agent, model, &[]);
        command.args(agent.headless());
        command
    }

    /// Sets the agent up for the model, and returns the variables that complete that.
    pub fn point_at(&self, agent: Agent, model: &Model) -> Vec<(&'static str, String)> {
        let (url, workspace) = (model.server.url(), self.workspace.to_str().unwrap());
        let v1 = format!("{url}/v1");
        // Copilot unpacks itself on its first start, which takes seconds.
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("copilot");
        let variables = match agent {
            Agent::Claude => return model.environment(),
            Agent::Codex => {
                let provider =
                    json!({"name": "mock", "base_url": v1, "env_key": "OPENAI_API_KEY", "wire_api": "responses"});
                let settings = json!({
                    "model": "gpt-5.5", "model_provider": "mock", "model_providers": {"mock": provider},
                    "projects": {workspace: {"trust_level": "trusted"}}, "analytics": {"enabled": false},
                });
                self.merge_into(agent.settings_file(), settings);
                vec![("OPENAI_API_KEY", "dummy")]
            }
            Agent::Gemini => {
                let settings = json!({
                    "model": {"name": "gemini-2.5-flash"}, "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "privacy": {"usageStatisticsEnabled": false},
                });
                self.merge_into(agent.settings_file(), settings);
                self.merge_into("~/.gemini/trustedFolders.json", json!({workspace: "TRUST_FOLDER"}));
                vec![("GEMINI_API_KEY", "dummy"), ("GOOGLE_GEMINI_BASE_URL", &url)]
            }
            Agent::Copilot => vec![
                ("COPILOT_PROVIDER_BASE_URL", v1.as_str()),
                ("COPILOT_MODEL", "gpt-4.1"),
                ("COPILOT_OFFLINE", "true"),
                ("COPILOT_PKG_CACHE_HOME", unpacked.to_str().unwrap()),
            ],
            Agent::OpenCode => {
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": v1, "apiKey": "dummy"},
                    "models": {"m": {}, "gpt-5.4": {}},
                });
                // OpenCode would add the schema to the file itself.
                let schema = "https://opencode.ai/config.json";
                let settings = json!({"$schema": schema, "model": "mock/m", "provider": {"mock": provider}});
                self.merge_into(agent.settings_file(), settings);
                vec![("OPENCODE_DISABLE_MODELS_FETCH", "1"), ("npm_config_fetch_retries", "0")]
            }
        };
        variables.into_iter().map(|(name, value)| (name, value.to_owned())).chain(model.as_proxy()).collect()
    }

    /// Gives the agent a stdio MCP server, in the user's own configuration.
    pub fn add_mcp_server(&self, agent: Agent, name: &str, command: &[&str], env: Value) {
        let server = json!({"command": command[0], "args": command[1..], "env": env});
        match agent {
            Agent::Claude => self.merge_into("~/.claude.json", json!({"mcpServers": {name: server}})),
            Agent::Codex => self.merge_into(agent.settings_file(), json!({"mcp_servers": {name: server}})),
            Agent::Gemini => self.merge_into(agent.settings_file(), json!({"mcpServers": {name: server}})),
            Agent::Copilot => self.merge_into("~/.copilot/mcp-config.json", json!({"mcpServers": {name: server}})),
            Agent::OpenCode => {
                let server = json!({"type": "local", "command": command, "environment": env});
                self.merge_into(agent.settings_file(), json!({"mcp": {name: server}}));
            }
        }
    }

    /// Adds settings to a JSON or TOML file.
    pub fn merge_into(&self, path: &str, settings: Value) {
        let is_toml = path.ends_with(".toml");
        let mut merged = match (self.exists(path), is_toml) {
            (false, _) => Value::Null,
            (true, true) => toml::from_str(&self.read(path)).unwrap(),
            (true, false) => serde_json::from_str(&self.read(path)).unwrap(),
        };
        merge(&mut merged, settings);
        self.write(path, if is_toml { toml::to_string(&merged).unwrap() } else { format!("{merged:#}") });
    }
}

fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(key, value)| merge(old.entry(key).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}
