//! Lists of host globs.

use globset::{Glob, GlobSet};
use serde::Deserialize;

/// Host globs such as `*.example.com`. Case, a final dot and the spelling of an address do not count.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct HostList {
    patterns: Vec<String>,
    globs: GlobSet,
}

impl HostList {
    pub fn matches(&self, host: &str) -> bool {
        !self.is_empty() && self.globs.is_match(canonical(host))
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The globs as they were written.
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    /// Adds more globs, or says which of them is not one.
    pub fn extend(&mut self, patterns: impl IntoIterator<Item = String>) -> Result<(), String> {
        *self = Self::try_from(self.patterns.iter().cloned().chain(patterns).collect::<Vec<_>>())?;
        Ok(())
    }
}

impl TryFrom<Vec<String>> for HostList {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let mut globs = GlobSet::builder();
        for pattern in &patterns {
            let host = canonical(pattern);
            // Such an entry could never match, and in `deny` that would go unnoticed.
            let stray =
                host.contains(['/', '@', ' ']) || (host.contains(':') && host.parse::<std::net::Ipv6Addr>().is_err());
            if host.is_empty() || host.starts_with('.') || stray {
                return Err(format!(
                    "`{pattern}` is not a host glob like `example.com` or `*.example.com`, with no scheme, port or path"
                ));
            }
            globs.add(Glob::new(&host).map_err(|error| format!("`{pattern}` is not a glob: {}", error.kind()))?);
        }
        Ok(Self { globs: globs.build().map_err(|error| error.to_string())?, patterns })
    }
}

/// Lower case, Punycode, no final dot, and an address in its usual form without brackets.
fn canonical(host: &str) -> String {
    let host = host.trim_end_matches('.');
    let address = host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>();
    match address {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => url::Host::parse(host).map_or_else(|_| host.to_lowercase(), |host| host.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_matches_however_it_is_spelled() {
        let list = HostList::try_from(["*.Example.com", "bücher.test", "::1", "192.0.2.7"].map(String::from).to_vec());
        let list = list.unwrap();
        for host in ["a.example.com", "A.B.EXAMPLE.COM.", "xn--bcher-kva.test", "[0:0::1]", "[::ffff:192.0.2.7]"] {
            assert!(list.matches(host), "{host}");
        }
        for host in ["example.com", "badexample.com", "a.example.com.evil.test", ""] {
            assert!(!list.matches(host), "{host}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused() {
        for pattern in ["https://example.com", "example.com:443", "example.com/x", ".example.com", "", "a{b"] {
            assert!(HostList::try_from(vec![pattern.to_owned()]).is_err(), "{pattern}");
        }
    }
}
