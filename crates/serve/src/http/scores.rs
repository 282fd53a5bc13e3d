//! The routes that take `POST`, and answer with scores or recommendations.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::request::{HttpRequest, ModelPath, without_verb};
use super::response::{JSON, ok};
use crate::body::ReceivedBody;
use crate::protocol::{RawRequest, Reply};
use crate::refusal::Refusal;
use crate::state::ServerState;
use crate::tensors::http::{HttpReply, JSON_LENGTH};

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// `POST /v1/models/NAME:predict`.
    Predict,
    /// `POST /v1/models/NAME:recommend`.
    Recommend,
    /// `POST /v2/models/NAME/infer`, with or without a version.
    Infer,
}

impl Route {
    /// The end of its path, and its label in the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Route::Predict => "predict",
            Route::Recommend => "recommend",
            Route::Infer => "infer",
        }
    }
}

pub(super) async fn infer(State(state): State<Arc<ServerState>>, request: HttpRequest) -> Response {
    answer(&state, Route::Infer, request).await
}

pub(super) async fn answer(state: &ServerState, route: Route, request: HttpRequest) -> Response {
    let began = Instant::now();
    let response = score(state, route, request).await.into_response();
    state.metrics.count_request(route.name(), response.status(), began);
    response
}

async fn score(
    state: &ServerState,
    route: Route,
    request: HttpRequest,
) -> Result<Response, Refusal> {
    let HttpRequest { head, body } = request;
    state.check_token(&head.headers)?;
    let path = head.uri.path();
    let wanted = ModelPath::of(without_verb(path, route.name()).unwrap_or(path));
    wanted.find(&state.model)?;
    check_uncompressed(&head.headers)?;
    let json_length = json_length(&head.headers)?;

    let ReceivedBody { bytes, reservation } = state.receive(body).await?;
    let raw = match route {
        Route::Predict => RawRequest::Predict(bytes),
        Route::Recommend => RawRequest::Recommend(bytes),
        Route::Infer => RawRequest::Infer { body: bytes, json_length },
    };
    match state.scheduler.score(raw, wanted.version, Arc::new(reservation)).await? {
        Reply::Http(reply) => Ok(respond(reply)),
        Reply::Grpc(_) => unreachable!("a request is answered in its own protocol"),
    }
}

fn check_uncompressed(headers: &HeaderMap) -> Result<(), Refusal> {
    if let Some(coding) = headers.get(header::CONTENT_ENCODING)
        && coding != "identity"
    {
        let message = format!("the body has the Content-Encoding {coding:?}; send it uncompressed");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(())
}

/// The length of the body's JSON, if binary tensors follow it.
fn json_length(headers: &HeaderMap) -> Result<Option<usize>, Refusal> {
    let Some(value) = headers.get(JSON_LENGTH) else { return Ok(None) };
    match value.to_str().unwrap_or_default().parse() {
        Ok(length) => Ok(Some(length)),
        Err(_) => Err(Refusal::bad("Inference-Header-Content-Length is not a number of bytes")),
    }
}

fn respond(reply: HttpReply) -> Response {
    let Some(json_length) = reply.json_length else { return ok(JSON, reply.body) };
    let mut response = ok("application/octet-stream", reply.body);
    response.headers_mut().insert(JSON_LENGTH, json_length.into());
    response
}
