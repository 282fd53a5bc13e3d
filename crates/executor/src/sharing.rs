//! Ranking: what depends only on shared features is computed once for each group of rows.
//!
//! ```text
//! first, a row for each group    shared nodes, and the shared columns of mixed concatenations
//! then, chunk by chunk           all other nodes, with those values spread over their rows
//! ```
//!
//! Each row goes through the same arithmetic as it would unshared, so its score has the same bits.

use std::ops::Range;

use ndarray::Axis;
use xdl_batch::{Batch, Shared};
use xdl_graph::passes::SharedNodes;
use xdl_graph::{Graph, NodeId};
use xdl_kernels::{Isa, ViewMut};

use crate::chunk::{Chunk, SequenceAxis};
use crate::frame::Frame;

/// Which of the two phases is running.
#[derive(Clone, Copy)]
pub(crate) enum Sharing<'a> {
    /// The batch has no shared features.
    Off,
    PerGroup(&'a SharedNodes<'a>),
    PerRow(GroupValues<'a>),
}

/// What the first phase has computed.
#[derive(Clone, Copy)]
pub(crate) struct GroupValues<'a> {
    pub nodes: &'a SharedNodes<'a>,
    /// Its samples are the groups.
    pub frame: &'a Frame,
}

impl GroupValues<'_> {
    /// Gives each of a chunk's samples these columns of its group's value of a node.
    pub fn spread(
        &self,
        isa: Isa,
        graph: &Graph,
        chunk: &Chunk,
        node: NodeId,
        columns: Range<usize>,
        mut out: ViewMut,
    ) {
        let is_sequence = graph.nodes[node].axis.is_some();
        for &group in &self.nodes.features.groups[chunk.samples.clone()] {
            let mut rows = group as usize..group as usize + 1;
            if is_sequence {
                let bounds = self.frame.chunk.bounds(graph, node);
                rows = bounds[rows.start] as usize..bounds[rows.end] as usize;
            }
            let (own, rest) = out.split_at(Axis(0), rows.len());
            if !rows.is_empty() {
                isa.assign(self.frame.values[node].block(rows, columns.clone()), own, false);
            }
            out = rest;
        }
    }
}

/// A sequence feature as the rows see it: if it is shared, each row has a copy of its group's.
pub(crate) fn axis_by_row<'a>(
    batch: &'a Batch,
    shared: &Shared,
    feature: usize,
) -> SequenceAxis<'a> {
    if !shared.sparse[feature] {
        return SequenceAxis::of(batch, feature);
    }
    let mut segments = Vec::with_capacity(shared.groups.len() + 1);
    let mut end = 0u32;
    segments.push(end);
    for &group in &shared.groups {
        let length = batch.sparse[feature].span(group as usize..group as usize + 1).len();
        end = end.saturating_add(length as u32);
        segments.push(end);
    }
    SequenceAxis { feature, segments: segments.into() }
}
