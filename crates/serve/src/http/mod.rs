//! The HTTP port's router. `openapi.json` describes its routes.
//!
//! A request is refused for its path first, then for its method, and then for its token.

mod pages;
mod request;
mod response;
mod scores;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use tonic::codegen::Service;

use self::pages::Page;
use self::request::{HttpRequest, SentUri};
use self::response::wrong_method;
use self::scores::Route;
use crate::refusal::Refusal;
use crate::state::ServerState;

pub(crate) fn router(state: &Arc<ServerState>) -> Router {
    let mut routes = Router::new()
        .route("/v2/health/live", probe(pages::live))
        .route("/v2/health/ready", probe(pages::ready))
        .route("/metrics", guarded(pages::metrics))
        .route("/openapi.json", guarded(pages::openapi))
        .route("/v1/models", guarded(pages::model_names))
        .route("/v1/models/{name}", any(v1_model))
        .route("/v2", guarded(pages::server_metadata));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        routes = routes
            .route(model, guarded(pages::model_metadata))
            .route(&format!("{model}/ready"), guarded(pages::model_ready))
            .route(&format!("{model}/infer"), post(scores::infer).fallback(only_post));
    }
    let exact = routes.clone().fallback(no_route).with_state(state.clone());
    routes.fallback(|request| route_trimmed(exact, request)).with_state(state.clone())
}

/// Routes `GET` and `HEAD` to a page that needs no token, since Kubernetes' probes cannot keep one.
fn probe(page: fn(&ServerState) -> Response) -> MethodRouter<Arc<ServerState>> {
    let handler =
        move |State(state): State<Arc<ServerState>>, _: HttpRequest| async move { page(&state) };
    get(handler).fallback(only_get)
}

/// Routes `GET` and `HEAD` to a page that needs the token.
fn guarded(page: Page) -> MethodRouter<Arc<ServerState>> {
    let handler = move |State(state): State<Arc<ServerState>>, request: HttpRequest| async move {
        show(page, &state, &request)
    };
    get(handler).fallback(only_get)
}

fn show(page: Page, state: &ServerState, request: &HttpRequest) -> Result<Response, Refusal> {
    state.check_token(&request.head.headers)?;
    page(state, request.head.uri.path())
}

/// `/v1/models/NAME`, with or without `:predict` or `:recommend`, is one route to axum, which matches
/// only whole segments of a path.
async fn v1_model(state: State<Arc<ServerState>>, request: HttpRequest) -> Response {
    let has_verb =
        |route: &Route| request::without_verb(request.head.uri.path(), route.name()).is_some();
    let route = [Route::Predict, Route::Recommend].into_iter().find(has_verb);
    match request.head.method {
        Method::POST if let Some(route) = route => scores::answer(&state, route, request).await,
        _ if route.is_some() => only_post(request).await,
        Method::GET | Method::HEAD => show(pages::model_inputs, &state, &request).into_response(),
        _ => only_get(request).await,
    }
}

async fn only_get(request: HttpRequest) -> Response {
    wrong_method(request.sent_path(), &request.head.method, Method::GET)
}

async fn only_post(request: HttpRequest) -> Response {
    wrong_method(request.sent_path(), &request.head.method, Method::POST)
}

async fn no_route(request: HttpRequest) -> Refusal {
    let path = request.sent_path();
    Refusal::not_found(format!("there is no route {path}; /openapi.json lists them"))
}

/// Gives a path that matches no route a second try, without spare slashes at its ends.
async fn route_trimmed(mut exact: Router, mut request: Request) -> Response {
    let trimmed = format!("/{}", request.uri().path().trim_matches('/'));
    if let Ok(trimmed) = Uri::try_from(trimmed) {
        let sent = std::mem::replace(request.uri_mut(), trimmed);
        request.extensions_mut().insert(SentUri(sent));
    }
    let Ok(response) = exact.call(request).await;
    response
}
