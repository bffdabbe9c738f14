//! Any other program. It gets the proxy and no hooks.

use serde_json::Value;

use super::{Agent, CommandLine, Environment, Launch, Plan, Ruling, Sighting, Survey};

pub struct Generic;

impl Agent for Generic {
    fn name(&self) -> &'static str {
        "generic"
    }

    fn package(&self) -> Option<&'static str> {
        None
    }

    fn has_hooks(&self) -> bool {
        false
    }

    /// The program could talk to any agent's model.
    fn survey(&self, command: &CommandLine, environment: &Environment) -> miette::Result<Survey> {
        let bare = CommandLine { launcher: command.launcher.clone(), arguments: Vec::new() };
        let agents = super::all().into_iter().filter(|agent| agent.has_hooks());
        let surveys = agents.filter_map(|agent| agent.survey(&bare, environment).ok());
        let model_urls = surveys.flat_map(|survey| survey.model_urls).collect();
        Ok(Survey { environment: environment.clone(), model_urls, ..Survey::default() })
    }

    fn check_version(&self, _: &CommandLine) -> miette::Result<Option<String>> {
        Ok(None)
    }

    fn plan(&self, launch: &Launch<'_>) -> miette::Result<Plan> {
        Ok(Plan { arguments: launch.command.arguments.clone(), ..Plan::default() })
    }

    fn silent_hooks_help(&self) -> &'static str {
        ""
    }

    fn translate(&self, _: &str, _: &Value) -> anyhow::Result<Sighting> {
        anyhow::bail!("this run has no hooks")
    }

    fn answer(&self, _: &str, _: &Value, _: Ruling) -> Value {
        Value::Null
    }
}
