//! How old schedules and optimiser state are, in a run that began with another's weights.
//!
//! Adam corrects its state by the number of updates in it. State that is fresh at step 50,000 and
//! corrected by that step would move its weights by several times the learning rate.

use std::ops::Range;

use xdl_checkpoint::{OptimizerStart, OptimizerStarts, Stretch};
use xdl_graph::Layout;
use xdl_optim::Update;
use xdl_spec::Optimizer;

/// One step of a run, as an optimiser sees it.
#[derive(Clone, Copy)]
pub struct StepContext {
    /// The steps before it.
    pub step: u64,
    pub total_steps: u64,
    /// What each gradient is multiplied by.
    pub scale: f32,
}

impl StepContext {
    /// The optimiser's update at this step, for state that has had so many `updates`.
    pub fn update(self, optimizer: &Optimizer, start: OptimizerStart, updates: u64) -> Update {
        let step = start.scheduled(self.step);
        Update::after(updates, optimizer, step, start.scheduled(self.total_steps), self.scale)
    }
}

/// For each of `len` rows or columns, the step at which its optimiser state was fresh.
pub fn state_starts(stretches: &[Stretch], len: usize) -> impl Iterator<Item = u64> {
    let stated = stretches.iter().flat_map(|own| std::iter::repeat_n(own.state, own.width));
    stated.chain(std::iter::repeat(0)).take(len)
}

/// The trained part of a layout's flat vector, cut wherever the start of its state changes.
pub(crate) fn cohorts(layout: &Layout, starts: &OptimizerStarts) -> Vec<(Range<usize>, u64)> {
    let mut parameters: Vec<_> = layout.parameters().iter().collect();
    parameters.retain(|parameter| parameter.range.end <= layout.trained_floats());
    parameters.sort_by_key(|parameter| parameter.range.start);
    let mut all: Vec<(Range<usize>, u64)> = Vec::new();
    let mut extend = |len: usize, state: u64| {
        let state = state.max(starts.dense.state);
        let end = all.last().map_or(0, |(range, _)| range.end);
        match all.last_mut() {
            Some((range, last)) if *last == state => range.end += len,
            _ => all.push((end..end + len, state)),
        }
    };
    for parameter in parameters {
        let Some([rows, columns]) = starts.parameters.get(&parameter.name) else {
            extend(parameter.range.len(), 0);
            continue;
        };
        let height = parameter.shape[0];
        let columns: Vec<u64> = state_starts(columns, parameter.range.len() / height).collect();
        let runs: Vec<&[u64]> = columns.chunk_by(|one, other| one == other).collect();
        for row in state_starts(rows, height) {
            for run in &runs {
                extend(run.len(), row.max(run[0]));
            }
        }
    }
    all
}
