//! Requests to token services, and what is read from their answers.

use bytes::Bytes;
use hyper::StatusCode;
use object_store::client::{HttpClient, HttpRequest};
use serde_json::Value;

use crate::error::cause;

pub(super) type TokenError = Box<dyn std::error::Error + Send + Sync>;

/// A failure of the network or of a token service, which may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Transient(String);

/// Sends a request, and returns the body of a successful answer.
pub(super) async fn fetch(http: &HttpClient, request: HttpRequest) -> Result<Bytes, TokenError> {
    let host = request.uri().host().unwrap_or_default().to_owned();
    let broke = |error| Transient(format!("{host}: {}", cause(&error)));
    let (head, body) = http.execute(request).await.map_err(broke)?.into_parts();
    let body = body.bytes().await.map_err(broke)?;
    if head.status.is_success() {
        return Ok(body);
    }
    // Only these fields are shown, since the rest may quote a token.
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let said = [&answer["error_description"], &answer["error"]["message"], &answer["error"]];
    let said = said.into_iter().find_map(Value::as_str).unwrap_or_default();
    let why = format!("{host} answers with status code: {}: {said}", head.status);
    let is_transient = head.status.is_server_error()
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&head.status);
    Err(if is_transient { Transient(why).into() } else { why.into() })
}

pub(super) fn text_field(json: &Value, name: &str) -> Result<String, TokenError> {
    Ok(json[name].as_str().ok_or_else(|| format!("there is no \"{name}\""))?.to_owned())
}

/// Checks a URL, since the client would panic at one that is not whole.
pub(super) fn web_address(text: &str) -> Result<String, TokenError> {
    let url = url::Url::parse(text).map_err(|error| format!("\"{text}\" is no URL: {error}"))?;
    Ok(url.into())
}
