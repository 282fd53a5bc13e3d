//! The one forward path.

use std::sync::Arc;

use xdl_batch::Dense;
use xdl_data::{Plan, Progress, Purpose};
use xdl_kernels::Pool;
use xdl_shard::{Absent, Pull};
use xdl_tower::{Inputs, Tower, Weights};

use crate::{Error, Network, Tally};

/// Scores rows with the weights that `read` gives it, which must not change meanwhile.
#[derive(Clone, Copy)]
pub struct Scorer<'a> {
    pub network: &'a Network,
    pub pool: &'a Arc<Pool>,
    pub read: &'a dyn Fn(Pull) -> Result<(), xdl_shard::Error>,
    /// In rows.
    pub progress: Progress<'a>,
}

impl Scorer<'_> {
    /// Calls `visit` with each batch of the plan, in order, and each task's logits for it.
    pub fn score(
        &self,
        plan: Arc<Plan>,
        purpose: Purpose,
        mut visit: impl FnMut(Inputs, Vec<Dense>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (Scorer { network, pool, read, progress }, all) = (*self, plan.rows());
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
            visit(inputs, tower.logits(pool, &weights, inputs, None)?)?;
            progress(all.min((number + 1) * network.model.data.batch_size as u64), all);
            feed.recycle(prepared);
        }
        Ok(())
    }

    /// For each sparse feature: its ids, and those that read as zeros.
    fn count_ids(&self, Inputs { batch, unique, rows }: Inputs) -> Vec<[u64; 2]> {
        let model = &self.network.model;
        let zeros = |(rows, table): (&Vec<f32>, &xdl_spec::Table)| -> Vec<bool> {
            rows.chunks(table.dim).map(|row| row.iter().all(|weight| *weight == 0.0)).collect()
        };
        let zeros: Vec<_> = rows.iter().zip(&model.tables).map(zeros).collect();
        let count = |feature: usize| {
            let slots = unique.slots[feature]
                .iter()
                .enumerate()
                .filter(|(at, _)| batch.sparse[feature].value(*at) != 0.0);
            let zeros = &zeros[model.sparse[feature].table];
            slots.fold([0; 2], |[all, unseen], (_, &slot)| {
                [all + 1, unseen + u64::from(zeros[slot as usize])]
            })
        };
        (0..model.sparse.len()).map(count).collect()
    }

    pub fn tally(&self, plan: Arc<Plan>) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        self.score(plan, Purpose::Evaluate, |inputs, logits| {
            tally.add(&Tally { ids: self.count_ids(inputs), ..Tally::of(inputs.batch, logits) });
            Ok(())
        })?;
        Ok(tally)
    }
}
