//! Which of a table's rows go into which of a chunk's rows. Pooling and its gradient both need that.

use std::ops::Range;

use xdl_kernels::{Bags, Pooling};

use crate::chunk::Chunk;
use crate::context::Context;
use crate::inputs::Inputs;
use crate::math::kernel_pooling;

/// Some neighbouring rows of a chunk, each of which pools one bag of a table's rows.
pub(crate) struct PooledBags<'a> {
    pub rows: Range<usize>,
    pub pooling: Pooling,
    pub bags: Bags<'a>,
}

/// A sparse feature as a part of a concatenation.
#[derive(Clone, Copy)]
pub(crate) struct Embedded {
    pub feature: usize,
    pub pooling: Option<xdl_spec::Pooling>,
    /// If the concatenation is rolled, its axis.
    pub rolled_axis: Option<usize>,
}

/// Calls `visit` with the lookups that make a chunk's embeddings of one sparse feature. There is
/// one, unless the feature is rolled.
pub(crate) fn for_each_lookup<'a>(
    context: Context<'a>,
    chunk: &'a Chunk,
    Embedded { feature, pooling, rolled_axis }: Embedded,
    mut visit: impl FnMut(PooledBags<'a>),
) {
    let inputs = context.inputs;
    let sparse = &inputs.batch.sparse[feature];
    if let Some(pooling) = pooling {
        let bounds = &sparse.segments[chunk.samples.start..=chunk.samples.end];
        let slots = Some(&inputs.unique.slots[feature][..]);
        let bags = Bags { bounds: Some(bounds), slots, weights: &sparse.values };
        visit(PooledBags { rows: 0..chunk.samples.len(), pooling: kernel_pooling(pooling), bags });
    } else if let Some(axis) = rolled_axis {
        rolled(inputs, context.segments(axis), chunk, feature, visit);
    } else if let Some(merged) = chunk.merged(feature) {
        let bags = Bags { bounds: None, slots: Some(&merged.slots), weights: &merged.weights };
        visit(PooledBags { rows: 0..merged.slots.len(), pooling: Pooling::Sum, bags });
    } else {
        visit(sequence(inputs, feature, 0, sparse.span(chunk.samples.clone())));
    }
}

/// Each of these positions of the feature is a bag of its own.
fn sequence(
    inputs: Inputs<'_>,
    feature: usize,
    first_row: usize,
    positions: Range<usize>,
) -> PooledBags<'_> {
    let rows = first_row..first_row + positions.len();
    let weights = inputs.batch.sparse[feature].values.get(positions.clone()).unwrap_or(&[]);
    let slots = Some(&inputs.unique.slots[feature][positions]);
    PooledBags { rows, pooling: Pooling::Sum, bags: Bags { bounds: None, slots, weights } }
}

/// Takes the positions that lie half a batch further on, row by row. They are those of the flat
/// batch, which `segments` describes, even if the feature is shared.
fn rolled<'a>(
    inputs: Inputs<'a>,
    segments: &[u32],
    chunk: &Chunk,
    feature: usize,
    mut visit: impl FnMut(PooledBags<'a>),
) {
    let all = segments[inputs.batch.rows] as usize;
    let own = segments[chunk.samples.start] as usize..segments[chunk.samples.end] as usize;
    let mut done = 0;
    while done < own.len() {
        let position = (own.start + done + all / 2) % all;
        let row = segments.partition_point(|&start| start as usize <= position) - 1;
        let sample = if inputs.is_shared(feature) { inputs.requests()[row] as usize } else { row };
        let stored = inputs.batch.sparse[feature].span(sample..sample + 1);
        let start = stored.start + position - segments[row] as usize;
        let len = (stored.end - start).min(own.len() - done);
        visit(sequence(inputs, feature, done, start..start + len));
        done += len;
    }
}
