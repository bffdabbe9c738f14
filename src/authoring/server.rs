//! `sondera mcp`: the authoring tools, served on stdio so that an agent can turn a sentence into a tested policy.

use miette::{IntoDiagnostic, miette};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{
    CallToolResult, Implementation, ListResourcesResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::drafts::{self, Draft};
use super::features;
use crate::config::{Config, Overrides};
use crate::policy;

const DEFAULT_REFUSALS: usize = 20;
const MAX_REFUSALS: usize = 200;

/// The URI, name, media type and text of each resource.
const RESOURCES: [(&str, &str, &str, &str); 4] = [
    ("sondera://guide", "How to write a policy", "text/markdown", include_str!("guide.md")),
    ("sondera://context", "The context reference", "text/markdown", include_str!("../../docs/context.md")),
    ("sondera://schema/cedar", "The Cedar schema", "text/plain", policy::SCHEMA),
    ("sondera://schema/rule", "The JSON Schema of a rule", "application/schema+json", policy::rules::SCHEMA),
];

/// Serves until the client closes stdin.
pub fn serve(overrides: Overrides) -> miette::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(policy::STACK_BYTES).build();
    runtime.into_diagnostic()?.block_on(async {
        let service = Server { overrides }.serve(rmcp::transport::stdio()).await.into_diagnostic()?;
        service.waiting().await.into_diagnostic().map(drop)
    })
}

struct Server {
    overrides: Overrides,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct PolicyArguments {
    /// One or more Cedar policies.
    policy: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct RuleArguments {
    /// The text of one rule file.
    rule: String,
    /// `yaml`, `json` or `toml`. YAML by default, which also reads JSON.
    format: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct EventArguments {
    /// Events of one trajectory, in order, such as {"command": "npm install"} or {"action": "FileRead", "path": "a.txt"}.
    events: Vec<Map<String, Value>>,
    /// Draft Cedar policies to add to those in force.
    policy: Option<String>,
    /// A draft rule to add, as YAML or JSON.
    rule: Option<String>,
    /// Also return the context that policies were given, and how it differs for each program, path and URL.
    #[serde(default)]
    context: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct ListArguments {
    /// Return this policy alone, with its Cedar.
    id: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct RefusalArguments {
    /// How many to return; 20 by default.
    limit: Option<usize>,
}

impl RuleArguments {
    fn draft(&self) -> miette::Result<Draft> {
        match self.format.as_deref().unwrap_or("yaml") {
            syntax @ ("yaml" | "json" | "toml") => Draft::rule(&self.rule, syntax),
            _ => Err(miette!("`format` must be yaml, json or toml")),
        }
    }
}

#[tool_router]
impl Server {
    /// What a Cedar policy can read: each action's context fields, entities, labels, signature categories and violation codes.
    #[tool(annotations(read_only_hint = true))]
    async fn get_cedar_policy_context_features(&self) -> CallToolResult {
        self.answer(|overrides| features::of(&Config::load(overrides)?)).await
    }

    /// Validate draft Cedar policies against the schema, and warn of conditions that can never hold.
    #[tool(annotations(read_only_hint = true))]
    async fn validate_policy(&self, Parameters(arguments): Parameters<PolicyArguments>) -> CallToolResult {
        self.answer(move |overrides| Draft::cedar(&arguments.policy)?.validate(overrides)).await
    }

    /// Validate a draft version 4 rule.
    #[tool(annotations(read_only_hint = true))]
    async fn validate_rule(&self, Parameters(arguments): Parameters<RuleArguments>) -> CallToolResult {
        self.answer(move |overrides| arguments.draft()?.validate(overrides)).await
    }

    /// Lay out Cedar policies in the usual way, keeping their comments.
    #[tool(annotations(read_only_hint = true))]
    async fn format_policy(&self, Parameters(arguments): Parameters<PolicyArguments>) -> CallToolResult {
        self.answer(move |_| Draft::cedar(&arguments.policy)?.format()).await
    }

    /// Decide sample events under a draft and every layer, the project's as if trusted. Nothing is run. The workspace is /home/dev/project.
    #[tool(annotations(read_only_hint = true))]
    async fn is_authorized(&self, Parameters(arguments): Parameters<EventArguments>) -> CallToolResult {
        self.answer(move |overrides| {
            let EventArguments { events, policy, rule, context } = arguments;
            let drafts =
                policy.map(|text| Draft::cedar(&text)).into_iter().chain(rule.map(|text| Draft::rule(&text, "yaml")));
            drafts::decide(overrides, drafts.collect::<miette::Result<_>>()?, events, context)
        })
        .await
    }

    /// Run the examples of a draft rule.
    #[tool(annotations(read_only_hint = true))]
    async fn test_rule(&self, Parameters(arguments): Parameters<RuleArguments>) -> CallToolResult {
        self.answer(move |overrides| arguments.draft()?.test(overrides)).await
    }

    /// List the policies and rules in force, with layer, mode and description.
    #[tool(annotations(read_only_hint = true))]
    async fn list_policies(&self, Parameters(arguments): Parameters<ListArguments>) -> CallToolResult {
        self.answer(move |overrides| drafts::list(overrides, arguments.id.as_deref())).await
    }

    /// The latest events in this workspace that were blocked, sent back for a fix or asked about, newest first.
    #[tool(annotations(read_only_hint = true))]
    async fn get_recent_refusals(&self, Parameters(arguments): Parameters<RefusalArguments>) -> CallToolResult {
        let limit = arguments.limit.unwrap_or(DEFAULT_REFUSALS).min(MAX_REFUSALS);
        self.answer(move |overrides| drafts::refusals(overrides, limit)).await
    }

    /// Does a tool's work on a thread with room for Cedar. An error or a panic is a result, not the server's end.
    async fn answer(&self, work: impl FnOnce(&Overrides) -> miette::Result<Value> + Send + 'static) -> CallToolResult {
        let overrides = self.overrides.clone();
        match tokio::task::spawn_blocking(move || work(&overrides)).await.into_diagnostic().flatten() {
            Ok(value) => CallToolResult::structured(value),
            Err(report) => CallToolResult::structured_error(json!({"diagnostics": [drafts::diagnostic(&report)]})),
        }
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("sondera", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "Drafts and tests policies for Sondera, a guard for coding agents. Read sondera://guide first. \
                 These tools save nothing: give the finished file to the user.",
            )
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let resources = RESOURCES.map(|(uri, name, media_type, _)| Resource::new(uri, name).with_mime_type(media_type));
        Ok(ListResourcesResult::with_all_items(resources.to_vec()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let found = RESOURCES.into_iter().find(|(uri, ..)| *uri == request.uri);
        let (uri, _, media_type, text) =
            found.ok_or_else(|| ErrorData::resource_not_found("no such resource", None))?;
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, uri).with_mime_type(media_type)]).into())
    }
}
