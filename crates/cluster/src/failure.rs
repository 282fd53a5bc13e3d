//! What a server that could not start answers, so that the others need not wait for it.

use std::sync::Arc;

use dashmap::DashSet;
use tonic::service::{InterceptorLayer, Routes};
use tonic::{Request, Response, Status};

use crate::Security;
use crate::proto::coordinator_server::{Coordinator, CoordinatorServer};
use crate::proto::{self, heartbeat_request::Sender as Role};
use crate::wire::{MESSAGE_BYTES, refuse};

pub(crate) struct Failure {
    cause: String,
    told: DashSet<Role>,
}

impl Failure {
    pub fn new(cause: String) -> Failure {
        Failure { cause, told: DashSet::new() }
    }

    /// How many servers and workers have heard the cause, however often each has called.
    pub fn told(&self) -> usize {
        self.told.len()
    }

    /// Gives the cause to every call that has the token.
    pub fn routes(self: Arc<Failure>, security: Security) -> Routes {
        let admit = move |request: Request<()>| {
            if security.has_token(request.metadata().as_ref()) {
                Ok(request)
            } else {
                Err(Status::unavailable(""))
            }
        };
        let coordinator =
            CoordinatorServer::from_arc(self.clone()).max_decoding_message_size(MESSAGE_BYTES);
        let refuse_any = move || async move { self.refusal().into_http::<axum::body::Body>() };
        let router = Routes::new(coordinator).into_axum_router().fallback(refuse_any);
        router.layer(InterceptorLayer::new(admit)).into()
    }

    fn refusal(&self) -> Status {
        refuse(xdl_model_server::Error::Failed(self.cause.clone()))
    }
}

#[tonic::async_trait]
impl Coordinator for Failure {
    async fn poll(
        &self,
        _: Request<proto::PollRequest>,
    ) -> Result<Response<proto::PollResponse>, Status> {
        Err(self.refusal())
    }

    async fn heartbeat(
        &self,
        request: Request<proto::HeartbeatRequest>,
    ) -> Result<Response<proto::HeartbeatResponse>, Status> {
        let heartbeat = request.get_ref();
        // A worker ignores the answers to its pulse. It leaves once it has heard.
        let hears = |role: &Role| matches!(role, Role::Server(_)) || heartbeat.leaves;
        if let Some(role) = heartbeat.sender.filter(hears) {
            self.told.insert(role);
        }
        Err(self.refusal())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Call, Client, Listener, Transport};

    #[test]
    fn a_process_counts_once_and_only_when_it_has_heard() {
        let security = Security::new(Some("secret"), Default::default(), false);
        let listener = Listener::bind("127.0.0.1:0", &security).unwrap();
        let address = listener.address().to_string();
        let failure = listener.serve_failure("no data".into()).unwrap();
        let [client, stranger] = [security, Security::default()].map(|security| {
            Client::new(
                std::slice::from_ref(&address),
                &security,
                "0",
                [Duration::from_secs(60); 2],
            )
            .unwrap()
        });
        let told_after = |call| {
            let answer = client.call(vec![(0, call)]).remove(0);
            assert_eq!(answer.err().unwrap().message(), "no data");
            failure.told()
        };
        let heartbeat = |role, leaves| {
            let sender = Some(role);
            Call::Heartbeat(proto::HeartbeatRequest { sender, leaves, ..Default::default() })
        };
        for call in [heartbeat(Role::Server(1), false), Call::Pull(Default::default())] {
            let answer = stranger.call(vec![(0, call)]).remove(0);
            assert_eq!(answer.err().unwrap().message(), "");
        }
        assert_eq!(told_after(Call::Pull(Default::default())), 0);
        assert_eq!(told_after(Call::Poll(Default::default())), 0);
        assert_eq!(told_after(heartbeat(Role::Worker(0), false)), 0);
        assert_eq!(told_after(heartbeat(Role::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Role::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Role::Server(1), false)), 2);
    }
}
