//! `grpc.health.v1`, which Kubernetes' gRPC probes and load balancers call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::listener::Busy;
use crate::proto::grpc_inference_service_server::SERVICE_NAME;
use crate::server::State;

pub(crate) const PATH: &str = "/grpc.health.v1.Health/";
/// The service to name in a liveness probe. Every other tells whether the server is ready.
const LIVENESS: &str = "liveness";
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Health(Arc<State>);

pub(crate) fn service(state: &Arc<State>) -> HealthServer<Health> {
    HealthServer::new(Health(state.clone()))
}

fn status(state: &State, service: &str) -> ServingStatus {
    match service {
        LIVENESS => ServingStatus::Serving,
        "" | SERVICE_NAME if state.is_ready() => ServingStatus::Serving,
        "" | SERVICE_NAME => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match status(&self.0, &request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!(
                "the services here are \"\", \"{SERVICE_NAME}\" and \"{LIVENESS}\""
            ))),
            status => Ok(HealthCheckResponse { status: status.into() }.into()),
        }
    }

    /// Tells each change, and ends with the drain. Its connection does not count as idle.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let busy = request.extensions().get::<Arc<Busy>>().cloned();
        let watcher = (self.0.clone(), request.into_inner().service, busy);
        let changes = stream::unfold((watcher, None), |(watcher, told)| async move {
            loop {
                let (state, service, _) = &watcher;
                let is_draining = *state.draining.borrow();
                let now = status(state, service);
                if told != Some(now) {
                    let change = HealthCheckResponse { status: now.into() };
                    return Some((Ok(change), (watcher, Some(now))));
                } else if is_draining {
                    return None;
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
