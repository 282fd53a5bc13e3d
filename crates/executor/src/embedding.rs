//! Which of a table's rows go into which of a chunk's rows. Pooling and its gradient both need that.

use std::ops::Range;

use xdl_kernels::{Bags, Pooling};

use crate::chunk::Chunk;
use crate::inputs::Inputs;
use crate::math::kernel_pooling;

/// Some neighbouring rows of a chunk, each of which pools one bag of a table's rows.
pub(crate) struct PooledBags<'a> {
    pub rows: Range<usize>,
    pub pooling: Pooling,
    pub bags: Bags<'a>,
}

/// The lookups that make a chunk's embeddings of one sparse feature. There are two for a sequence
/// that `is_rolled`, which may wrap around the end of the batch, and otherwise one.
pub(crate) fn lookups<'a>(
    inputs: Inputs<'a>,
    chunk: &Chunk,
    feature: usize,
    pooling: Option<xdl_spec::Pooling>,
    is_rolled: bool,
) -> impl Iterator<Item = PooledBags<'a>> {
    let sparse = &inputs.batch.sparse[feature];
    let slots = &inputs.unique.slots[feature];
    // In a sequence, each of these positions of the batch is a bag of its own.
    let sequence = |first_row: usize, positions: Range<usize>| {
        let rows = first_row..first_row + positions.len();
        let weights = sparse.values.get(positions.clone()).unwrap_or(&[]);
        let bags = Bags { bounds: None, slots: Some(&slots[positions]), weights };
        PooledBags { rows, pooling: Pooling::Sum, bags }
    };
    let positions = sparse.span(chunk.samples.clone());
    let mut wrapped = None;
    let first = if let Some(pooling) = pooling {
        let bounds = &sparse.segments[chunk.samples.start..=chunk.samples.end];
        let bags = Bags { bounds: Some(bounds), slots: Some(slots), weights: &sparse.values };
        PooledBags { rows: 0..chunk.samples.len(), pooling: kernel_pooling(pooling), bags }
    } else if is_rolled {
        let start = (positions.start + slots.len() / 2) % slots.len().max(1);
        let before_end = positions.len().min(slots.len() - start);
        wrapped = Some(sequence(before_end, 0..positions.len() - before_end));
        sequence(0, start..start + before_end)
    } else {
        sequence(0, positions)
    };
    std::iter::once(first).chain(wrapped)
}
