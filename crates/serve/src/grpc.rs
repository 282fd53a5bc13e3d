//! The gRPC service.

use std::sync::Arc;
use std::time::Instant;

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Incoming;
use tonic::codegen::Service;
use tonic::{Request, Response, Status};

use crate::body::{Held, Unread};
use crate::call::{Call, Reply};
use crate::proto::grpc_inference_service_server::{
    GrpcInferenceService, GrpcInferenceServiceServer,
};
use crate::proto::model_metadata_response::TensorMetadata;
use crate::proto::*;
use crate::refusal::Refusal;
use crate::server::State;
use crate::{health, limits, tensors};

const ROUTE: &str = "grpc";
/// Before a message: whether it is compressed, and its length.
const FRAME_HEADER_BYTES: usize = 5;

/// The first two need no token, since Kubernetes' probes cannot keep a secret.
const METHODS: [&str; 6] =
    ["ServerLive", "ServerReady", "ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer"];

/// When a request's headers arrived, and its body.
#[derive(Clone)]
struct Received(Instant, Arc<Held>);

/// The message is received here, under the same limits as an HTTP body, and then handed to tonic.
pub(crate) async fn handle(
    state: &Arc<State>,
    request: hyper::Request<Incoming>,
) -> hyper::Response<tonic::body::Body> {
    let ((mut head, body), began) = (request.into_parts(), Instant::now());
    let (body, method) =
        (Unread::from(body), head.uri.path().rsplit('/').next().unwrap_or_default());
    let is_health = head.uri.path().starts_with(health::PATH);
    if !is_health && !METHODS.contains(&method) {
        return Status::unimplemented(format!("the methods here are {}", METHODS.join(", ")))
            .into_http();
    }
    let received = async {
        if !is_health && !METHODS[..2].contains(&method) {
            state.check_token(&head.headers)?;
        }
        let (bytes, mut held) = state.receive(body).await?;
        if let Some((&[0, a, b, c, d], message)) = bytes.split_first_chunk::<FRAME_HEADER_BYTES>() {
            if u32::from_be_bytes([a, b, c, d]) as usize != message.len() {
                return Err(Refusal::bad("the request must be one whole gRPC message"));
            }
            held.grow(tensors::grpc::check_size(message)?)?;
        }
        Ok::<_, Refusal>((bytes, held))
    };
    let (bytes, held) = match received.await {
        Ok(received) => received,
        Err(refusal) => {
            if method == "ModelInfer" {
                state.metrics.count_request(ROUTE, refusal.status, began);
            }
            return Status::from(refusal).into_http();
        }
    };
    if is_health {
        let request = hyper::Request::from_parts(head, Full::new(bytes));
        let Ok(response) = health::service(state).call(request).await;
        return response;
    }
    head.extensions.insert(Received(began, held.into()));
    let mut service = GrpcInferenceServiceServer::new(state.clone())
        .max_decoding_message_size(limits::BODY_BYTES);
    let Ok(response) = service.call(hyper::Request::from_parts(head, Full::new(bytes))).await;
    response
}

fn version(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl GrpcInferenceService for Arc<State> {
    async fn server_live(&self, _: Request<ServerLiveRequest>) -> Answer<ServerLiveResponse> {
        Ok(ServerLiveResponse { live: true }.into())
    }

    async fn server_ready(&self, _: Request<ServerReadyRequest>) -> Answer<ServerReadyResponse> {
        Ok(ServerReadyResponse { ready: self.is_ready() }.into())
    }

    async fn model_ready(&self, request: Request<ModelReadyRequest>) -> Answer<ModelReadyResponse> {
        let model = request.get_ref();
        let ready = self.is_ready() && self.find(&model.name, version(&model.version)).is_ok();
        Ok(ModelReadyResponse { ready }.into())
    }

    async fn server_metadata(
        &self,
        _: Request<ServerMetadataRequest>,
    ) -> Answer<ServerMetadataResponse> {
        let (name, version) = (tensors::PLATFORM.into(), env!("CARGO_PKG_VERSION").into());
        Ok(ServerMetadataResponse {
            name,
            version,
            extensions: tensors::EXTENSIONS.map(String::from).into(),
        }
        .into())
    }

    async fn model_metadata(
        &self,
        request: Request<ModelMetadataRequest>,
    ) -> Answer<ModelMetadataResponse> {
        let model = request.get_ref();
        let signature = &self.find(&model.name, version(&model.version))?.signature;
        let tensor = |(name, datatype, shape): tensors::Description| TensorMetadata {
            name,
            datatype: datatype.into(),
            shape,
        };
        let [inputs, outputs] =
            tensors::describe(signature).map(|all| all.into_iter().map(tensor).collect());
        let (name, versions) = (signature.name.clone(), vec![signature.version.clone()]);
        Ok(ModelMetadataResponse {
            name,
            versions,
            platform: tensors::PLATFORM.into(),
            inputs,
            outputs,
        }
        .into())
    }

    async fn model_infer(
        &self,
        mut request: Request<ModelInferRequest>,
    ) -> Answer<ModelInferResponse> {
        let Received(began, held) = request.extensions_mut().remove().expect("set by `handle`");
        let mut request = request.into_inner();
        let wanted = std::mem::take(&mut request.model_version);
        let reply = match self.find(&request.model_name, version(&wanted)).map(drop) {
            Ok(()) => self.ask(Call::Grpc(request), version(&wanted), held).await,
            Err(refusal) => Err(refusal),
        };
        self.metrics.count_request(
            ROUTE,
            reply.as_ref().map_or_else(|refusal| refusal.status, |_| StatusCode::OK),
            began,
        );
        let Reply::Grpc(response) = reply? else {
            unreachable!("a call is answered in its own protocol")
        };
        Ok(response.into())
    }
}
