//! The backward cache, which makes one gradient of a step's several, and the gradient's norm.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Deduplicator, Distinct};
use xdl_graph::Layout;
use xdl_kernels::Pool;

use crate::{Push, dense_span};

const DENSE_FLOATS_AT_A_TIME: usize = 32 << 10;

/// Memory that is reused from step to step.
#[derive(Default)]
pub(crate) struct Merger {
    merged: Push,
    scratch: Vec<(Deduplicator, Vec<Vec<u32>>)>,
}

impl Merger {
    /// The average of `pushes` by sample count, with one gradient for each distinct id.
    pub fn merge<'a>(
        &'a mut self,
        pool: &Pool,
        pushes: &'a [Arc<Push>],
        dims: &[usize],
    ) -> &'a Push {
        if let [only] = pushes {
            return only;
        }
        enum Job<'a> {
            Table(
                usize,
                &'a mut Distinct,
                (&'a mut Vec<f32>, &'a mut Vec<u32>),
                &'a mut (Deduplicator, Vec<Vec<u32>>),
            ),
            Dense(usize, &'a mut [f32]),
        }
        let samples: u64 = pushes.iter().map(|push| push.samples).sum();
        let weighted =
            || pushes.iter().map(|push| (push, (push.samples as f64 / samples as f64) as f32));
        let (unique, gradients) =
            (Arc::make_mut(&mut self.merged.unique), &mut self.merged.gradients);
        unique.tables.resize_with(dims.len(), Distinct::default);
        gradients.tables.resize_with(dims.len(), Vec::new);
        gradients.dense.resize(pushes[0].gradients.dense.len(), 0.0);
        self.scratch.resize_with(dims.len(), Default::default);

        self.merged.counts.resize_with(dims.len(), Vec::new);
        let sums = gradients.tables.iter_mut().zip(&mut self.merged.counts);
        let tables = unique.tables.iter_mut().zip(sums).zip(&mut self.scratch).enumerate();
        let mut jobs: Vec<_> = tables
            .map(|(table, ((ids, sums), scratch))| Job::Table(table, ids, sums, scratch))
            .collect();
        let dense = gradients.dense.chunks_mut(DENSE_FLOATS_AT_A_TIME).enumerate();
        jobs.extend(dense.map(|(index, sums)| Job::Dense(index * DENSE_FLOATS_AT_A_TIME, sums)));
        let add = |sums: &mut [f32], weight: f32, gradient: &[f32]| {
            sums.iter_mut().zip(gradient).for_each(|(sum, g)| *sum += weight * g)
        };
        pool.for_each(&mut jobs, |_, job| match job {
            Job::Table(table, distinct, (sums, counts), (deduplicator, slots)) => {
                let lists: Vec<&[u64]> =
                    pushes.iter().map(|push| &push.unique.tables[*table].ids[..]).collect();
                deduplicator.merge(&lists, distinct, slots);
                let dim = dims[*table];
                sums.clear();
                sums.resize(distinct.ids.len() * dim, 0.0);
                counts.clear();
                for ((push, weight), slots) in weighted().zip(slots) {
                    for (count, &slot) in push.counts.get(*table).into_iter().flatten().zip(&*slots)
                    {
                        counts.resize(distinct.ids.len(), 0);
                        counts[slot as usize] = counts[slot as usize].saturating_add(*count);
                    }

                    for (gradient, &slot) in
                        push.gradients.tables[*table].chunks_exact(dim.max(1)).zip(&*slots)
                    {
                        add(&mut sums[slot as usize * dim..][..dim], weight, gradient);
                    }
                }
            }
            Job::Dense(first, sums) => {
                sums.fill(0.0);
                weighted()
                    .for_each(|(push, weight)| add(sums, weight, &push.gradients.dense[*first..]));
            }
        });
        &self.merged
    }
}

/// The squared norm of a gradient within each of the `partitions` that it covers.
pub fn squared_norms(
    pool: &Pool,
    layout: &Layout,
    partitions: Range<usize>,
    push: &Push,
) -> Vec<f64> {
    let first = dense_span(layout, partitions.clone()).start;
    pool.map(partitions, |partition| {
        let span = dense_span(layout, partition..partition + 1);
        let trained =
            span.start - first..layout.trained_floats().clamp(span.start, span.end) - first;
        let tables =
            push.unique.tables.iter().zip(&push.gradients.tables).map(|(distinct, gradients)| {
                let (span, dim) = (
                    distinct.span(partition..partition + 1),
                    gradients.len() / distinct.ids.len().max(1),
                );
                sum_of_squares(&gradients[span.start * dim..span.end * dim])
            });
        sum_of_squares(&push.gradients.dense[trained]) + tables.sum::<f64>()
    })
}

/// What brings a gradient down to `max_norm`, as PyTorch's `clip_grad_norm_` works it out.
pub fn clip_scale(max_norm: f64, squared_norms: &[f64]) -> f32 {
    (max_norm / (squared_norms.iter().sum::<f64>().sqrt() + 1e-6)).min(1.0) as f32
}

/// In eight sums side by side, which compile to vectors.
pub fn sum_of_squares(values: &[f32]) -> f64 {
    let mut sums = [0.0; 8];
    let (blocks, rest) = values.as_chunks::<8>();
    let mut add = |block: &[f32]| {
        sums.iter_mut()
            .zip(block)
            .for_each(|(sum, &value)| *sum += f64::from(value) * f64::from(value))
    };
    blocks.iter().for_each(|block| add(block));
    add(rest);
    sums.iter().sum()
}
