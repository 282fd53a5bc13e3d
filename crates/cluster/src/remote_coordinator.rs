//! The coordinator on server 0, as the other processes of a cluster reach it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tonic::Code;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::{
    CoordinatorClient, Directive, Lookahead, Poll, Reply, claim_hash, unique_number,
};
use xdl_job::{Error, first_difference, stored_ending};
use xdl_protocol::{Ending, Version};
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::proto::{HeartbeatRequest, HeartbeatResponse, PollRequest};
use xdl_rpc::{Answer, Call, Rpc};
use xdl_spec::Model;

use crate::client::{CallError, ClusterClient};
use crate::wire::errors::{bad_answer, read_ending};
use crate::wire::poll::write_poll;
use crate::wire::reply::read_reply;

/// Between two calls to a server 0 that is still opening the run.
const OPENING_PAUSE: Duration = Duration::from_millis(200);

/// Tells this process from an earlier or later one with the same index.
static PROCESS: LazyLock<u64> = LazyLock::new(unique_number);

pub(crate) struct RemoteCoordinator {
    pub client: Arc<ClusterClient>,
    model: Arc<Model>,
    run: RunFolder,
    /// The newest generation that this process has heard of, or 0.
    generation: AtomicU64,
    has_left: AtomicBool,
}

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
enum CallOutcome {
    Answered(Answer),
    /// The coordinator has gone because the run is over, or this process has left the run.
    RunEnded(Ending),
}

/// A heartbeat that only says that this process is alive.
pub(crate) fn heartbeat(sender: Sender) -> HeartbeatRequest {
    HeartbeatRequest { sender: Some(sender), leaves: false, waits: false, process: *PROCESS }
}

impl RemoteCoordinator {
    pub fn new(client: Arc<ClusterClient>, model: Arc<Model>, run: RunFolder) -> RemoteCoordinator {
        RemoteCoordinator {
            client,
            model,
            run,
            generation: AtomicU64::new(0),
            has_left: AtomicBool::new(false),
        }
    }

    /// Waits until the coordinator answers. It returns the ending of a run that is already over.
    pub fn join(&self, sender: Sender) -> Result<Option<Ending>, Error> {
        self.send_heartbeat(heartbeat(sender))
    }

    pub fn wait_for_ending(&self, sender: Sender) -> Result<Ending, Error> {
        let request = HeartbeatRequest { waits: true, ..heartbeat(sender) };
        loop {
            if let Some(ending) = self.send_heartbeat(request)? {
                return Ok(ending);
            }
        }
    }

    /// Ends all calls but [`RemoteCoordinator::try_heartbeat`], so that no poll takes a lease again.
    pub fn stop_polling(&self) {
        self.has_left.store(true, Ordering::SeqCst);
    }

    /// Sends one heartbeat that nothing depends on, and gives it up after `timeout`.
    pub fn try_heartbeat(
        &self,
        request: HeartbeatRequest,
        timeout: Duration,
    ) -> Option<HeartbeatResponse> {
        let (sender, receiver) = channel();
        let transport = self.client.transport.clone();
        std::thread::spawn(move || {
            let result = transport.call(vec![(0, request.into())]).remove(0);
            // Nobody listens after the timeout.
            let _ = sender.send(result);
        });
        let answer = receiver.recv_timeout(timeout).ok()?.ok()?;
        Some(HeartbeatRequest::response(answer))
    }

    /// Checks that server 0 writes to this process's folder, and returns the run's ending if it has one.
    fn send_heartbeat(&self, request: HeartbeatRequest) -> Result<Option<Ending>, Error> {
        let response = match self.call(request.into())? {
            CallOutcome::Answered(answer) => HeartbeatRequest::response(answer),
            CallOutcome::RunEnded(ending) => return Ok(Some(ending)),
        };
        let known = self.generation.fetch_max(response.generation, Ordering::Relaxed);
        if response.generation > known
            && claim_hash(&self.run, response.generation)? != response.claim
        {
            let help = "give every process the same --output, on storage that they share";
            return Err(Error::Usage(format!(
                "{} is not the folder that server 0 writes to\n  help: {help}",
                self.run.root
            )));
        }
        Ok(response.ending.map(read_ending))
    }

    /// Repeats a call until it is answered, so that no report is lost.
    fn call(&self, call: Call) -> Result<CallOutcome, Error> {
        let mut has_said_so = false;
        loop {
            if self.has_left.load(Ordering::SeqCst) {
                return Ok(CallOutcome::RunEnded(Ending::Interrupted));
            }
            match self.client.call(vec![(0, call.clone())]) {
                Ok(mut answers) => return Ok(CallOutcome::Answered(answers.remove(0))),
                Err(CallError { error: xdl_model_server::Error::Unreachable, .. }) => {}
                Err(CallError { error: xdl_model_server::Error::Late, .. }) => {
                    if !std::mem::replace(&mut has_said_so, true) {
                        tracing::info!("waiting for server 0, which is still opening the run");
                    }
                    self.client.transport.sleep(OPENING_PAUSE);
                    continue;
                }
                Err(CallError { error, code: Code::PermissionDenied | Code::OutOfRange }) => {
                    return Err(Error::Usage(match first_difference(&self.run, &self.model) {
                        Some(difference) => format!("{error}\n  help: {difference}"),
                        None => error.to_string(),
                    }));
                }
                Err(CallError { error, .. }) => return Err(error.into()),
            }
            let generation = self.generation.load(Ordering::Relaxed);
            if let Some(ending) = stored_ending(&self.run, &self.model, generation)? {
                return Ok(CallOutcome::RunEnded(ending));
            }
        }
    }
}

impl CoordinatorClient for RemoteCoordinator {
    fn poll(&self, poll: Poll) -> Result<Reply, Error> {
        let request = write_poll(&self.model, Poll { process: *PROCESS, ..poll });
        let reply = match self.call(request.into())? {
            CallOutcome::Answered(answer) => {
                read_reply(PollRequest::response(answer)).map_err(bad_answer)?
            }
            CallOutcome::RunEnded(ending) => Reply {
                directive: Directive::End(ending),
                lookahead: Lookahead::default(),
                version: Version::default(),
                total_steps: 0,
                score_parts: 0,
                chief: None,
                replica: None,
            },
        };
        self.generation.fetch_max(reply.version.generation, Ordering::Relaxed);
        Ok(reply)
    }
}
