//! Which versions a table server's callers want, and which of them it holds.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use xdl_inference::TableVersion;
use xdl_rpc::proto::{self, CheckpointId};
use xdl_spec::Model;

/// A caller that is silent for this long has gone, and its wishes with it.
const CALLER_TIMEOUT: Duration = Duration::from_secs(10);
/// A version that nobody wants stays for this long, for a caller that is just behind the others.
const LINGER: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);

pub(super) struct LoadedVersion {
    pub model: Model,
    /// The model as the manifest has it.
    pub model_text: String,
    pub rows: Arc<TableVersion>,
}

pub(super) struct Wanted {
    pub version: CheckpointId,
    /// Whether the caller answers requests from it already.
    pub is_in_use: bool,
}

pub(super) struct Caller {
    pub sequence: u64,
    /// The oldest first.
    pub wishes: Vec<Wanted>,
    pub heard_at: Instant,
}

pub(super) struct Failure {
    pub refusal: proto::Refusal,
    pub retry_at: Instant,
}

struct Held {
    version: Arc<LoadedVersion>,
    needed_at: Instant,
}

#[derive(Default)]
struct State {
    callers: HashMap<String, Caller>,
    held: HashMap<CheckpointId, Held>,
    /// The version that was loaded last. It stays, wanted or not, since the next builds on it.
    newest: Option<CheckpointId>,
    failures: HashMap<CheckpointId, Failure>,
}

pub(super) struct Holdings {
    state: Mutex<State>,
    new_wishes: Condvar,
    readiness: watch::Sender<bool>,
}

impl State {
    fn wishes(&self) -> impl Iterator<Item = &Wanted> {
        self.callers.values().flat_map(|caller| &caller.wishes)
    }

    /// Whether it could stand in for any other replica: it holds what each caller is serving.
    fn is_ready(&self) -> bool {
        let is_served = |caller: &Caller| {
            let wish = caller.wishes.iter().rfind(|wish| wish.is_in_use);
            wish.is_none_or(|wish| self.held.contains_key(&wish.version))
        };
        !self.held.is_empty() && self.callers.values().all(is_served)
    }
}

impl Holdings {
    pub fn new(readiness: watch::Sender<bool>) -> Holdings {
        Holdings { state: Mutex::default(), new_wishes: Condvar::new(), readiness }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = edit(&mut state);
        let is_ready = state.is_ready();
        self.readiness.send_if_modified(|known| std::mem::replace(known, is_ready) != is_ready);
        result
    }

    pub fn is_ready(&self) -> bool {
        *self.readiness.borrow()
    }

    pub fn versions_held(&self) -> usize {
        self.state().held.len()
    }

    /// Takes a caller's wishes in place of its earlier ones.
    pub fn hear(&self, name: String, caller: Caller) -> proto::HoldResponse {
        self.change(|state| {
            let known = state.callers.get(&name).map(|known| known.sequence);
            if known < Some(caller.sequence) {
                self.new_wishes.notify_one();
            }
            if known <= Some(caller.sequence) {
                state.callers.insert(name, caller);
            }
            let message = |(version, failure): (&CheckpointId, &Failure)| {
                let refusal = Some(failure.refusal.clone());
                proto::hold_response::Failure { version: Some(version.clone()), refusal }
            };
            proto::HoldResponse {
                held: state.held.keys().cloned().collect(),
                failures: state.failures.iter().map(message).collect(),
            }
        })
    }

    /// Gives a version if it is held, and keeps it for a while longer.
    pub fn use_version(&self, version: &CheckpointId) -> Option<Arc<LoadedVersion>> {
        let mut state = self.state();
        let held = state.held.get_mut(version)?;
        held.needed_at = Instant::now();
        Some(held.version.clone())
    }

    /// Forgets the callers that have gone, and lets go of the versions that nobody needs.
    pub fn drop_unwanted(&self) {
        let dropped: Vec<_> = self.change(|state| {
            state.callers.retain(|_, caller| caller.heard_at.elapsed() < CALLER_TIMEOUT);
            let wanted: Vec<_> = state.wishes().map(|wish| wish.version.clone()).collect();
            state.failures.retain(|version, _| wanted.contains(version));
            let is_unneeded = |version: &CheckpointId, held: &mut Held| {
                if wanted.contains(version) {
                    held.needed_at = Instant::now();
                }
                state.newest.as_ref() != Some(version) && held.needed_at.elapsed() >= LINGER
            };
            state.held.extract_if(is_unneeded).collect()
        });
        // Lookups need not wait while the tables are freed.
        drop(dropped);
    }

    /// The earliest version that is wanted and may be tried, since later ones build on it. If there is
    /// none, this waits a while for new wishes.
    pub fn next_to_load(&self) -> Option<CheckpointId> {
        let mut state = self.state();
        let now = Instant::now();
        let is_due = |wish: &&Wanted| {
            let failure = state.failures.get(&wish.version);
            !state.held.contains_key(&wish.version) && failure.is_none_or(|own| own.retry_at <= now)
        };
        let due = state.wishes().filter(is_due);
        let Some(next) = due.map(|wish| &wish.version).min_by_key(|version| version.step).cloned()
        else {
            drop(self.new_wishes.wait_timeout(state, TICK));
            return None;
        };
        state.failures.remove(&next);
        Some(next)
    }

    /// A version that some caller is serving and this server lacks: `preferred`, if that is one. If that
    /// is wanted for later there is none, so that its failure is reported at once.
    pub fn served_and_lacking(&self, preferred: &CheckpointId) -> Option<CheckpointId> {
        let state = self.state();
        let is_still_wanted = state.wishes().any(|wish| wish.version == *preferred);
        let fits = |wish: &&Wanted| {
            let is_lacking = wish.is_in_use && !state.held.contains_key(&wish.version);
            is_lacking && (wish.version == *preferred || !is_still_wanted)
        };
        state.wishes().find(fits).map(|wish| wish.version.clone())
    }

    pub fn add(&self, version: CheckpointId, loaded: LoadedVersion) {
        let held = Held { version: Arc::new(loaded), needed_at: Instant::now() };
        self.change(|state| {
            state.held.insert(version.clone(), held);
            state.newest = Some(version);
        });
    }

    pub fn add_failure(&self, version: CheckpointId, failure: Failure) {
        self.state().failures.insert(version, failure);
    }
}
