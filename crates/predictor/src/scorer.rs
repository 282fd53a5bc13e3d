//! The one forward path.

use std::sync::Arc;

use xdl_batch::{Batch, Dense};
use xdl_data::{Plan, Purpose};
use xdl_kernels::Pool;
use xdl_shard::{Absent, Pull};
use xdl_tower::{Inputs, Tower, Weights};

use crate::{Error, Network, Tally};

/// Scores rows with the weights that `read` gives it, which must not change meanwhile.
pub struct Scorer<'a> {
    pub network: &'a Network,
    pub pool: &'a Arc<Pool>,
    pub read: &'a dyn Fn(Pull) -> Result<(), xdl_shard::Error>,
}

impl Scorer<'_> {
    /// Calls `visit` with each batch of the plan, in order, and each task's logits for it.
    pub fn score(
        &self,
        plan: Arc<Plan>,
        purpose: Purpose,
        mut visit: impl FnMut(&Batch, Vec<Dense>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Scorer { network, pool, read } = *self;
        let mut feed = network.feed_in_order(pool, plan, purpose);
        let (mut tower, mut weights, mut rows) =
            (Tower::new(network.graph.clone()), Weights::default(), Vec::new());
        let batches = feed.batches_per_epoch();
        for number in 0..batches {
            let prepared = feed.get(number, &(number + 1..batches).take(2).collect::<Vec<_>>())?;
            let dense = (number == 0).then_some(&mut weights.flat);
            read(Pull {
                ids: &prepared.unique.tables,
                absent: Absent::Zeros,
                rows: &mut rows,
                dense,
            })?;
            if number == 0 {
                weights.prepare_for_scoring(pool, &network.graph);
            }
            let inputs = Inputs { batch: &prepared.batch, unique: &prepared.unique, rows: &rows };
            visit(&prepared.batch, tower.logits(pool, &weights, inputs, None)?)?;
            feed.recycle(prepared);
        }
        Ok(())
    }

    pub fn tally(&self, plan: Arc<Plan>) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        self.score(plan, Purpose::Evaluate, |batch, logits| {
            tally.add(&Tally::of(batch, logits));
            Ok(())
        })?;
        Ok(tally)
    }
}
