//! What a server that could not start answers, so that the others need not wait for it.

use std::sync::Arc;

use dashmap::DashSet;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::Security;
use crate::proto::coordinator_server::{Coordinator, CoordinatorServer};
use crate::proto::{self, heartbeat_request::Sender as Role};
use crate::wire::refuse;

const HEARTBEAT: &str = "/xdl.cluster.v1.Coordinator/Heartbeat";
/// Far more than a heartbeat takes. A call is read before its token is checked.
const CALL_BYTES: usize = 1 << 10;

pub(crate) struct Failure {
    cause: String,
    security: Security,
    told: DashSet<Role>,
}

impl Failure {
    pub fn new(cause: String, security: Security) -> Failure {
        Failure { cause, security, told: DashSet::new() }
    }

    /// How many servers and workers have heard the cause, however often each has called.
    pub fn told(&self) -> usize {
        self.told.len()
    }

    /// Gives every call the cause.
    pub fn routes(self: Arc<Failure>) -> Routes {
        let heartbeats =
            CoordinatorServer::from_arc(self.clone()).max_decoding_message_size(CALL_BYTES);
        let refuse_any = move |headers| async move {
            self.refusal(&MetadataMap::from_headers(headers)).into_http::<axum::body::Body>()
        };
        axum::Router::new().route_service(HEARTBEAT, heartbeats).fallback(refuse_any).into()
    }

    fn refusal(&self, headers: &MetadataMap) -> Status {
        if self.security.has_token(headers) {
            refuse(xdl_shard::Error::Failed(self.cause.clone()))
        } else {
            Status::unavailable("")
        }
    }
}

#[tonic::async_trait]
impl Coordinator for Failure {
    async fn poll(
        &self,
        request: Request<proto::PollRequest>,
    ) -> Result<Response<proto::PollResponse>, Status> {
        Err(self.refusal(request.metadata()))
    }

    async fn heartbeat(
        &self,
        request: Request<proto::HeartbeatRequest>,
    ) -> Result<Response<proto::HeartbeatResponse>, Status> {
        let heartbeat = request.get_ref();
        // A worker ignores the answers to its pulse. It leaves once it has heard.
        let hears = |role: &Role| matches!(role, Role::Server(_)) || heartbeat.leaves;
        if let Some(role) = heartbeat.sender.filter(hears)
            && self.security.has_token(request.metadata())
        {
            self.told.insert(role);
        }
        Err(self.refusal(request.metadata()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Call, Client, Listener, Transport};

    #[test]
    fn a_process_counts_once_and_only_when_it_has_heard() {
        let security = Security::default();
        let listener = Listener::bind("127.0.0.1:0", &security).unwrap();
        let address = listener.address().to_string();
        let failure = listener.serve_failure("no data".into()).unwrap();
        let client = Client::new(&[address], &security, "0", [Duration::from_secs(60); 2]).unwrap();
        let told_after = |call| {
            let answer = client.call(vec![(0, call)]).remove(0);
            assert_eq!(answer.err().unwrap().message(), "no data");
            failure.told()
        };
        let heartbeat = |role, leaves| {
            let sender = Some(role);
            Call::Heartbeat(proto::HeartbeatRequest { sender, leaves, ..Default::default() })
        };
        assert_eq!(told_after(Call::Poll(Default::default())), 0);
        assert_eq!(told_after(heartbeat(Role::Worker(0), false)), 0);
        assert_eq!(told_after(heartbeat(Role::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Role::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Role::Server(1), false)), 2);
    }
}
