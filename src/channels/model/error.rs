//! Sondera's own errors, in a shape from which the clients of every API show the message.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use crate::channels::http::Body;

pub fn response(status: StatusCode, reason: &str) -> Response<Body> {
    let mut response = Response::new(Body::from(json(reason)));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// The last event of a stream. The lines before it end an event that was begun.
pub fn event(reason: &str) -> Bytes {
    format!("\nevent: error\ndata: {}\n\n", json(reason)).into()
}

fn json(reason: &str) -> String {
    json!({"type": "error", "error": {"type": "invalid_request_error", "message": reason}, "message": reason})
        .to_string()
}
