//! The pieces of a batch that go through the network independently.

use std::ops::Range;

use xdl_batch::Batch;

use crate::Graph;

/// Enough rows to pay for reading a layer's weights, and few enough to stay in cache.
const ROWS: usize = 64;
/// A small batch is cut finer, so that it still feeds many threads.
const SMALL_BATCH: usize = 512;
const POSITIONS: usize = 1024;

#[derive(Default)]
pub(crate) struct Chunk {
    pub samples: Range<usize>,
    /// For each sparse feature that is an axis, its segments counted from the chunk's start.
    bounds: Vec<Vec<u32>>,
}

/// Cuts a batch by its rows and their lengths, and by nothing else.
pub(crate) fn cut(batch: &Batch, axes: &[usize]) -> Vec<Range<usize>> {
    let rows = if batch.rows <= SMALL_BATCH { ROWS / 2 } else { ROWS };
    let (mut chunks, mut start) = (Vec::new(), 0);
    for end in 1..=batch.rows {
        let long =
            || axes.iter().any(|&axis| batch.sparse[axis].span(start..end).len() >= POSITIONS);
        if end == batch.rows || end - start == rows || long() {
            chunks.push(start..end);
            start = end;
        }
    }
    chunks
}

impl Chunk {
    pub fn set(&mut self, batch: &Batch, axes: &[usize], samples: Range<usize>) {
        self.bounds.resize_with(batch.sparse.len(), Vec::new);
        for &axis in axes {
            let segments = &batch.sparse[axis].segments[samples.start..=samples.end];
            self.bounds[axis].clear();
            self.bounds[axis].extend(segments.iter().map(|bound| bound - segments[0]));
        }
        self.samples = samples;
    }

    /// The chunk's samples or, along an axis, its positions.
    pub fn rows_in_batch(&self, batch: &Batch, axis: Option<usize>) -> Range<usize> {
        axis.map_or(self.samples.clone(), |axis| batch.sparse[axis].span(self.samples.clone()))
    }

    /// Where each sample's rows start in a node that is a sequence, and where the last one's end.
    pub fn bounds(&self, graph: &Graph, node: usize) -> &[u32] {
        &self.bounds[graph.nodes[node].axis.expect("a sequence")]
    }

    /// Each sample that has any rows in such a node, with those rows.
    pub fn sequences(
        &self,
        graph: &Graph,
        node: usize,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let spans =
            self.bounds(graph, node).windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        spans.enumerate().filter(|(_, span)| !span.is_empty())
    }
}
