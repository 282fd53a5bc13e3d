//! Puts a server on a port, and does for it what it does not do itself: keep time, and wait.
//!
//! A poll that finds nothing to do is a long poll. Its answer is held back until the coordinator has
//! news or a deadline passes, and the call is then made again. Likewise, the answer to a push waits
//! for its synchronous step to be made, so that it can bring the next batch's weights.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tonic::Status;
use xdl_coordinator::Revision;
use xdl_rpc::{Answer, Call, Handler, Port, Rpc, Service, Services, Traffic, proto, run_blocking};

use super::state::Server;
use crate::wire::reply;

/// The longest that an answer with no news is held back.
const LONG_POLL: Duration = Duration::from_secs(2);
/// The coordinator looks for a followed run's rows when it is polled, so the chief's poll is made again this often.
const FOLLOWING_POLL: Duration = Duration::from_millis(50);
/// The longest that a push waits for its step's other pushes. Its worker reports nothing meanwhile,
/// and beside a longer wait two more round trips hardly count.
const STEP_PATIENCE: Duration = Duration::from_millis(100);

pub struct ServerHost {
    pub(crate) server: Server,
    began: Instant,
    long_poll: Duration,
    /// Wakes the polls that are held back.
    revision: watch::Sender<Revision>,
    /// Wakes the heartbeats that are held back.
    has_ended: watch::Sender<bool>,
    /// The shard's step, which wakes the pushes that are held back.
    step: watch::Sender<u64>,
}

/// Whether the caller has asked for news and there is none, so that the answer may be held back.
pub(crate) fn is_idle(answer: &Answer) -> bool {
    match answer {
        Answer::Poll(response) => reply::is_idle(response),
        Answer::Heartbeat(response) => response.ending.is_none(),
        _ => false,
    }
}

/// For a call whose answer may be held back, the call to make again when there may be news.
fn repetition_of(call: &Call) -> Option<Call> {
    match call {
        Call::Poll(poll) => Some(Call::Poll(proto::PollRequest {
            report: None,
            member: poll.member.clone(),
            ..*poll
        })),
        Call::Heartbeat(heartbeat) if heartbeat.waits => Some(call.clone()),
        _ => None,
    }
}

impl ServerHost {
    /// Serves the calls of `job` in the background, for as long as the process lives.
    pub fn start(
        server: Server,
        port: Port,
        job: String,
    ) -> Result<Arc<ServerHost>, xdl_rpc::Error> {
        let train = &server.network.model.train;
        let host = Arc::new(ServerHost {
            began: Instant::now(),
            long_poll: LONG_POLL.min(train.lease.min(train.peer_timeout) / 4),
            revision: watch::Sender::default(),
            has_ended: watch::Sender::default(),
            step: watch::Sender::default(),
            server,
        });
        port.serve(Services {
            services: &[Service::ModelServer, Service::Coordinator],
            handler: host.clone(),
            job,
            metrics: Some(host.server.metrics()),
        })?;
        Ok(host)
    }

    /// The coordinator's clock.
    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Wakes the calls that are being held back, if there may be news for them. It must follow every
    /// call to the coordinator.
    ///
    /// Threads may announce out of order. An older revision then only wakes the polls once more, and
    /// an ending is never taken back.
    pub(crate) fn announce(&self, status: &xdl_coordinator::Status) {
        let revision = status.revision;
        self.revision.send_if_modified(|known| std::mem::replace(known, revision) != revision);
        if status.ending.is_some() {
            self.has_ended.send_if_modified(|known| !std::mem::replace(known, true));
        }
    }

    /// Calls `wake` on the network's thread once the run has ended.
    pub(crate) fn on_ending(&self, wake: impl FnOnce() + Send + 'static) {
        let mut has_ended = self.has_ended.subscribe();
        xdl_rpc::spawn(async move {
            if has_ended.wait_for(|has_ended| *has_ended).await.is_ok() {
                wake();
            }
        });
    }

    async fn answer_now(self: &Arc<Self>, call: Call) -> Result<Answer, Status> {
        let host = self.clone();
        run_blocking(move || {
            let is_for_coordinator = matches!(call, Call::Poll(_) | Call::Heartbeat(_));
            let may_make_step = matches!(&call, Call::Push(push) if push.mandate.is_some());
            let answer = host.server.answer(call, host.now());
            if may_make_step {
                let step = host.server.shard.step();
                host.step.send_if_modified(|known| std::mem::replace(known, step) != step);
            }
            if is_for_coordinator && let Some(coordinator) = &host.server.coordinator {
                host.announce(&coordinator.status());
            }
            answer
        })
        .await
    }

    /// Holds the answer back while the pull that comes with the push is pending.
    async fn answer_push(self: &Arc<Self>, push: proto::PushRequest) -> Result<Answer, Status> {
        // This comes before the first answer, so that no step after it is missed.
        let mut step = self.step.subscribe();
        let next = push.next.clone();
        let mut response = proto::PushRequest::response(self.answer_now(push.into()).await?);
        let deadline = tokio::time::Instant::now() + STEP_PATIENCE.min(self.long_poll);
        while let Some(pull) = &next
            && response.is_pending
            && tokio::time::timeout_at(deadline, step.changed()).await.is_ok()
        {
            response = proto::PullRequest::response(self.answer_now(pull.clone().into()).await?);
        }
        Ok(Answer::Push(response))
    }

    /// Holds the answer back while it is idle.
    async fn answer_with_news(self: &Arc<Self>, call: Call) -> Result<Answer, Status> {
        let deadline = tokio::time::Instant::now() + self.long_poll;
        // These come before the first answer, so that no news after it is missed.
        let mut revision = self.revision.subscribe();
        let mut has_ended = self.has_ended.subscribe();

        let repetition = repetition_of(&call);
        let mut answer = self.answer_now(call).await?;
        while let Some(call) = &repetition
            && is_idle(&answer)
        {
            let news = async {
                match call {
                    Call::Poll(_) => revision.changed().await,
                    _ => has_ended.changed().await,
                }
            };
            let is_chief = matches!(call, Call::Poll(poll) if poll.term > 0);
            let mut wake_at = deadline;
            if is_chief && self.server.network.model.data.follow {
                wake_at = deadline.min(tokio::time::Instant::now() + FOLLOWING_POLL);
            }
            if tokio::time::timeout_at(wake_at, news).await.is_err() && wake_at == deadline {
                break;
            }
            answer = self.answer_now(call.clone()).await?;
        }
        Ok(answer)
    }
}

#[tonic::async_trait]
impl Handler for ServerHost {
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status> {
        let traffic = Traffic::of(&call);
        let received_bytes = call.bytes();
        let answer = match call {
            Call::Push(push) => self.answer_push(push).await?,
            _ => self.answer_with_news(call).await?,
        };
        traffic.add_received(received_bytes);
        traffic.add_sent(answer.bytes());
        Ok(answer)
    }
}
