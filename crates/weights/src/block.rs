//! One partition of the dense weights.

use std::ops::Range;

use xdl_graph::Layout;
use xdl_kernels::Pool;
use xdl_optim::{State, Update};

use crate::average;
use crate::span::dense_span;

/// How far running statistics move towards each step's own, as in PyTorch.
pub const STATISTICS_MOMENTUM: f32 = 0.1;

/// Runs the optimiser on these blocks. `gradient` starts at `first` in the flat vector.
pub fn update_blocks(
    pool: &Pool,
    blocks: &mut [Block],
    gradient: &[f32],
    first: usize,
    updates: &[Update],
    average_rate: f32,
) {
    pool.isa().vectorize(
        #[inline(always)]
        || {
            for block in blocks {
                block.update(&gradient[block.span.start - first..block.span.end - first], updates);
                block.move_average(average_rate);
            }
        },
    )
}

/// One partition: `| trained weights | their states, one after another | running statistics |`.
pub struct Block {
    /// Its place in the flat vector.
    pub span: Range<usize>,
    pub(crate) trained: usize,
    pub(crate) values: Vec<f32>,
    /// The average of its weights and running statistics, if they are averaged.
    pub(crate) average: Option<Vec<f32>>,
    /// Its trained weights by the age of their state, each with the place of that among all ages.
    pub(crate) cohorts: Vec<(Range<usize>, usize)>,
}

impl Block {
    pub(crate) fn new(layout: &Layout, partition: usize, flat: &[f32], states: &[State]) -> Block {
        let span = dense_span(layout, partition..partition + 1);
        let trained = layout.trained_floats().clamp(span.start, span.end) - span.start;
        let (weights, statistics) = flat[span.clone()].split_at(trained);
        let mut values = Vec::with_capacity(span.len() + states.len() * trained);
        values.extend_from_slice(weights);
        for state in states {
            values.extend(std::iter::repeat_n(state.initial, trained));
        }
        values.extend_from_slice(statistics);
        Block { span, trained, values, average: None, cohorts: Vec::new() }
    }

    /// Where the running statistics start in `values`.
    pub(crate) fn statistics(&self) -> usize {
        self.values.len() - (self.span.len() - self.trained)
    }

    /// The part of `range` of the flat vector that is in this block, counted from the block's start.
    fn clamp(&self, range: &Range<usize>) -> Range<usize> {
        let within = |at: usize| at.clamp(self.span.start, self.span.end) - self.span.start;
        within(range.start)..within(range.end)
    }

    /// Where the part of `range` of the flat vector that is in this block lies in `values`. `range`
    /// is one parameter's, and `state` counts from 1, with 0 for the weights.
    fn locate(&self, range: &Range<usize>, state: usize) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = self.clamp(range);
        let shift = if start < self.trained {
            state * self.trained
        } else {
            self.statistics() - self.trained
        };
        let within = (self.span.start + start).saturating_sub(range.start).min(range.len());
        (shift + start..shift + end, within..within + end - start)
    }

    pub(crate) fn get(&self, range: &Range<usize>, state: usize) -> &[f32] {
        &self.values[self.locate(range, state).0]
    }

    /// Takes its share of `values`, which are those of all of `range`.
    pub(crate) fn set(&mut self, range: &Range<usize>, state: usize, values: &[f32]) {
        let (here, there) = self.locate(range, state);
        self.values[here].copy_from_slice(&values[there]);
    }

    pub(crate) fn get_average(&self, range: &Range<usize>) -> &[f32] {
        let Some(average) = &self.average else { return self.get(range, 0) };
        &average[self.clamp(range)]
    }

    pub(crate) fn set_average(&mut self, range: &Range<usize>, values: &[f32]) {
        let here = self.clamp(range);
        let (_, there) = self.locate(range, 0);
        if let Some(average) = &mut self.average {
            average[here].copy_from_slice(&values[there]);
        }
    }

    #[inline(always)]
    pub(crate) fn move_average(&mut self, rate: f32) {
        let statistics = self.statistics();
        if let Some(all) = &mut self.average {
            let (trained, running) = all.split_at_mut(self.trained);
            average::follow(trained, &self.values[..self.trained], rate);
            average::follow(running, &self.values[statistics..], rate);
        }
    }

    /// Copies the weights that score into `out`, which covers the block's span.
    pub fn read_average(&self, out: &mut [f32]) {
        match &self.average {
            Some(average) => out.copy_from_slice(average),
            None => self.read(out),
        }
    }

    /// Copies the weights that train into `out`, which covers the block's span.
    pub fn read(&self, out: &mut [f32]) {
        out[..self.trained].copy_from_slice(&self.values[..self.trained]);
        out[self.trained..].copy_from_slice(&self.values[self.statistics()..]);
    }

    /// `gradient` covers the block's span.
    #[inline(always)]
    pub(crate) fn update(&mut self, gradient: &[f32], updates: &[Update]) {
        let statistics = self.statistics();
        let (trained, running) = self.values.split_at_mut(statistics);
        let whole = [(0..self.trained, 0)];
        let cohorts = if updates.len() == 1 { &whole[..] } else { &self.cohorts };
        for (part, age) in cohorts {
            updates[*age].apply_to(part.clone(), trained, &gradient[..self.trained]);
        }
        for (running, observed) in running.iter_mut().zip(&gradient[self.trained..]) {
            *running += STATISTICS_MOMENTUM * (observed - *running);
        }
    }
}
