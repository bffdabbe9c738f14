//! The few things that the proxy reads from headers or takes out of them.

use std::mem;

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, PROXY_AUTHORIZATION, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Version};

pub fn is_websocket(headers: &HeaderMap) -> bool {
    tokens(headers, &UPGRADE).any(|protocol| protocol == "websocket")
}

/// The items of a list header, in lower case.
pub fn tokens(headers: &HeaderMap, name: &HeaderName) -> impl Iterator<Item = String> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase()).filter(|item| !item.is_empty())
}

pub fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// The content type in lower case, without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
}

/// For a request addressed to the proxy. Inside a CONNECT these headers are meant for the server.
pub fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let mut dropped: Vec<_> = tokens(headers, &CONNECTION).filter(|name| name != UPGRADE.as_str()).collect();
    // These describe the body, which goes on as it came.
    dropped.retain(|name| name != TE.as_str() && name != CONTENT_LENGTH.as_str() && name != "transfer-encoding");
    if !headers.contains_key(UPGRADE) {
        dropped.extend([CONNECTION.to_string(), "keep-alive".to_owned()]);
    }
    remove(headers, |name| dropped.iter().any(|dropped| name == dropped.as_str()));
}

/// Makes a request's headers fit to go on.
pub fn prepare(headers: &mut HeaderMap, version: Version) {
    // After an upgrade to cleartext HTTP/2 nothing could be read. It is only an offer, so it can go.
    let offers_h2c = tokens(headers, &UPGRADE).any(|protocol| protocol == "h2c");
    remove(headers, |name| {
        name == PROXY_AUTHORIZATION
            || name == "proxy-connection"
            || (offers_h2c && (name == UPGRADE || name == CONNECTION || name == "http2-settings"))
    });
    // HTTP/2 may split cookies over several headers, which an HTTP/1 server does not expect.
    if version == Version::HTTP_2 && headers.get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
}

/// Unlike `HeaderMap::remove`, this keeps the others in order.
fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    if headers.keys().any(&unwanted) {
        let all = mem::take(headers);
        headers
            .extend(all.iter().filter(|(name, _)| !unwanted(name)).map(|(name, value)| (name.clone(), value.clone())));
    }
}
