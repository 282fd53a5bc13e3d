//! From which step schedules and optimiser state count after a warm start.

use xdl_checkpoint::{OptimizerStart, Stretch};
use xdl_optim::can_go_on;
use xdl_spec::Optimizer;
use xdl_weights::state_starts;

/// An optimiser's start in a run that begins at `step`. `kept` is the one whose state it takes over.
pub(crate) fn start(
    optimizer: &Optimizer,
    kept: Option<(Optimizer, OptimizerStart)>,
    step: u64,
) -> OptimizerStart {
    let Some((before, start)) = kept else { return OptimizerStart { schedule: step, state: step } };
    let goes_on = before.schedule == optimizer.schedule
        && can_go_on(&optimizer.schedule, start.scheduled(step));
    if goes_on { start } else { OptimizerStart { schedule: step, ..start } }
}

/// The starts along one axis of a parameter, whose `places` are among `stored_len` stored ones or
/// new at `step`.
pub(crate) fn moved(
    stored: &[Stretch],
    stored_len: usize,
    places: &[Option<usize>],
    step: u64,
) -> Vec<Stretch> {
    let stored: Vec<u64> = state_starts(stored, stored_len).collect();
    let starts: Vec<u64> = places.iter().map(|place| place.map_or(step, |at| stored[at])).collect();
    let runs = starts.chunk_by(|one, other| one == other);
    runs.map(|run| Stretch { width: run.len(), state: run[0] }).collect()
}
