//! The pieces of a batch that go through the network independently.

use std::borrow::Cow;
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

/// A sparse feature that is an axis, and where each row's positions start along it.
pub(crate) type Segments<'a> = (usize, Cow<'a, [u32]>);

/// Cuts a batch by its rows and their lengths, and by nothing else.
pub(crate) fn cut(batch_rows: usize, axes: &[Segments]) -> Vec<Range<usize>> {
    let rows = if batch_rows <= SMALL_BATCH { ROWS / 2 } else { ROWS };
    let (mut chunks, mut start) = (Vec::new(), 0);
    for end in 1..=batch_rows {
        let long =
            || axes.iter().any(|(_, bounds)| (bounds[end] - bounds[start]) as usize >= POSITIONS);
        if end == batch_rows || end - start == rows || long() {
            chunks.push(start..end);
            start = end;
        }
    }
    chunks
}

impl Chunk {
    pub fn set(&mut self, axes: &[Segments], samples: Range<usize>) {
        self.bounds.resize_with(axes.last().map_or(0, |(axis, _)| axis + 1), Vec::new);
        for (axis, segments) in axes {
            let segments = &segments[samples.start..=samples.end];
            self.bounds[*axis].clear();
            self.bounds[*axis].extend(segments.iter().map(|bound| bound - segments[0]));
        }
        self.samples = samples;
    }

    /// The number of its samples or, along an axis, of its positions.
    pub fn rows(&self, axis: Option<usize>) -> usize {
        axis.map_or(self.samples.len(), |axis| self.bounds[axis][self.samples.len()] as usize)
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
