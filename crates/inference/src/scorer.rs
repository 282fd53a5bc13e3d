//! The one forward path.

use std::sync::Arc;

use xdl_batch::Dense;
use xdl_data::{Plan, Progress, Purpose};
use xdl_executor::Inputs;
use xdl_kernels::Pool;
use xdl_model_server::{Absent, Pull};
use xdl_spec::Model;

use crate::{Error, Network, Tally};

/// Scores rows with the weights that `read` gives it, which must not change meanwhile.
#[derive(Clone, Copy)]
pub struct Scorer<'a> {
    pub network: &'a Network,
    pub pool: &'a Arc<Pool>,
    pub read: &'a dyn Fn(Pull) -> Result<(), xdl_model_server::Error>,
    /// In rows.
    pub progress: Progress<'a>,
}

impl Scorer<'_> {
    /// Calls `visit` with each batch of the plan, in order, and each task's logits for it.
    /// Returns each sparse feature's ids, and those of them that are unseen.
    pub fn score(
        &self,
        plan: Arc<Plan>,
        purpose: Purpose,
        mut visit: impl FnMut(Inputs, Vec<Dense>) -> Result<(), Error>,
    ) -> Result<Vec<[u64; 2]>, Error> {
        let (Scorer { network, pool, read, progress }, all) = (*self, plan.rows());
        let mut feed = network.feed_in_order(pool, plan, purpose);
        let mut executor = network.executor();
        let mut rows = Vec::new();
        let batches = feed.batches_per_epoch();
        let mut ids = vec![[0; 2]; network.model.sparse.len()];
        for number in 0..batches {
            let prepared = feed.get(number, &(number + 1..batches).take(2).collect::<Vec<_>>())?;
            let dense = (number == 0).then(|| executor.weights_mut());
            read(Pull {
                ids: &prepared.unique.tables,
                absent: Absent::Marked,
                rows: &mut rows,
                dense,
            })?;
            let unseen = take_marks(&network.model, &mut rows);
            let inputs = Inputs { batch: &prepared.batch, unique: &prepared.unique, rows: &rows };
            for (sum, own) in ids.iter_mut().zip(count_ids(&network.model, inputs, &unseen)) {
                *sum = [sum[0] + own[0], sum[1] + own[1]];
            }
            visit(inputs, network.calibrated(executor.logits(pool, inputs, None)?))?;
            progress(all.min((number + 1) * network.model.data.batch_size as u64), all);
            feed.recycle(prepared);
        }
        Ok(ids)
    }

    pub fn tally(&self, plan: Arc<Plan>) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        let ids = self.score(plan, Purpose::Evaluate, |inputs, logits| {
            tally.add(&Tally::of(inputs.batch, logits));
            Ok(())
        })?;
        Ok(Tally { ids, ..tally })
    }
}

/// Makes the rows that are [`Absent::Marked`] zeros, and returns for each table which they were.
fn take_marks(model: &Model, rows: &mut [Vec<f32>]) -> Vec<Vec<bool>> {
    let take = |row: &mut [f32]| {
        let is_marked = row[0].is_nan();
        if is_marked {
            row[0] = 0.0;
        }
        is_marked
    };
    let tables = rows.iter_mut().zip(&model.tables);
    tables.map(|(rows, table)| rows.chunks_mut(table.dim).map(take).collect()).collect()
}

/// For each sparse feature: its ids, and those that are unseen, which is to say have no row.
pub(crate) fn count_ids(model: &Model, inputs: Inputs, unseen: &[Vec<bool>]) -> Vec<[u64; 2]> {
    let features = model.sparse.iter().zip(&inputs.batch.sparse).zip(&inputs.unique.slots);
    let counts = features.map(|((feature, sparse), slots)| {
        let given = || (0..slots.len()).filter(|&at| sparse.value(at) != 0.0);
        let is_unseen = |&at: &usize| unseen[feature.table][slots[at] as usize];
        [given().count() as u64, given().filter(is_unseen).count() as u64]
    });
    counts.collect()
}
