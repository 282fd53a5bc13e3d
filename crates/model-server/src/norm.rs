//! A gradient's norm, by which it is clipped.

use std::ops::Range;

use xdl_graph::Layout;
use xdl_kernels::Pool;
use xdl_weights::dense_span;

use crate::Push;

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
                let span = distinct.span(partition..partition + 1);
                let dim = gradients.len() / distinct.ids.len().max(1);
                sum_of_squares(&gradients[span.start * dim..span.end * dim])
            });
        // A gradient that has stayed on its worker's device is not here.
        let dense = push.gradients.dense.get(trained).unwrap_or_default();
        sum_of_squares(dense) + tables.sum::<f64>()
    })
}

/// What brings a gradient down to `max_norm`, as PyTorch's `clip_grad_norm_` works it out.
pub fn clip_scale(max_norm: f64, squared_norms: &[f64]) -> f32 {
    (max_norm / (squared_norms.iter().sum::<f64>().sqrt() + 1e-6)).min(1.0) as f32
}

/// It keeps eight sums side by side, which compile to vectors.
pub fn sum_of_squares(values: &[f32]) -> f64 {
    let mut sums = [0.0; 8];
    let (blocks, rest) = values.as_chunks::<8>();
    let mut add = |block: &[f32]| {
        for (sum, &value) in sums.iter_mut().zip(block) {
            *sum += f64::from(value) * f64::from(value);
        }
    };
    for block in blocks {
        add(block);
    }
    add(rest);
    sums.iter().sum()
}
