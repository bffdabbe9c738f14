//! Where Claude Code sends inference requests.

use url::Url;

use crate::agents::Environment;

const DEFAULT_URL: &str = "https://api.anthropic.com";
const BASE_URL_VARIABLES: [&str; 4] =
    ["ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", "ANTHROPIC_FOUNDRY_BASE_URL"];

pub fn model_urls(environment: &Environment) -> Vec<Url> {
    let configured = BASE_URL_VARIABLES.iter().filter_map(|name| environment.get(*name).cloned());
    let clouds = cloud_hosts(environment).into_iter().map(|host| format!("https://{host}"));
    configured.chain(clouds).chain([DEFAULT_URL.to_owned()]).filter_map(|url| Url::parse(&url).ok()).collect()
}

/// The hosts that follow from a cloud provider's region or resource.
fn cloud_hosts(environment: &Environment) -> Vec<String> {
    let value = |name: &str| environment.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let uses = |cloud| value(&format!("CLAUDE_CODE_USE_{cloud}")).is_some_and(|value| !matches!(value, "0" | "false"));
    let mut hosts = Vec::new();
    if uses("BEDROCK") {
        let main = value("AWS_REGION").or(value("AWS_DEFAULT_REGION")).unwrap_or("us-east-1");
        let regions = [main].into_iter().chain(value("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"));
        hosts.extend(regions.map(|region| format!("bedrock-runtime.{region}.amazonaws.com")));
    }
    if uses("VERTEX") {
        let per_model = environment.keys().filter(|name| name.starts_with("VERTEX_REGION_"));
        let regions = per_model.filter_map(|name| value(name)).chain([value("CLOUD_ML_REGION").unwrap_or("us-east5")]);
        hosts.extend(regions.map(|region| match region {
            "global" => "aiplatform.googleapis.com".to_owned(),
            "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
            _ => format!("{region}-aiplatform.googleapis.com"),
        }));
    }
    if uses("FOUNDRY") {
        hosts.extend(value("ANTHROPIC_FOUNDRY_RESOURCE").map(|resource| format!("{resource}.services.ai.azure.com")));
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clouds_host_follows_from_its_region_only_while_that_cloud_is_in_use() {
        for (variables, hosts) in [
            ("AWS_REGION=eu-west-1 CLAUDE_CODE_USE_VERTEX=0", ""),
            ("CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1", "bedrock-runtime.eu-west-1.amazonaws.com"),
            (
                "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=global VERTEX_REGION_CLAUDE_X=europe-west1",
                "europe-west1-aiplatform.googleapis.com aiplatform.googleapis.com",
            ),
            ("CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=team", "team.services.ai.azure.com"),
        ] {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            let environment = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            assert_eq!(cloud_hosts(&environment).join(" "), hosts);
        }
    }
}
