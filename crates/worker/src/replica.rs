//! A worker's own dense weights, under local SGD and Ako.
//!
//! A batch's gradient is applied only once the coordinator has credited the batch to this worker,
//! so one that two workers have computed counts once.

use xdl_batch::id::PARTITIONS;
use xdl_coordinator::{Standing, Version};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_model_server::{Contribution, DenseWeights, Moment, Store};
use xdl_optim::states;

use crate::ako::Ako;
use crate::{Coordination, Error, Job};

pub(crate) struct Replica {
    network: Network,
    dense: DenseWeights,
    /// The generation and round whose weights it began from.
    base: (u64, u64),
    updates: u64,
    /// For each of its updates, a run takes about this many steps.
    workers: u64,
    /// The last batch's dense gradient; and that batch and its scale, until it has been judged.
    pub gradient: Vec<f32>,
    pub pending: Option<(u64, f32)>,
    pub ako: Option<Ako>,
}

impl Replica {
    pub fn new(job: &Job, workers: usize, ako: Option<Ako>) -> Replica {
        let network = job.network.clone();
        let mut dense = DenseWeights::new(
            network.graph.layout.clone(),
            0..PARTITIONS,
            states(&network.model.optimizer.dense.rule),
        );
        if let Some(origin) = &job.origin {
            dense.set_starts(&origin.starts);
        }
        Replica {
            network,
            workers: workers as u64,
            dense,
            base: (0, 0),
            updates: 0,
            gradient: Vec::new(),
            pending: None,
            ako,
        }
    }

    /// Brings the weights up to date, and `flat` with them: the last merge, the last batch, and
    /// under Ako the changes to and from the peers.
    pub fn follow(
        &mut self,
        (pool, store, coordination): (&Pool, &dyn Store, &dyn Coordination),
        (version, total_steps): (&Version, u64),
        standing: &Standing,
        flat: &mut Vec<f32>,
    ) -> Result<(), Error> {
        let base = (version.generation, standing.round);
        if self.base != base {
            let is_new = self.base.0 != version.generation;
            self.dense.import(is_new, &store.fetch(version, is_new)?);
            self.dense.export(false, flat);
            if is_new {
                (self.updates, self.pending) = (standing.updates, None);
            }
            self.base = base;
            self.ako.iter_mut().for_each(|ako| ako.begin(base));
        }
        // What is still on its way goes first, so that a peer is never more than one message behind.
        self.ako.iter_mut().try_for_each(|ako| ako.deliver(coordination, standing))?;
        if let Some((_, scale)) =
            self.pending.take().filter(|(batch, _)| standing.credited == Some(*batch))
        {
            let optimizer = &self.network.model.optimizer.dense;
            let moment = Moment { step: version.step.saturating_sub(1), total_steps, scale };
            let updates_since = |start: u64| self.updates.saturating_sub(start / self.workers);
            let updates = self.dense.updates(optimizer, moment, updates_since);
            self.dense.update(pool, &self.gradient, &updates);
            self.updates += 1;
            self.dense.export(false, &mut self.gradient);
            std::mem::swap(flat, &mut self.gradient);
            if let Some(ako) = &mut self.ako {
                ako.add_step(&self.gradient, flat, standing);
                ako.deliver(coordination, standing)?;
            }
        }
        if self.ako.as_mut().is_some_and(|ako| ako.take_in(flat)) {
            self.dense.import(false, flat);
        }
        Ok(())
    }

    pub fn contribution(&self, worker: usize, with_state: bool) -> Result<Contribution, Error> {
        let mut values = Vec::new();
        self.dense.export(with_state, &mut values);
        if !values.iter().all(|value| value.is_finite()) {
            return Err(xdl_executor::Error::Diverged.into());
        }
        Ok(Contribution { round: self.base.1, worker, with_state, values })
    }
}
