//! What a server that could not start answers, so that the others need not wait for it.

use std::sync::Arc;

use dashmap::DashSet;
use tonic::Status;
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::proto::refusal::Kind;
use xdl_rpc::{Answer, Call, Handler, Port, refusal};

pub(crate) struct StartFailure {
    refusal: Status,
    told: DashSet<Sender>,
}

impl StartFailure {
    /// Gives the cause to every call that has the token, for as long as the process lives.
    pub fn serve(port: Port, cause: String) -> Result<Arc<StartFailure>, xdl_rpc::Error> {
        let refusal = refusal(Kind::Failed, cause);
        let failure = Arc::new(StartFailure { refusal: refusal.clone(), told: DashSet::new() });
        port.serve_refusal(failure.clone(), refusal)?;
        Ok(failure)
    }

    /// How many servers and workers have heard the cause, however often each has called.
    pub fn told(&self) -> usize {
        self.told.len()
    }
}

#[tonic::async_trait]
impl Handler for StartFailure {
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status> {
        // A worker ignores the answers to its regular heartbeats. It leaves once it has heard.
        if let Call::Heartbeat(heartbeat) = call
            && let Some(sender) = heartbeat.sender
            && (heartbeat.leaves || matches!(sender, Sender::Server(_)))
        {
            self.told.insert(sender);
        }
        Err(self.refusal.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use xdl_rpc::{Client, Security, Timeouts, Transport, proto};

    use super::*;

    #[test]
    fn a_process_counts_once_and_only_when_it_has_heard() {
        let security = Security::new(Some("secret"), Default::default(), false);
        let port = Port::bind("127.0.0.1:0", &security).unwrap();
        let addresses = [port.address().to_string()];
        let failure = StartFailure::serve(port, "no data".into()).unwrap();
        let minute = Duration::from_secs(60);
        let timeouts = Timeouts { connection: minute, call: minute };
        let client = Client::new(&addresses, &security, "0", timeouts).unwrap();
        let stranger = Client::new(&addresses, &Security::default(), "0", timeouts).unwrap();
        let told_after = |call| {
            let answer = client.call(vec![(0, call)]).remove(0);
            assert_eq!(answer.err().unwrap().message(), "no data");
            failure.told()
        };
        let heartbeat = |sender, leaves| {
            let sender = Some(sender);
            Call::Heartbeat(proto::HeartbeatRequest { sender, leaves, ..Default::default() })
        };
        for call in [heartbeat(Sender::Server(1), false), Call::Pull(Default::default())] {
            let answer = stranger.call(vec![(0, call)]).remove(0);
            assert_eq!(answer.err().unwrap().message(), "");
        }
        assert_eq!(told_after(Call::Pull(Default::default())), 0);
        assert_eq!(told_after(Call::Poll(Default::default())), 0);
        assert_eq!(told_after(heartbeat(Sender::Worker(0), false)), 0);
        assert_eq!(told_after(heartbeat(Sender::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Sender::Worker(0), true)), 1);
        assert_eq!(told_after(heartbeat(Sender::Server(1), false)), 2);
    }
}
