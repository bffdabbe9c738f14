//! The settings that are credentials: keys, header values and passwords in URLs.

use toml::Value;

const HIDDEN: &str = "(hidden)";

/// The value of a key as others may see it.
pub fn without_credentials(key: &str, value: &Value) -> Value {
    match value {
        Value::Table(headers) if key.ends_with("headers") => {
            Value::Table(headers.keys().map(|name| (name.clone(), HIDDEN.into())).collect())
        }
        Value::Table(inner) => {
            Value::Table(inner.iter().map(|(name, value)| (name.clone(), without_credentials(name, value))).collect())
        }
        Value::String(_) if key.ends_with("_key") => HIDDEN.into(),
        Value::String(url) => {
            url.rsplit_once('@').map_or_else(|| value.clone(), |(_, host)| format!("{HIDDEN}@{host}").into())
        }
        _ => value.clone(),
    }
}
