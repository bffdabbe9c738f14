//! The model channel: inference requests to the agent's model hosts.

use std::sync::Arc;

use async_trait::async_trait;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};

use super::Pulse;
use super::http::{Body, Forwarder, Interceptor, Refusal, body};
use crate::guard::Guard;

/// The largest request that is judged, after decoding.
const MAX_REQUEST_BYTES: usize = 64 << 20;

pub struct ModelChannel {
    pub guard: Arc<Guard>,
    pub pulse: Arc<Pulse>,
}

#[async_trait]
impl Interceptor for ModelChannel {
    fn claims(&self, request: &Parts) -> bool {
        let hosts = &self.guard.config().settings.network.model_hosts;
        request.method == Method::POST
            && request.uri.host().is_some_and(|host| hosts.matches(host))
            && request.uri.path().trim_end_matches("/count_tokens").ends_with("/v1/messages")
    }

    async fn exchange(&self, request: Request<Body>, forwarder: &Forwarder) -> Response<Body> {
        match self.admit(request).await {
            Ok(request) => forwarder.send(request).await,
            Err(error) => Refusal::new(StatusCode::BAD_REQUEST, error).into(),
        }
    }
}

impl ModelChannel {
    async fn admit(&self, request: Request<Body>) -> anyhow::Result<Request<Body>> {
        let (head, body) = request.into_parts();
        let bytes = body::read(body, MAX_REQUEST_BYTES).await?;
        let request = crate::text::json(&body::decode(&head.headers, &bytes, MAX_REQUEST_BYTES)?)?;
        let offers_tools = request.pointer("/tools/0").is_some();
        anyhow::ensure!(self.pulse.model_requested(offers_tools).await, "no hook has fired");
        Ok(Request::from_parts(head, Body::from(http_body_util::Full::new(bytes))))
    }
}
