//! `grpc.health.v1`, which Kubernetes' gRPC probes and load balancers call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use xdl_net::{Busy, Connection};

use crate::proto::grpc_inference_service_server::SERVICE_NAME;
use crate::state::ServerState;

/// The service to name in a liveness probe. Every other tells whether the server is ready.
const LIVENESS: &str = "liveness";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct HealthService(pub Arc<ServerState>);

fn status(state: &ServerState, service: &str) -> ServingStatus {
    match service {
        LIVENESS => ServingStatus::Serving,
        "" | SERVICE_NAME if state.is_ready() => ServingStatus::Serving,
        "" | SERVICE_NAME => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    }
}

#[tonic::async_trait]
impl Health for HealthService {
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

    /// Sends the status and each change of it, until the server shuts down.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let subscription = Subscription {
            state: self.0.clone(),
            _busy: request.extensions().get::<Arc<Connection>>().map(Connection::keep_busy),
            service: request.into_inner().service,
            last_sent: None,
        };
        let changes = stream::unfold(subscription, |mut subscription| async move {
            let status = subscription.next_change().await?;
            Some((Ok(HealthCheckResponse { status: status.into() }), subscription))
        });
        Ok(Response::new(changes.boxed()))
    }
}

/// One client's call of `Watch`.
struct Subscription {
    state: Arc<ServerState>,
    service: String,
    last_sent: Option<ServingStatus>,
    /// A connection that waits for a change must not be closed as idle.
    _busy: Option<Busy>,
}

impl Subscription {
    /// Returns `None` once the server is shutting down, and the client has heard of that.
    async fn next_change(&mut self) -> Option<ServingStatus> {
        loop {
            let is_shutting_down = self.state.shutdown.has_begun();
            let current = Some(status(&self.state, &self.service));
            if current != self.last_sent {
                self.last_sent = current;
                return current;
            }
            if is_shutting_down {
                return None;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
