//! One table server, as `xdl serve` knows it. A heartbeat tells it the wishes, and brings back what it
//! holds. So a server that has restarted, or was cut off, is brought back by the next beat.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use xdl_inference::ReplicaStatus;
use xdl_rpc::proto::{self, CheckpointId};
use xdl_rpc::{Security, ServerPlace, refusal};
use xdl_weights::Error;

use super::wishes::{Wish, Wishes};
use crate::client::TableClient;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// While a wish is new and unmet the beats come faster, so that a small increment is soon served.
const FASTEST_HEARTBEAT: Duration = Duration::from_millis(2);

pub(super) struct Replica {
    place: ServerPlace,
    address: String,
    client: TableClient,
    state: Mutex<State>,
    /// Each lookup in progress has a clone.
    in_progress: Arc<()>,
    lookups: AtomicU64,
    failovers: AtomicU64,
}

struct State {
    /// The wishes that the last beat carried.
    sequence: u64,
    answer: Result<proto::HoldResponse, Error>,
    /// When it last missed a lookup, unless it has answered a beat since.
    missed_at: Option<Instant>,
    /// Whether a version was taken into use without it, and it has loaded nothing since.
    is_straggling: bool,
}

/// How far a replica is with one wish.
pub(super) enum Standing {
    Holds,
    /// It is loading the version, or has yet to hear of it.
    Pending {
        /// It is not, if it was down or behind before this wish.
        is_worth_waiting_for: bool,
    },
    Failed(Error),
}

/// How good a choice a replica is for a lookup, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Fit,
    HasMissedALookup,
    /// It is down, or lacks the version.
    Unfit,
}

impl State {
    fn holds(&self, version: &CheckpointId) -> bool {
        self.answer.as_ref().is_ok_and(|answer| answer.held.contains(version))
    }
}

impl Replica {
    pub fn new(
        place: ServerPlace,
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Replica, xdl_rpc::Error> {
        let answer = Ok(proto::HoldResponse::default());
        let state = State { sequence: 0, answer, missed_at: None, is_straggling: false };
        Ok(Replica {
            place,
            address: address.to_owned(),
            client: TableClient::new(place.index, address, security, timeout)?,
            state: Mutex::new(state),
            in_progress: Arc::default(),
            lookups: AtomicU64::new(0),
            failovers: AtomicU64::new(0),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Beats for as long as anyone can make a wish, and sends `news` after each beat.
    pub async fn follow(
        self: Arc<Self>,
        mut wishes: watch::Receiver<Wishes>,
        news: watch::Sender<()>,
    ) {
        let mut reported = None;
        loop {
            let sent = wishes.borrow_and_update().clone();
            self.beat(&sent).await;
            news.send_replace(());
            if let Some(served) = sent.served() {
                self.report(served, &mut reported);
            }
            let is_met = sent.all.iter().all(|wish| self.holds(&wish.version));
            let pause = if is_met { HEARTBEAT } else { sent.changed_at.elapsed() / 2 };
            let pause = pause.clamp(FASTEST_HEARTBEAT, HEARTBEAT);
            if let Ok(Err(_)) = tokio::time::timeout(pause, wishes.changed()).await {
                return;
            }
        }
    }

    async fn beat(&self, wishes: &Wishes) {
        let sent_at = Instant::now();
        let answer = self.client.ask(wishes.request(self.place)).await;
        let mut state = self.state();
        if let Ok(answer) = &answer {
            state.missed_at.take_if(|missed_at| *missed_at < sent_at);
            if answer.held.iter().any(|version| !state.holds(version)) {
                state.is_straggling = false;
            }
        }
        state.sequence = wishes.sequence;
        state.answer = answer;
    }

    /// Logs a problem when it first appears, and its end. `reported` is the one that was last logged.
    fn report(&self, served: &CheckpointId, reported: &mut Option<String>) {
        let step = served.step;
        let state = self.state();
        if state.holds(served) {
            if reported.take().is_some() {
                tracing::info!("{} is back, and holds version {step}", self.client.name);
            }
        } else if let Some(problem) = self.failure(&state, served).map(|error| error.to_string())
            && reported.as_ref() != Some(&problem)
        {
            tracing::warn!("{} cannot serve version {step}: {problem}", self.address);
            *reported = Some(problem);
        }
    }

    fn failure(&self, state: &State, version: &CheckpointId) -> Option<Error> {
        let failures = match &state.answer {
            Ok(answer) => &answer.failures,
            Err(error) => return Some(error.clone()),
        };
        let failure = failures.iter().find(|failure| failure.version.as_ref() == Some(version))?;
        let own = failure.refusal.clone().unwrap_or_default();
        Some(self.client.error_of(&refusal(own.kind(), own.text)))
    }

    pub fn holds(&self, version: &CheckpointId) -> bool {
        self.state().holds(version)
    }

    pub fn standing(&self, wish: &Wish) -> Standing {
        let state = self.state();
        let is_worth_waiting_for = state.answer.is_ok() && !state.is_straggling;
        if state.sequence < wish.sequence {
            return Standing::Pending { is_worth_waiting_for };
        }
        if state.holds(&wish.version) {
            return Standing::Holds;
        }
        let failure = self.failure(&state, &wish.version);
        failure.map_or(Standing::Pending { is_worth_waiting_for }, Standing::Failed)
    }

    pub fn leave_behind(&self) {
        self.state().is_straggling = true;
    }

    pub fn fitness(&self, version: &CheckpointId) -> Fitness {
        let state = self.state();
        match state.missed_at {
            _ if !state.holds(version) => Fitness::Unfit,
            Some(_) => Fitness::HasMissedALookup,
            None => Fitness::Fit,
        }
    }

    pub fn lookups_in_progress(&self) -> usize {
        Arc::strong_count(&self.in_progress) - 1
    }

    pub async fn look_up(
        &self,
        request: proto::LookupRequest,
    ) -> Result<proto::LookupResponse, Error> {
        let _in_progress = self.in_progress.clone();
        let response = self.client.ask(request).await?;
        self.lookups.fetch_add(1, Ordering::Relaxed);
        Ok(response)
    }

    /// A lookup goes on to another replica. So do the next, until this one answers a beat.
    pub fn fail_over(&self) {
        self.failovers.fetch_add(1, Ordering::Relaxed);
        self.state().missed_at = Some(Instant::now());
    }

    pub fn status(&self, served: Option<&CheckpointId>) -> ReplicaStatus {
        ReplicaStatus {
            shard: self.place.index,
            address: self.address.clone(),
            is_up: served.is_some_and(|version| self.holds(version)),
            lookups: self.lookups.load(Ordering::Relaxed),
            failovers: self.failovers.load(Ordering::Relaxed),
        }
    }
}
