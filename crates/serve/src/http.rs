//! The HTTP routes. `openapi.json` describes them.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::body::Unread;
use crate::call::{Call, Reply};
use crate::refusal::Refusal;
use crate::server::State;
use crate::tensors::http::JSON_LENGTH;
use crate::{instances, tensors};

const JSON: &str = "application/json";
const OPENAPI: &str = include_str!("../openapi.json");

type Response = hyper::Response<Full<Bytes>>;

/// A model's name and version, as the path spells them.
type Model<'a> = (&'a str, Option<&'a str>);

enum Route<'a> {
    Live,
    Ready,
    Metrics,
    OpenApi,
    Models,
    Inputs(Model<'a>),
    Predict(Model<'a>),
    Server,
    Metadata(Model<'a>),
    ModelReady(Model<'a>),
    Infer(Model<'a>),
}

fn route(path: &str) -> Option<Route<'_>> {
    let parts: Vec<_> = path.trim_matches('/').splitn(7, '/').collect();
    Some(match parts[..] {
        ["v2", "health", "live"] => Route::Live,
        ["v2", "health", "ready"] => Route::Ready,
        ["metrics"] => Route::Metrics,
        ["openapi.json"] => Route::OpenApi,
        ["v1", "models"] => Route::Models,
        ["v1", "models", last] => {
            match last.strip_suffix(":predict").or(last.strip_suffix("%3Apredict")) {
                Some(name) => Route::Predict((name, None)),
                None => Route::Inputs((last, None)),
            }
        }
        ["v2"] => Route::Server,
        ["v2", "models", name, ref rest @ ..] => {
            let (model, rest) = match rest {
                ["versions", version, rest @ ..] => ((name, Some(*version)), rest),
                rest => ((name, None), rest),
            };
            match rest {
                [] => Route::Metadata(model),
                ["ready"] => Route::ModelReady(model),
                ["infer"] => Route::Infer(model),
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn json(status: StatusCode, value: Value) -> Response {
    respond(status, JSON, format!("{value}\n"))
}

fn refuse(Refusal { status, message }: Refusal) -> Response {
    let mut response = json(status, json!({ "error": message }));
    let (name, value) = match status {
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            (header::RETRY_AFTER, "1")
        }
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub(crate) async fn handle(state: &Arc<State>, request: Request<Incoming>) -> Response {
    let ((head, body), began) = (request.into_parts(), Instant::now());
    let (body, path) = (Unread::from(body), head.uri.path());
    let Some(route) = route(path) else {
        return refuse(Refusal::not_found(format!(
            "there is no route {path}; /openapi.json lists them"
        )));
    };
    let scoring = match route {
        Route::Predict(_) => Some("predict"),
        Route::Infer(_) => Some("infer"),
        _ => None,
    };
    let allowed = if scoring.is_some() { Method::POST } else { Method::GET };
    if head.method != allowed && (scoring.is_some() || head.method != Method::HEAD) {
        let message = format!("{path} takes {allowed}, not {}", head.method);
        let mut response = refuse(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message));
        response
            .headers_mut()
            .insert(header::ALLOW, allowed.as_str().parse().expect("a method's name"));
        return response;
    }
    let response = answer(state, route, &head.headers, body).await.unwrap_or_else(refuse);
    scoring.inspect(|route| state.metrics.count_request(route, response.status(), began));
    response
}

async fn answer(
    state: &Arc<State>,
    route: Route<'_>,
    headers: &HeaderMap,
    body: Unread,
) -> Result<Response, Refusal> {
    // Kubernetes' probes cannot keep a secret.
    if !matches!(route, Route::Live | Route::Ready) {
        state.check_token(headers)?;
    }
    let find =
        |(name, version): Model| state.find(&percent_decode_str(name).decode_utf8_lossy(), version);
    let readiness = if state.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let value = match route {
        Route::Live => return Ok(respond(StatusCode::OK, JSON, "{\"live\":true}\n")),
        Route::Ready => {
            let is_ready = readiness.is_success();
            return Ok(json(readiness, json!({ "live": true, "ready": is_ready })));
        }
        Route::ModelReady(model) => {
            let name = &find(model)?.signature.name;
            return Ok(json(readiness, json!({ "name": name, "ready": readiness.is_success() })));
        }
        Route::Metrics => {
            let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            return Ok(respond(StatusCode::OK, kind, state.render_metrics()));
        }
        Route::OpenApi => return Ok(respond(StatusCode::OK, JSON, OPENAPI)),
        Route::Models => json!({ "models": [state.served()?.signature.name] }),
        Route::Inputs(model) => instances::metadata(&find(model)?.signature),
        Route::Server => {
            json!({ "name": tensors::PLATFORM, "version": env!("CARGO_PKG_VERSION"), "extensions": tensors::EXTENSIONS })
        }
        Route::Metadata(model) => {
            let signature = &find(model)?.signature;
            let tensor = |(name, datatype, shape)| json!({ "name": name, "datatype": datatype, "shape": shape });
            let [inputs, outputs] = tensors::describe(signature)
                .map(|all| all.into_iter().map(tensor).collect::<Value>());
            json!({
                "name": signature.name,
                "versions": [signature.version],
                "platform": tensors::PLATFORM,
                "inputs": inputs,
                "outputs": outputs,
            })
        }
        Route::Predict(model) | Route::Infer(model) => {
            find(model)?;
            if let Some(coding) =
                headers.get(header::CONTENT_ENCODING).filter(|coding| *coding != "identity")
            {
                let message =
                    format!("the body has the Content-Encoding {coding:?}; send it uncompressed");
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
            let json_length = headers.get(JSON_LENGTH).map(|length| {
                let length = length.to_str().ok().and_then(|length| length.parse().ok());
                length.ok_or_else(|| {
                    Refusal::bad("Inference-Header-Content-Length is not a number of bytes")
                })
            });
            let (json_length, (bytes, held)) =
                (json_length.transpose()?, state.receive(body).await?);
            let call = if matches!(route, Route::Predict(_)) {
                Call::Predict(bytes)
            } else {
                Call::Infer(bytes, json_length)
            };
            let Reply::Http(body, json_length) = state.ask(call, model.1, held.into()).await?
            else {
                unreachable!("a call is answered in its own protocol")
            };
            let mut response = respond(
                StatusCode::OK,
                json_length.map_or(JSON, |_| "application/octet-stream"),
                body,
            );
            json_length.map(|length| response.headers_mut().insert(JSON_LENGTH, length.into()));
            return Ok(response);
        }
    };
    Ok(json(StatusCode::OK, value))
}
