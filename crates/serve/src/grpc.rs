//! The gRPC port: its router, and the Open Inference Protocol's service.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_server::{self, HealthServer};

use crate::body::{ReceivedBody, UnreadBody};
use crate::health::HealthService;
use crate::memory::Reservation;
use crate::proto::grpc_inference_service_server::{
    GrpcInferenceService, GrpcInferenceServiceServer, SERVICE_NAME,
};
use crate::proto::model_metadata_response::TensorMetadata;
use crate::proto::*;
use crate::protocol::{RawRequest, Reply};
use crate::refusal::Refusal;
use crate::state::ServerState;
use crate::tensors::metadata::{self, TensorDescription};
use crate::{limits, tensors};

/// The `route` label of gRPC's requests in the metrics.
const ROUTE_LABEL: &str = "grpc";
/// Before a message come a byte that says whether it is compressed, and four with its length.
const FRAME_HEADER_BYTES: usize = 5;

const METHODS: [&str; 6] =
    ["ServerLive", "ServerReady", "ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer"];

pub(crate) fn router(state: &Arc<ServerState>) -> Router {
    let health = HealthServer::new(HealthService(state.clone()));
    let inference = GrpcInferenceServiceServer::from_arc(state.clone())
        .max_decoding_message_size(limits::BODY_BYTES);
    let health_methods = format!("/{}/{{*method}}", health_server::SERVICE_NAME);
    let mut router = Router::new().route_service(&health_methods, health);
    for method in METHODS {
        router = router.route_service(&format!("/{SERVICE_NAME}/{method}"), inference.clone());
    }
    router.route_layer(middleware::from_fn_with_state(state.clone(), admit)).fallback(no_method)
}

async fn no_method(body: Body) -> axum::response::Response {
    drop(UnreadBody::new(body));
    Status::unimplemented(format!("the methods here are {}", METHODS.join(", "))).into_http()
}

/// What [`admit`] passes on to a method, in the request's extensions.
#[derive(Clone)]
struct Admission {
    /// When the request's headers arrived.
    began: Instant,
    reservation: Arc<Reservation>,
}

/// Receives a call's message under the same limits as an HTTP body, before tonic decodes it.
async fn admit(
    State(state): State<Arc<ServerState>>,
    request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    let began = Instant::now();
    let (mut head, body) = request.into_parts();
    match receive_message(&state, &head, UnreadBody::new(body)).await {
        Ok(ReceivedBody { bytes, reservation }) => {
            head.extensions.insert(Admission { began, reservation: Arc::new(reservation) });
            next.run(axum::extract::Request::from_parts(head, Body::from(bytes))).await
        }
        Err(refusal) => {
            if inference_method(&head) == Some("ModelInfer") {
                state.metrics.count_request(ROUTE_LABEL, refusal.status, began);
            }
            Status::from(refusal).into_http()
        }
    }
}

/// The method that a call names, or `None` for a call of the health service.
fn inference_method(head: &Parts) -> Option<&str> {
    head.uri.path().strip_prefix('/')?.strip_prefix(SERVICE_NAME)?.strip_prefix('/')
}

async fn receive_message(
    state: &ServerState,
    head: &Parts,
    body: UnreadBody,
) -> Result<ReceivedBody, Refusal> {
    // Kubernetes' probes cannot keep a secret.
    let is_probe = matches!(inference_method(head), None | Some("ServerLive" | "ServerReady"));
    if !is_probe {
        state.check_token(&head.headers)?;
    }
    let mut body = state.receive(body).await?;
    // A message that is compressed, or has no whole header, is left for tonic to refuse.
    if let Some((header, message)) = body.bytes.split_first_chunk::<FRAME_HEADER_BYTES>()
        && let [0, length @ ..] = *header
    {
        if u32::from_be_bytes(length) as usize != message.len() {
            return Err(Refusal::bad("the request must be one whole gRPC message"));
        }
        body.reservation.grow(tensors::grpc::check_size(message)?)?;
    }
    Ok(body)
}

/// An empty version in a message means that any will do.
fn wanted_version(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

fn tensor_metadata(tensor: TensorDescription) -> TensorMetadata {
    TensorMetadata { name: tensor.name, datatype: tensor.datatype.into(), shape: tensor.shape }
}

async fn infer(
    state: &ServerState,
    mut request: ModelInferRequest,
    reservation: Arc<Reservation>,
) -> Result<ModelInferResponse, Refusal> {
    let version = std::mem::take(&mut request.model_version);
    let version = wanted_version(&version);
    state.model.find(&request.model_name, version)?;
    match state.scheduler.score(RawRequest::Grpc(request), version, reservation).await? {
        Reply::Grpc(response) => Ok(response),
        Reply::Http(_) => unreachable!("a request is answered in its own protocol"),
    }
}

type GrpcResult<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl GrpcInferenceService for ServerState {
    async fn server_live(&self, _: Request<ServerLiveRequest>) -> GrpcResult<ServerLiveResponse> {
        Ok(Response::new(ServerLiveResponse { live: true }))
    }

    async fn server_ready(
        &self,
        _: Request<ServerReadyRequest>,
    ) -> GrpcResult<ServerReadyResponse> {
        Ok(Response::new(ServerReadyResponse { ready: self.is_ready() }))
    }

    async fn model_ready(
        &self,
        request: Request<ModelReadyRequest>,
    ) -> GrpcResult<ModelReadyResponse> {
        let ModelReadyRequest { name, version } = request.get_ref();
        let ready = self.is_ready() && self.model.find(name, wanted_version(version)).is_ok();
        Ok(Response::new(ModelReadyResponse { ready }))
    }

    async fn server_metadata(
        &self,
        _: Request<ServerMetadataRequest>,
    ) -> GrpcResult<ServerMetadataResponse> {
        Ok(Response::new(ServerMetadataResponse {
            name: metadata::PLATFORM.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            extensions: metadata::EXTENSIONS.map(String::from).into(),
        }))
    }

    async fn model_metadata(
        &self,
        request: Request<ModelMetadataRequest>,
    ) -> GrpcResult<ModelMetadataResponse> {
        let ModelMetadataRequest { name, version } = request.get_ref();
        let signature = &self.model.find(name, wanted_version(version))?.signature;
        Ok(Response::new(ModelMetadataResponse {
            name: signature.name.clone(),
            versions: vec![signature.version.clone()],
            platform: metadata::PLATFORM.into(),
            inputs: metadata::inputs(signature).into_iter().map(tensor_metadata).collect(),
            outputs: metadata::outputs(signature).into_iter().map(tensor_metadata).collect(),
        }))
    }

    async fn model_infer(
        &self,
        mut request: Request<ModelInferRequest>,
    ) -> GrpcResult<ModelInferResponse> {
        let Admission { began, reservation } =
            request.extensions_mut().remove().expect("`admit` has put it there");
        let result = infer(self, request.into_inner(), reservation).await;
        let status = match &result {
            Ok(_) => StatusCode::OK,
            Err(refusal) => refusal.status,
        };
        self.metrics.count_request(ROUTE_LABEL, status, began);
        Ok(Response::new(result?))
    }
}
