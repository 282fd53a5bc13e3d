//! The routes that take `GET`: health, metrics and metadata.

use axum::http::StatusCode;
use axum::response::Response;
use serde_json::json;

use super::request::ModelPath;
use super::response::{JSON, json, ok};
use crate::refusal::Refusal;
use crate::state::ServerState;
use crate::tensors::metadata;
use crate::{instances, recommend};

const OPENAPI: &str = include_str!("../../openapi.json");
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers a request for `path` that has shown the token.
pub(super) type Page = fn(state: &ServerState, path: &str) -> Result<Response, Refusal>;

fn readiness_status(is_ready: bool) -> StatusCode {
    if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

pub(super) fn live(_: &ServerState) -> Response {
    ok(JSON, "{\"live\":true}\n")
}

pub(super) fn ready(state: &ServerState) -> Response {
    let is_ready = state.is_ready();
    json(readiness_status(is_ready), json!({ "live": true, "ready": is_ready }))
}

pub(super) fn metrics(state: &ServerState, _: &str) -> Result<Response, Refusal> {
    Ok(ok(OPEN_METRICS, state.render_metrics()))
}

pub(super) fn openapi(_: &ServerState, _: &str) -> Result<Response, Refusal> {
    Ok(ok(JSON, OPENAPI))
}

pub(super) fn model_names(state: &ServerState, _: &str) -> Result<Response, Refusal> {
    let model = state.model.get()?;
    Ok(json(StatusCode::OK, json!({ "models": [model.signature.name] })))
}

/// Describes a model for the JSON routes.
pub(super) fn model_inputs(state: &ServerState, path: &str) -> Result<Response, Refusal> {
    let model = ModelPath::of(path).find(&state.model)?;
    let mut description = instances::metadata(&model.signature);
    if let Ok(version) = state.recommender.get() {
        description["recommend"] = recommend::metadata(&version);
    }
    Ok(json(StatusCode::OK, description))
}

pub(super) fn server_metadata(_: &ServerState, _: &str) -> Result<Response, Refusal> {
    let description = json!({
        "name": metadata::PLATFORM,
        "version": env!("CARGO_PKG_VERSION"),
        "extensions": metadata::EXTENSIONS,
    });
    Ok(json(StatusCode::OK, description))
}

/// Describes a model for the Open Inference Protocol.
pub(super) fn model_metadata(state: &ServerState, path: &str) -> Result<Response, Refusal> {
    let signature = &ModelPath::of(path).find(&state.model)?.signature;
    let description = json!({
        "name": signature.name,
        "versions": [signature.version],
        "platform": metadata::PLATFORM,
        "inputs": metadata::inputs(signature),
        "outputs": metadata::outputs(signature),
    });
    Ok(json(StatusCode::OK, description))
}

pub(super) fn model_ready(state: &ServerState, path: &str) -> Result<Response, Refusal> {
    let is_ready = state.is_ready();
    let name = &ModelPath::of(path).find(&state.model)?.signature.name;
    Ok(json(readiness_status(is_ready), json!({ "name": name, "ready": is_ready })))
}
