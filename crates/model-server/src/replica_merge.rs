//! The merge of workers' replicas: the dense weights become their weighted average.

use dashmap::DashMap;
use xdl_protocol::{Merge, MergeWeight};
use xdl_weights::DenseWeights;

use crate::{Contribution, Error};

#[derive(Default)]
pub(crate) struct ReplicaMerge {
    /// The replicas that wait for a merge, by its number and their worker.
    contributions: DashMap<(u64, usize), Contribution>,
    /// The number of the last merge that was applied.
    last_number: u64,
    /// The step at which that was.
    last_step: u64,
}

impl ReplicaMerge {
    /// It starts with a generation, at `step`.
    pub fn new(step: u64) -> ReplicaMerge {
        ReplicaMerge { last_step: step, ..ReplicaMerge::default() }
    }

    pub fn is_due(&self, merge: &Merge) -> bool {
        merge.number > self.last_number
    }

    /// Holds a replica until its merge is applied.
    pub fn hold(&self, contribution: Contribution) -> Result<(), Error> {
        if contribution.merge <= self.last_number {
            return Err(Error::Late);
        }
        self.contributions.entry((contribution.merge, contribution.worker)).or_insert(contribution);
        Ok(())
    }

    /// Makes `dense` the average that `merge` names, unless that has been done. A replica that
    /// `is_whole` brings its own moving average.
    pub fn apply(
        &mut self,
        merge: &Merge,
        dense: &mut DenseWeights,
        step: u64,
        is_whole: bool,
    ) -> Result<(), Error> {
        if !self.is_due(merge) {
            return Ok(());
        }
        let mut sums = Vec::new();
        let mut with_state = false;
        for &MergeWeight { worker, share } in &merge.weights {
            let replica = self.contributions.get(&(merge.number, worker));
            let replica =
                replica.filter(|replica| sums.is_empty() || replica.with_state == with_state);
            let replica = replica.ok_or_else(|| {
                Error::Lost("it lacks a worker's replica of the dense weights".into())
            })?;
            with_state = replica.with_state;
            sums.resize(replica.values.len(), 0.0);
            for (sum, value) in sums.iter_mut().zip(&replica.values) {
                *sum += share * value;
            }
        }
        if is_whole {
            dense.import_whole(&sums);
        } else {
            dense.import(with_state, &sums);
            dense.move_average(self.last_step..step);
        }
        self.contributions.retain(|&(number, _), _| number > merge.number);
        self.last_number = merge.number;
        self.last_step = step;
        Ok(())
    }
}
