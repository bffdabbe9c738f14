//! Keeps real credentials out of the sandbox: the agent holds placeholders, which the proxy redeems.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use globset::{GlobBuilder, GlobSet};
use http::header::HOST;
use http::{HeaderValue, Method, Request};

use super::PLACEHOLDER_END;
use crate::config::{Config, HostList};
use crate::inspect::secrets::{self, Name, Secret, Shape};
use crate::net::Target;

/// A shorter value under a secret's name is a switch or a number.
const MIN_SECRET_BYTES: usize = 8;
/// The most of a token that can be its issuer's prefix.
const MAX_PREFIX_BYTES: usize = 13;

/// The secrets of the launch environment. It has no `Debug`, so that they cannot be printed by accident.
#[derive(Default)]
pub struct Credentials {
    held: Vec<Held>,
    withheld: Vec<String>,
}

struct Held {
    name: String,
    value: String,
    placeholder: String,
    hosts: Vec<HostList>,
    /// What is known of an agent's key, which also goes to its issuer.
    key: Option<Secret>,
    /// The user has been told that a request went out with the placeholder.
    was_left: AtomicBool,
}

impl Credentials {
    /// `keys` are the variables that hold the agent's key for its model.
    pub fn sort(config: &Config, environment: &BTreeMap<String, String>, keys: &[String]) -> Self {
        let settings = &config.settings;
        let (passed, ignored) = (globs(&settings.sandbox.pass_env), globs(&settings.secrets.ignore));
        let named: Vec<_> = settings.secrets.hosts.iter().map(|(name, hosts)| (globs([name]), hosts)).collect();
        let candidates = environment.iter().filter(|(name, value)| !passed.is_match(name) && !value.trim().is_empty());
        let (mut sorted, mut plain, mut values) = (Self::default(), Vec::new(), Vec::new());
        for (name, value) in candidates {
            let (value, is_key) = (value.trim(), keys.contains(name));
            let secret = secrets::find_in_variable(name, value).into_iter().find(|secret| !secret.publishable);
            let own_hosts = named.iter().filter(|(names, _)| names.is_match(name)).map(|(_, hosts)| (*hosts).clone());
            let hosts: Vec<_> = own_hosts.chain(is_key.then(|| settings.network.model_hosts.clone())).collect();
            values.extend(secret.iter().filter(|_| !ignored.is_match(name)).map(|secret| secret.value.clone()));
            if !hosts.is_empty() {
                let placeholder = placeholder(name, value, secret.as_ref());
                let key = secret.filter(|_| is_key);
                sorted.held.push(Held {
                    name: name.clone(),
                    value: value.to_owned(),
                    placeholder,
                    hosts,
                    key,
                    was_left: false.into(),
                });
            } else if !ignored.is_match(name) {
                match secret.is_some() || is_named_as_secret(name, value) {
                    true => sorted.withheld.push(name.clone()),
                    false => plain.push((name, value)),
                }
            }
        }
        values.retain(|value| secrets::is_random(value));
        let copies = plain.into_iter().filter(|(_, text)| values.iter().any(|value| text.contains(value)));
        sorted.withheld.extend(copies.map(|(name, _)| name.clone()));
        sorted
    }

    /// The changes to the agent's environment.
    pub fn variables(&self) -> impl Iterator<Item = (String, Option<String>)> {
        let held = self.held.iter().map(|held| (held.name.clone(), Some(held.placeholder.clone())));
        // Git refuses to start when one of its numbered variables is missing.
        let removal = |name: &String| (name.clone(), name.starts_with("GIT_CONFIG_").then(String::new));
        held.chain(self.withheld.iter().map(removal))
    }

    pub fn withheld(&self) -> &[String] {
        &self.withheld
    }

    /// Puts real values into the credential headers of a request that is about to be sent.
    pub fn redeem<B>(&self, request: &mut Request<B>, notify: impl Fn(&str)) {
        let Some(target) = (!self.held.is_empty()).then(|| Target::of(request.uri())).flatten() else { return };
        // One address can serve many sites, and `TRACE` sends the headers back.
        let is_fronted = request.headers().get_all(HOST).iter().any(|host| {
            let named = host.as_bytes().try_into().ok().and_then(|authority| Target::new(&authority, true));
            named.is_none_or(|named| named.host != target.host)
        });
        if is_fronted || request.method() == Method::TRACE {
            return;
        }
        for held in self.held.iter().filter(|held| held.belongs_with(&target.name())) {
            for (_, header) in
                request.headers_mut().iter_mut().filter(|(name, _)| Name::new(name.as_str()).is_credential())
            {
                match held.redeem(header) {
                    Some(redeemed) if target.tls => *header = redeemed,
                    Some(_) if !held.was_left.swap(true, Ordering::Relaxed) => notify(&format!(
                        "`{target}` got the placeholder for {}, since real values go only over TLS; see `[sandbox] pass_env`",
                        held.name
                    )),
                    _ => {}
                }
            }
        }
    }
}

impl Held {
    fn belongs_with(&self, host: &str) -> bool {
        self.hosts.iter().any(|hosts| hosts.matches(host))
            || self.key.as_ref().is_some_and(|key| key.belongs_with(host))
    }

    fn redeem(&self, header: &HeaderValue) -> Option<HeaderValue> {
        let swap = |text: &str| text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, &self.value));
        let text = header.to_str().ok()?;
        let redeemed = match text.split_once(' ') {
            Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => {
                let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
                format!("{scheme} {}", BASE64_STANDARD.encode(swap(&login)?))
            }
            _ => swap(text)?,
        };
        let mut redeemed = HeaderValue::try_from(redeemed).ok()?;
        redeemed.set_sensitive(true);
        Some(redeemed)
    }
}

/// It is the same in every run, and keeps the issuer's prefix, which some clients check.
fn placeholder(name: &str, value: &str, secret: Option<&Secret>) -> String {
    let is_token = secret.is_some_and(|secret| secret.shape == Shape::Token && secret.value == value);
    let start = value.get(..MAX_PREFIX_BYTES).filter(|_| is_token).unwrap_or_default();
    let is_word = |word: &&str| word.ends_with(['-', '_']) && !word.contains(|it: char| it.is_ascii_uppercase());
    let prefix: String = start.split_inclusive(['-', '_']).take_while(is_word).collect();
    format!("{prefix}withheld...{name}{PLACEHOLDER_END}")
}

/// A value may look harmless and still be the password.
fn is_named_as_secret(name: &str, value: &str) -> bool {
    let is_header = name.starts_with("GIT_CONFIG_") && value.to_ascii_lowercase().contains("authorization:");
    let name = Name::new(name);
    is_header
        || (name.is_secret() && !name.is_publishable() && value.len() >= MIN_SECRET_BYTES && !value.starts_with('/'))
}

fn globs<'a>(patterns: impl IntoIterator<Item = &'a String>) -> GlobSet {
    let globs = patterns.into_iter().filter_map(|name| GlobBuilder::new(name).case_insensitive(true).build().ok());
    GlobSet::new(globs).unwrap_or_default()
}
