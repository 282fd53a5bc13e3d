//! HTTP responses, and the form that a refusal takes as one.

use axum::body::Body;
use axum::http::header::{self, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::refusal::Refusal;

pub(super) const JSON: &str = "application/json";

/// A response with the status 200.
pub(super) fn ok(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn json(status: StatusCode, value: Value) -> Response {
    let mut response = ok(JSON, format!("{value}\n"));
    *response.status_mut() = status;
    response
}

pub(super) fn wrong_method(path: &str, sent: &Method, allowed: Method) -> Response {
    let message = format!("{path} takes {allowed}, not {sent}");
    let mut response = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message).into_response();
    let allowed = allowed.as_str().parse().expect("a method's name");
    response.headers_mut().insert(header::ALLOW, allowed);
    response
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = json(self.status, json!({ "error": self.message }));
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            }
            _ => {}
        }
        response
    }
}
