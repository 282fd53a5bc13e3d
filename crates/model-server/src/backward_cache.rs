//! The backward cache, which makes one gradient of a step's several.

use std::sync::Arc;

use xdl_batch::{Deduplicator, Distinct};
use xdl_kernels::Pool;

use crate::Push;

const DENSE_FLOATS_AT_A_TIME: usize = 32 << 10;

/// Memory that is reused from step to step.
#[derive(Default)]
pub(crate) struct BackwardCache {
    average: Push,
    scratch: Vec<TableScratch>,
}

#[derive(Default)]
struct TableScratch {
    deduplicator: Deduplicator,
    /// For each push, the places of its ids among all distinct ids.
    slots: Vec<Vec<u32>>,
}

/// One table's part of the average.
struct TableSum<'a> {
    table: usize,
    distinct: &'a mut Distinct,
    gradients: &'a mut Vec<f32>,
    counts: &'a mut Vec<u32>,
    scratch: &'a mut TableScratch,
}

/// A part of the average that one thread works out.
enum SumWork<'a> {
    Table(TableSum<'a>),
    Dense { first: usize, sums: &'a mut [f32] },
}

/// Each push with its share of all samples.
fn weighted(pushes: &[Arc<Push>]) -> impl Iterator<Item = (&Push, f32)> {
    let samples: u64 = pushes.iter().map(|push| push.samples).sum();
    pushes.iter().map(move |push| (&**push, (push.samples as f64 / samples as f64) as f32))
}

fn add_weighted(sums: &mut [f32], weight: f32, gradient: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(gradient) {
        *sum += weight * value;
    }
}

impl TableSum<'_> {
    fn fill(&mut self, pushes: &[Arc<Push>], dim: usize) {
        let TableScratch { deduplicator, slots } = &mut *self.scratch;
        let lists: Vec<&[u64]> =
            pushes.iter().map(|push| &push.unique.tables[self.table].ids[..]).collect();
        deduplicator.merge(&lists, self.distinct, slots);
        let ids = self.distinct.ids.len();
        self.gradients.clear();
        self.gradients.resize(ids * dim, 0.0);
        self.counts.clear();
        for ((push, weight), slots) in weighted(pushes).zip(&*slots) {
            let counts = push.counts.get(self.table).into_iter().flatten();
            for (&count, &slot) in counts.zip(slots) {
                self.counts.resize(ids, 0);
                self.counts[slot as usize] = self.counts[slot as usize].saturating_add(count);
            }
            let gradients = push.gradients.tables[self.table].chunks_exact(dim.max(1));
            for (gradient, &slot) in gradients.zip(slots) {
                add_weighted(&mut self.gradients[slot as usize * dim..][..dim], weight, gradient);
            }
        }
    }
}

impl BackwardCache {
    /// The average of `pushes` by sample count, with one gradient for each distinct id.
    pub fn average<'a>(
        &'a mut self,
        pool: &Pool,
        pushes: &'a [Arc<Push>],
        dims: &[usize],
    ) -> &'a Push {
        if let [only] = pushes {
            return only;
        }
        let Push { unique, gradients, counts, .. } = &mut self.average;
        let unique = Arc::make_mut(unique);
        unique.tables.resize_with(dims.len(), Distinct::default);
        gradients.tables.resize_with(dims.len(), Vec::new);
        gradients.dense.resize(pushes[0].gradients.dense.len(), 0.0);
        counts.resize_with(dims.len(), Vec::new);
        self.scratch.resize_with(dims.len(), TableScratch::default);

        let mut work = Vec::with_capacity(dims.len());
        let sums = gradients.tables.iter_mut().zip(counts);
        let tables = unique.tables.iter_mut().zip(sums).zip(&mut self.scratch);
        for (table, ((distinct, (gradients, counts)), scratch)) in tables.enumerate() {
            work.push(SumWork::Table(TableSum { table, distinct, gradients, counts, scratch }));
        }
        let dense = gradients.dense.chunks_mut(DENSE_FLOATS_AT_A_TIME).enumerate();
        work.extend(
            dense.map(|(index, sums)| SumWork::Dense {
                first: index * DENSE_FLOATS_AT_A_TIME,
                sums,
            }),
        );
        pool.for_each(&mut work, |_, work| match work {
            SumWork::Table(sum) => sum.fill(pushes, dims[sum.table]),
            SumWork::Dense { first, sums } => {
                sums.fill(0.0);
                for (push, weight) in weighted(pushes) {
                    add_weighted(sums, weight, &push.gradients.dense[*first..]);
                }
            }
        });
        &self.average
    }
}
