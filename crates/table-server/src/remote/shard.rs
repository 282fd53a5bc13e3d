//! One shard's replicas, as one place to look rows up.
//!
//! A lookup goes to the fit replica that has the fewest in progress. If that fails, the next gets it.
//! If it is late, the next gets it too, and the first answer counts: a frozen server, or one that is cut
//! off, gives no error, and a lookup changes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use xdl_rpc::proto::{CheckpointId, LookupRequest, LookupResponse};
use xdl_weights::Error;

use super::replica::{Fitness, Replica, Standing};
use super::wishes::Wish;

/// A lookup is late after twice the time of the slowest recent one, within these bounds.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
const MOST_PATIENCE: Duration = Duration::from_millis(500);
/// With each lookup, the slowest recent time shrinks by one part in this many.
const FORGETTING: u64 = 32;

pub(super) struct Shard {
    replicas: Vec<Arc<Replica>>,
    /// It breaks ties between replicas, by turns.
    turn: AtomicUsize,
    slowest_micros: AtomicU64,
    most_patience: Duration,
}

/// Where a shard has a version.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Nowhere,
    Somewhere,
    /// On all replicas that are worth waiting for.
    Everywhere,
}

impl Shard {
    /// Requests that wait behind a lookup are refused after `timeout`.
    pub fn new(replicas: Vec<Arc<Replica>>, timeout: Duration) -> Shard {
        Shard {
            replicas,
            turn: AtomicUsize::new(0),
            slowest_micros: AtomicU64::new(0),
            most_patience: MOST_PATIENCE.min(timeout / 4),
        }
    }

    pub fn replicas(&self) -> &[Arc<Replica>] {
        &self.replicas
    }

    pub fn holds(&self, version: &CheckpointId) -> bool {
        self.replicas.iter().any(|replica| replica.holds(version))
    }

    /// Fails if every replica has.
    pub fn progress(&self, wish: &Wish) -> Result<Progress, Error> {
        let mut is_held = false;
        let mut is_awaited = false;
        let mut failures = Vec::new();
        for replica in &self.replicas {
            match replica.standing(wish) {
                Standing::Holds => is_held = true,
                Standing::Pending { is_worth_waiting_for } => is_awaited |= is_worth_waiting_for,
                Standing::Failed(error) => failures.push(error),
            }
        }
        if failures.len() == self.replicas.len() {
            // Damage comes first, since an earlier checkpoint is then worth trying.
            let damage = failures.iter().position(|error| matches!(error, Error::Damaged(_)));
            return Err(failures.swap_remove(damage.unwrap_or(0)));
        }
        Ok(match (is_held, is_awaited) {
            (false, _) => Progress::Nowhere,
            (true, true) => Progress::Somewhere,
            (true, false) => Progress::Everywhere,
        })
    }

    /// No later version waits for those that lack this one, until they have loaded something.
    pub fn leave_stragglers_behind(&self, wish: &Wish) {
        for replica in self.replicas.iter().filter(|replica| !replica.holds(&wish.version)) {
            replica.leave_behind();
        }
    }

    /// The best choice first. The unfit are last and not left out, since what is known may be stale.
    fn in_order(&self, version: &CheckpointId) -> Vec<(Fitness, &Replica)> {
        let mut order: Vec<_> =
            self.replicas.iter().map(|replica| (replica.fitness(version), &**replica)).collect();
        order.rotate_left(self.turn.fetch_add(1, Ordering::Relaxed) % self.replicas.len());
        order.sort_by_cached_key(|(fitness, replica)| (*fitness, replica.lookups_in_progress()));
        order
    }

    fn patience(&self) -> Duration {
        let slowest = Duration::from_micros(self.slowest_micros.load(Ordering::Relaxed));
        (2 * slowest).max(LEAST_PATIENCE).min(self.most_patience)
    }

    async fn ask(
        &self,
        replica: &Replica,
        request: LookupRequest,
    ) -> Result<LookupResponse, Error> {
        let began = Instant::now();
        let response = replica.look_up(request).await?;
        let earlier = self.slowest_micros.load(Ordering::Relaxed);
        let slowest = (earlier - earlier / FORGETTING).max(began.elapsed().as_micros() as u64);
        self.slowest_micros.store(slowest, Ordering::Relaxed);
        Ok(response)
    }

    /// Fails only once every replica has, and then with the first failure.
    pub async fn look_up(&self, request: LookupRequest) -> Result<LookupResponse, Error> {
        let order = self.in_order(request.version.as_ref().expect("a lookup names its version"));
        let mut attempts = FuturesUnordered::new();
        let mut failures = Vec::new();
        for (at, &(_, replica)) in order.iter().enumerate() {
            attempts.push(self.ask(replica, request.clone()));
            let next = order.get(at + 1).map(|&(fitness, _)| fitness);
            let has_stand_in = next.is_some_and(|fitness| fitness != Fitness::Unfit);
            let patience = if has_stand_in { self.patience() } else { Duration::MAX };
            let first_answer = async {
                while let Some(outcome) = attempts.next().await {
                    match outcome {
                        Ok(response) => return Some(response),
                        Err(error) => failures.push(error),
                    }
                }
                None
            };
            if let Ok(Some(response)) = tokio::time::timeout(patience, first_answer).await {
                return Ok(response);
            }
            if next.is_some() {
                replica.fail_over();
            }
        }
        Err(failures.swap_remove(0))
    }
}
