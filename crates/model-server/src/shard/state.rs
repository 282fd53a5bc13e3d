//! All that a shard holds in one generation. It is behind one lock.

use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use xdl_protocol::{Batches, Commit, Mandate, Merge};

use crate::backward_cache::BackwardCache;
use crate::forward_cache::ForwardCache;
use crate::memory::MemoryWatch;
use crate::replica_merge::ReplicaMerge;
use crate::save::SaveTask;
use crate::{Error, Parameters, Push};

pub(super) const POISONED: &str = "a panic in another thread";

#[derive(Default)]
pub(super) struct State {
    pub generation: u64,
    pub step: u64,
    pub total_steps: u64,
    /// There are none before the first restore, or after a restore or an update that failed halfway.
    pub parameters: Option<Parameters>,
    /// What made that restore or update fail.
    failure: Option<Error>,
    /// In synchronous mode, this step's pushes by batch.
    pub pushes: DashMap<u64, Arc<Push>>,
    /// Whether the last step was made by a mandate, so that the coordinator may still be at work on it.
    pub was_mandated: bool,
    /// In the asynchronous modes, the batches that have not been applied in this generation.
    pub unapplied: Batches,
    pub forward_cache: ForwardCache,
    pub backward_cache: Mutex<BackwardCache>,
    pub replicas: ReplicaMerge,
    /// How many saves have been begun in this generation.
    pub save_attempts: u64,
    pub last_save: Option<Arc<SaveTask>>,
    /// The step since which the tables know their changes.
    pub snapshot_step: Option<u64>,
    pub memory: MemoryWatch,
    /// Why no more batches may be begun.
    pub shortage: Option<String>,
}

impl State {
    /// The state at a generation's start, which has no weights yet.
    pub fn new(generation: u64, step: u64, total_steps: u64, tables: usize) -> State {
        State {
            generation,
            step,
            total_steps,
            unapplied: Batches::below(u64::MAX),
            forward_cache: ForwardCache::new(tables),
            replicas: ReplicaMerge::new(step),
            ..State::default()
        }
    }

    pub fn parameters(&self) -> &Parameters {
        self.parameters.as_ref().expect("checked with the generation")
    }

    /// Keeps `error` as the answer to all later calls of this generation, and returns it.
    pub fn fail(&mut self, error: Error) -> Error {
        self.failure = Some(error.clone());
        error
    }

    /// Succeeds if the shard holds the weights of this generation.
    pub fn check_generation(&self, generation: u64) -> Result<(), Error> {
        if generation < self.generation {
            return Err(Error::Late);
        }
        if generation == self.generation {
            if self.parameters.is_some() {
                return Ok(());
            }
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
        }
        Err(Error::Lost("it has restarted, and holds no weights".into()))
    }

    /// The held pushes of these batches.
    pub fn pushes_of(&self, batches: &[u64]) -> Result<Vec<Arc<Push>>, Error> {
        let pushes: Option<Vec<_>> =
            batches.iter().map(|batch| self.pushes.get(batch).map(|push| push.clone())).collect();
        pushes
            .filter(|pushes| !pushes.is_empty())
            .ok_or_else(|| Error::Lost("it lacks a gradient of the step".into()))
    }

    /// The step's commit, if all its pushes are here and each has come with a mandate.
    pub fn mandated_commit(&self, mandate: &Mandate) -> Option<Commit> {
        if self.pushes.len() < mandate.batches.len() {
            return None;
        }
        let mut samples = 0;
        for batch in &mandate.batches {
            let push = self.pushes.get(batch).filter(|push| push.mandate.is_some())?;
            samples += push.samples;
        }
        Some(mandate.commit(samples))
    }

    pub fn merge_replicas(&mut self, merge: &Merge) -> Result<(), Error> {
        let parameters = self.parameters.as_mut().expect("checked with the generation");
        let is_whole = parameters.model.train.uses_all_reduce();
        self.replicas.apply(merge, &mut parameters.dense, self.step, is_whole)
    }
}
