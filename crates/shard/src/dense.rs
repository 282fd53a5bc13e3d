//! A shard's share of the dense weights.

use std::ops::Range;

use xdl_batch::id::PARTITIONS;
use xdl_optim::{State, Update};
use xdl_tower::Graph;

/// How far running statistics move towards each step's own, as in PyTorch.
const STATISTICS_MOMENTUM: f32 = 0.1;

/// The part of the flat vector that belongs to these partitions.
pub fn dense_span(graph: &Graph, partitions: Range<usize>) -> Range<usize> {
    let floats = graph.floats();
    let each = floats.div_ceil(PARTITIONS).next_multiple_of(16);
    (partitions.start * each).min(floats)..(partitions.end * each).min(floats)
}

/// One partition: `| trained weights | their states, one after another | running statistics |`.
pub(crate) struct Block {
    /// In the flat vector.
    pub span: Range<usize>,
    trained: usize,
    values: Vec<f32>,
}

impl Block {
    pub fn new(graph: &Graph, partition: usize, flat: &[f32], states: &[State]) -> Block {
        let span = dense_span(graph, partition..partition + 1);
        let trained = graph.trained_floats().clamp(span.start, span.end) - span.start;
        let (weights, statistics) = flat[span.clone()].split_at(trained);
        let state = states.iter().flat_map(|state| std::iter::repeat_n(state.initial, trained));
        Block {
            span,
            trained,
            values: weights
                .iter()
                .copied()
                .chain(state)
                .chain(statistics.iter().copied())
                .collect(),
        }
    }

    /// Where the running statistics start in `values`.
    fn statistics(&self) -> usize {
        self.values.len() - (self.span.len() - self.trained)
    }

    /// Where the part of `range` of the flat vector that is in this block lies in `values`. `range`
    /// is one parameter's, and `state` counts from 1, with 0 for the weights.
    fn locate(&self, range: &Range<usize>, state: usize) -> (Range<usize>, Range<usize>) {
        let [start, end] = [range.start, range.end]
            .map(|at| at.clamp(self.span.start, self.span.end) - self.span.start);
        let shift = if start < self.trained {
            state * self.trained
        } else {
            self.statistics() - self.trained
        };
        let within = (self.span.start + start).saturating_sub(range.start).min(range.len());
        (shift + start..shift + end, within..within + end - start)
    }

    pub fn get(&self, range: &Range<usize>, state: usize) -> &[f32] {
        &self.values[self.locate(range, state).0]
    }

    /// Takes its share of `values`, which are those of all of `range`.
    pub fn set(&mut self, range: &Range<usize>, state: usize, values: &[f32]) {
        let (here, there) = self.locate(range, state);
        self.values[here].copy_from_slice(&values[there]);
    }

    /// `out` and `gradient` below cover the block's span.
    pub fn read(&self, out: &mut [f32]) {
        out[..self.trained].copy_from_slice(&self.values[..self.trained]);
        out[self.trained..].copy_from_slice(&self.values[self.statistics()..]);
    }

    #[inline(always)]
    pub fn update(&mut self, gradient: &[f32], update: &Update) {
        let statistics = self.statistics();
        let (trained, running) = self.values.split_at_mut(statistics);
        update.apply(trained, &gradient[..self.trained]);
        for (running, observed) in running.iter_mut().zip(&gradient[self.trained..]) {
            *running += STATISTICS_MOMENTUM * (observed - *running);
        }
    }
}
