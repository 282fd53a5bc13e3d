//! The pieces of a batch that go through the graph independently.

use std::borrow::Cow;
use std::ops::Range;

use xdl_batch::{Batch, Sparse};
use xdl_graph::{Graph, NodeId, Op};

use crate::inputs::Inputs;
use crate::merged::{MergedFeature, MergedSequence};

/// Enough rows to pay for reading a layer's weights, and few enough to stay in cache.
const MOST_ROWS: usize = 64;
/// A batch of up to this many rows is cut finer, so that it still feeds many threads.
const SMALL_BATCH_ROWS: usize = 512;
/// A chunk also ends once one of its sequence features has this many positions.
const ENOUGH_POSITIONS: usize = 1024;
/// A position of a causal layer takes far more work, and a batch has few rows to share among threads.
const ENOUGH_CAUSAL_POSITIONS: usize = 192;
/// A batch has few requests, so a chunk of them also ends once their shared features have this many ids.
const ENOUGH_SHARED_IDS: usize = 4096;

/// A sparse feature that some nodes are sequences along.
pub(crate) struct SequenceAxis<'a> {
    pub feature: usize,
    /// Where each row's positions start, and where the last row's end.
    pub segments: Cow<'a, [u32]>,
}

impl SequenceAxis<'_> {
    /// The axis as the batch has it.
    pub fn of(batch: &Batch, feature: usize) -> SequenceAxis<'_> {
        SequenceAxis { feature, segments: Cow::from(&batch.sparse[feature].segments) }
    }

    /// The axis as the rows see it: if the feature is shared, each row has a copy of its request's.
    pub fn by_row(inputs: Inputs<'_>, feature: usize) -> SequenceAxis<'_> {
        if !inputs.is_shared(feature) {
            return SequenceAxis::of(inputs.batch, feature);
        }
        let sparse = &inputs.batch.sparse[feature];
        let mut segments = Vec::with_capacity(inputs.batch.rows + 1);
        let mut end = 0u32;
        segments.push(end);
        for &request in inputs.requests() {
            let length = sparse.span(request as usize..request as usize + 1).len();
            end = end.saturating_add(length as u32);
            segments.push(end);
        }
        SequenceAxis { feature, segments: segments.into() }
    }
}

/// Cuts a batch by its rows and their lengths, and never by the threads. For its requests, `shared` has
/// the features that they share.
pub(crate) fn cut(
    graph: &Graph,
    batch_rows: usize,
    axes: &[&SequenceAxis],
    shared: &[&Sparse],
) -> Vec<Range<usize>> {
    let most_rows = if batch_rows <= SMALL_BATCH_ROWS { MOST_ROWS / 2 } else { MOST_ROWS };
    let is_causal = graph.nodes.iter().any(|node| matches!(node.op, Op::CausalAttention(_)));
    let enough_positions = if is_causal { ENOUGH_CAUSAL_POSITIONS } else { ENOUGH_POSITIONS };
    let mut chunks = Vec::new();
    let mut start = 0;
    for end in 1..=batch_rows {
        let is_long = |axis: &&SequenceAxis| {
            (axis.segments[end] - axis.segments[start]) as usize >= enough_positions
        };
        let shared_ids: usize = shared.iter().map(|sparse| sparse.span(start..end).len()).sum();
        let is_full = end - start == most_rows || shared_ids >= ENOUGH_SHARED_IDS;
        if end == batch_rows || is_full || axes.iter().any(is_long) {
            chunks.push(start..end);
            start = end;
        }
    }
    chunks
}

#[derive(Default)]
pub(crate) struct Chunk {
    /// Its rows of the batch, or its requests.
    pub samples: Range<usize>,
    /// For each sparse feature that is an axis, its segments counted from the chunk's start.
    bounds: Vec<Vec<u32>>,
    /// The sequences whose equal positions are merged. `bounds` then counts the merged positions.
    merged: Vec<MergedSequence>,
}

impl Chunk {
    /// Makes it these `samples` of a batch. `axes` are in the order of their features.
    pub fn set(&mut self, axes: &[&SequenceAxis], samples: Range<usize>) {
        self.bounds.resize_with(axes.last().map_or(0, |axis| axis.feature + 1), Vec::new);
        for axis in axes {
            let segments = &axis.segments[samples.start..=samples.end];
            let bounds = &mut self.bounds[axis.feature];
            bounds.clear();
            bounds.extend(segments.iter().map(|bound| bound - segments[0]));
        }
        self.samples = samples;
    }

    /// Merges equal positions in each of these groups of paired features, and in no others.
    pub fn merge_repeats(&mut self, inputs: Inputs, groups: &[Vec<usize>]) {
        self.merged.resize_with(groups.len(), MergedSequence::default);
        for (merged, features) in self.merged.iter_mut().zip(groups) {
            merged.set(inputs, features, self.samples.clone());
            for &feature in features {
                if let Some(bounds) = self.bounds.get_mut(feature) {
                    bounds.clone_from(&merged.bounds);
                }
            }
        }
    }

    /// A feature's merged positions, if they are merged.
    pub fn merged(&self, feature: usize) -> Option<&MergedFeature> {
        let mut features = self.merged.iter().flat_map(|merged| &merged.features);
        features.find(|merged| merged.feature == feature)
    }

    /// If a node's positions are merged, how many each stands for.
    pub fn counts(&self, graph: &Graph, node: NodeId) -> Option<&[f32]> {
        let axis = graph.nodes[node].axis?;
        let has_axis = |it: &&MergedSequence| it.features.iter().any(|own| own.feature == axis);
        self.merged.iter().find(has_axis).map(|merged| &merged.counts[..])
    }

    /// The number of its samples or, along an axis, of its positions.
    pub fn rows(&self, axis: Option<usize>) -> usize {
        match axis {
            Some(axis) => self.bounds[axis][self.samples.len()] as usize,
            None => self.samples.len(),
        }
    }

    /// The rows of a node's value that belong to one of its samples, counted in the batch.
    pub fn rows_of(&self, graph: &Graph, node: NodeId, sample: usize) -> Range<usize> {
        let own = sample - self.samples.start;
        match graph.nodes[node].axis {
            Some(axis) => self.bounds[axis][own] as usize..self.bounds[axis][own + 1] as usize,
            None => own..own + 1,
        }
    }

    /// Where each sample's rows start in a node that is a sequence, and where the last one's end.
    pub fn bounds(&self, graph: &Graph, node: NodeId) -> &[u32] {
        &self.bounds[graph.nodes[node].axis.expect("a sequence")]
    }

    /// Each sample that has any rows in a node that is a sequence, with those rows.
    pub fn sequences(
        &self,
        graph: &Graph,
        node: NodeId,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let bounds = self.bounds(graph, node);
        let spans = bounds.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        spans.enumerate().filter(|(_, span)| !span.is_empty())
    }
}
