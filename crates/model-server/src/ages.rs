//! How old schedules and optimiser state are, in a run that began with another's weights.
//!
//! Adam corrects its state by the number of updates in it. State that is fresh at step 50,000 and
//! corrected by that step would move its weights by several times the learning rate.

use std::ops::Range;

use xdl_checkpoint::{Start, Starts, Stretch};
use xdl_graph::Layout;
use xdl_optim::{Update, can_go_on};
use xdl_spec::Optimizer;

/// One step of a run, as an optimiser sees it.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The steps before it.
    pub step: u64,
    pub total_steps: u64,
    /// What each gradient is multiplied by.
    pub scale: f32,
}

impl Moment {
    /// For state that has had so many `updates`.
    pub(crate) fn update(self, optimizer: &Optimizer, start: Start, updates: u64) -> Update {
        let step = start.scheduled(self.step);
        Update::after(updates, optimizer, step, start.scheduled(self.total_steps), self.scale)
    }
}

/// An optimiser's start in a run that begins at `step`. `kept` is the one whose state it takes over.
pub(crate) fn start(optimizer: &Optimizer, kept: Option<(Optimizer, Start)>, step: u64) -> Start {
    let Some((before, start)) = kept else { return Start { schedule: step, state: step } };
    let goes_on = before.schedule == optimizer.schedule
        && can_go_on(&optimizer.schedule, start.scheduled(step));
    if goes_on { start } else { Start { schedule: step, ..start } }
}

/// The start of each of `len` rows or columns.
fn each(stretches: &[Stretch], len: usize) -> impl Iterator<Item = u64> {
    let stated = stretches.iter().flat_map(|own| std::iter::repeat_n(own.state, own.width));
    stated.chain(std::iter::repeat(0)).take(len)
}

/// Along one axis of a parameter, whose `places` are among `stored_len` stored ones or new at `step`.
pub(crate) fn moved(
    stored: &[Stretch],
    stored_len: usize,
    places: &[Option<usize>],
    step: u64,
) -> Vec<Stretch> {
    let stored: Vec<u64> = each(stored, stored_len).collect();
    let starts: Vec<u64> = places.iter().map(|place| place.map_or(step, |at| stored[at])).collect();
    let runs = starts.chunk_by(|one, other| one == other);
    runs.map(|run| Stretch { width: run.len(), state: run[0] }).collect()
}

/// The trained part of a layout's flat vector, cut wherever the start of its state changes.
pub(crate) fn cohorts(layout: &Layout, starts: &Starts) -> Vec<(Range<usize>, u64)> {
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
        let columns: Vec<u64> = each(columns, parameter.range.len() / height).collect();
        let runs: Vec<&[u64]> = columns.chunk_by(|one, other| one == other).collect();
        for row in each(rows, height) {
            for run in &runs {
                extend(run.len(), row.max(run[0]));
            }
        }
    }
    all
}
