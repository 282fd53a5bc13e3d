//! The one forward path.

use std::sync::Arc;

use xdl_backend::Backend;
use xdl_batch::{Dense, Distinct};
use xdl_data::{Plan, ProgressCallback, Purpose};
use xdl_executor::Inputs;
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::{Error, IdCounts, Network, Predictions};

/// Takes each table's ids, and fills each table's rows and, if they are wanted, the dense weights.
/// An id that has no row must read as [`xdl_table::Absent::Marked`].
type ReadWeights<'a, E> =
    dyn Fn(&[Distinct], &mut Vec<Vec<f32>>, Option<&mut Vec<f32>>) -> Result<(), E> + 'a;

/// Scores rows with the weights that `read` gives it, which must not change meanwhile.
pub struct Scorer<'a, E> {
    pub network: &'a Network,
    pub pool: &'a Arc<Pool>,
    pub backend: Box<dyn Backend>,
    pub read: &'a ReadWeights<'a, E>,
    /// It is told how many rows have been scored.
    pub progress: ProgressCallback<'a>,
}

impl<E: From<Error>> Scorer<'_, E> {
    /// Calls `visit` with each batch of the plan, in order, and each task's logits for it.
    /// Returns the counts of each sparse feature.
    pub fn score(
        &mut self,
        plan: Arc<Plan>,
        purpose: Purpose,
        mut visit: impl FnMut(Inputs, Vec<Dense>) -> Result<(), E>,
    ) -> Result<Vec<IdCounts>, E> {
        let model = &self.network.model;
        let all_rows = plan.rows();
        let mut feed = self.network.feed_in_order(self.pool, plan, purpose);
        let mut rows = Vec::new();
        let batches = feed.batches_per_epoch();
        let mut ids = vec![IdCounts::default(); model.sparse.len()];
        for number in 0..batches {
            let upcoming: Vec<u64> = (number + 1..batches).take(2).collect();
            let prepared = feed.get(number, &upcoming).map_err(Error::from)?;
            let dense = (number == 0).then(|| self.backend.weights_mut());
            (self.read)(&prepared.unique.tables, &mut rows, dense)?;
            let unseen = take_marks(model, &mut rows);
            let inputs = Inputs {
                batch: &prepared.batch,
                unique: &prepared.unique,
                rows: &rows,
                shared: None,
            };
            for (sum, own) in ids.iter_mut().zip(count_ids(model, inputs, &unseen)) {
                sum.add(own);
            }
            let logits = self.backend.logits(self.pool, inputs).map_err(Error::from)?;
            visit(inputs, self.network.calibrated(logits))?;
            let scored_rows = all_rows.min((number + 1) * model.data.batch_size as u64);
            (self.progress)(scored_rows, all_rows);
            feed.recycle(prepared);
        }
        Ok(ids)
    }

    /// Scores all of the plan's rows, and keeps their logits and targets.
    pub fn predict(&mut self, plan: Arc<Plan>) -> Result<Predictions, E> {
        let mut predictions = Predictions::default();
        let ids = self.score(plan, Purpose::Evaluate, |inputs, logits| {
            predictions.add(&Predictions::of(inputs.batch, logits));
            Ok(())
        })?;
        Ok(Predictions { ids, ..predictions })
    }
}

/// Makes the rows that are marked as absent zeros, and returns for each table which they were.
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
pub(crate) fn count_ids(model: &Model, inputs: Inputs, unseen: &[Vec<bool>]) -> Vec<IdCounts> {
    let features = model.sparse.iter().zip(&inputs.batch.sparse).zip(&inputs.unique.slots);
    let counts = features.map(|((feature, sparse), slots)| {
        let given = || (0..slots.len()).filter(|&at| sparse.value(at) != 0.0);
        let is_unseen = |&at: &usize| unseen[feature.table][slots[at] as usize];
        IdCounts { all: given().count() as u64, unseen: given().filter(is_unseen).count() as u64 }
    });
    counts.collect()
}
