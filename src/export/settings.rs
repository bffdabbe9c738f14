//! Where and how to export: `[export]`, under the standard `OTEL_` variables unless an administrator has spoken.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use miette::miette;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::agents::Environment;
use crate::config::{Config, LayerKind};
use crate::net::EXTRA_ROOTS_VARIABLE;
use crate::text::visible;

const LOGS_PATH: &str = "v1/logs";
/// The default of `OTEL_EXPORTER_OTLP_TIMEOUT`.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) endpoint: Url,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) gzip: bool,
    /// Attributes for every resource, which cannot replace the user and the host.
    pub(super) resource: BTreeMap<String, String>,
    pub(super) bodies: bool,
    /// Whether the collector is the machine's, and not one that only variables or a project name.
    pub takes_all_runs: bool,
    certificate: Option<String>,
}

impl Settings {
    /// `None` when there is nowhere to export to.
    pub fn resolve(config: &Config, environment: &Environment) -> miette::Result<Option<Self>> {
        let export = &config.settings.export;
        let is_set_by = |kind| config.origins("export.endpoint").any(|layer| layer.kind == kind);
        let variables = Variables((!is_set_by(LayerKind::Managed) && !config.settings.locked).then_some(environment));
        if variables.switch_off_logs() {
            return Ok(None);
        }
        let configured =
            export.endpoint.as_deref().map(|endpoint| logs_url("export.endpoint", endpoint)).transpose()?;
        // An endpoint for gRPC is there for some other program, and so are the headers that go with it.
        let is_for_grpc = variables.otlp("PROTOCOL") == Some("grpc");
        let variables = if is_for_grpc { Variables(None) } else { variables };
        let Some(endpoint) = variables.endpoint()?.or(configured.clone()) else { return Ok(None) };

        // Configured headers are credentials for the configured collector, and go to no other.
        let is_configured = configured.is_some_and(|configured| configured.origin() == endpoint.origin());
        let mut headers = HeaderMap::new();
        let configured = export.headers.clone().into_iter().filter(|_| is_configured);
        for (name, value) in configured.chain(pairs(variables.otlp("HEADERS"))) {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                header.ok_or_else(|| miette!("the export header `{}` is not valid", visible(&name)))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }

        let mut resource: BTreeMap<_, _> = pairs(variables.get("OTEL_RESOURCE_ATTRIBUTES")).collect();
        resource.extend(variables.get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.to_owned())));
        let milliseconds =
            variables.otlp("TIMEOUT").and_then(|text| text.parse().ok()).filter(|&count: &u32| count > 0);
        Ok(Some(Self {
            endpoint,
            headers,
            timeout: milliseconds.map_or(TIMEOUT, |count| Duration::from_millis(count.into())),
            gzip: variables.otlp("COMPRESSION") == Some("gzip"),
            resource,
            bodies: export.bodies,
            takes_all_runs: is_configured && !is_set_by(LayerKind::Project),
            certificate: variables.otlp("CERTIFICATE").map(str::to_owned),
        }))
    }

    /// The endpoint without the parts that may hold a credential.
    pub fn shown_endpoint(&self) -> String {
        format!("{}{}", self.endpoint.origin().ascii_serialization(), self.endpoint.path())
    }

    /// The environment in which the collector's own root is trusted too.
    pub(super) fn with_certificate(&self, environment: &Environment) -> Environment {
        let mut environment = environment.clone();
        environment.extend(self.certificate.clone().map(|path| (EXTRA_ROOTS_VARIABLE.to_owned(), path)));
        environment
    }
}

/// The environment, if it has a say.
#[derive(Clone, Copy)]
struct Variables<'a>(Option<&'a Environment>);

impl<'a> Variables<'a> {
    /// An empty variable counts as unset.
    fn get(self, name: &str) -> Option<&'a str> {
        self.0?.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// An exporter's option: the one for logs, or else the general one.
    fn otlp(self, option: &str) -> Option<&'a str> {
        self.get(&format!("OTEL_EXPORTER_OTLP_LOGS_{option}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }

    fn switch_off_logs(self) -> bool {
        self.get("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || self.get("OTEL_LOGS_EXPORTER").is_some_and(|value| value.eq_ignore_ascii_case("none"))
    }

    fn endpoint(self) -> miette::Result<Option<Url>> {
        let (exact, base) = ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT");
        let url = self.get(exact).map(|text| http_url(exact, text));
        url.or_else(|| self.get(base).map(|text| logs_url(base, text))).transpose()
    }
}

/// The place for logs under a collector's base URL, unless the URL names it already.
fn logs_url(setting: &str, text: &str) -> miette::Result<Url> {
    let mut url = http_url(setting, text)?;
    if !url.path().ends_with(LOGS_PATH) {
        url.set_path(&format!("{}/{LOGS_PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn http_url(setting: &str, text: &str) -> miette::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| miette!("`{setting}` is not a URL that starts with `http://` or `https://`"))
}

/// Reads `name=value,name=value`, with percent-encoded values.
fn pairs(list: Option<&str>) -> impl Iterator<Item = (String, String)> {
    let pairs = list.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| {
        (name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
    })
}
