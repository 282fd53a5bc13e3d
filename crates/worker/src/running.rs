//! Metrics of batches that were scored before they were learnt from.

use std::collections::BTreeMap;

use xdl_checkpoint::Metrics;
use xdl_inference::Tally;
use xdl_spec::Task;

/// With this many rows there is a log point, whatever `log_every_steps` says.
const MOST_ROWS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Running {
    /// By batch, so that one which is computed twice counts once.
    tallies: BTreeMap<u64, Tally>,
    rows: usize,
}

impl Running {
    pub fn add(&mut self, batch: u64, tally: Tally) {
        self.rows += tally.rows.rows;
        self.tallies.insert(batch, tally);
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS
    }

    /// Of the batches since the last call. Retrieval is left out, whose ranking would hold the run up.
    pub fn take(&mut self, tasks: &[Task]) -> Metrics {
        let (mut all, mut tasks) = (Tally::default(), tasks.to_vec());
        std::mem::take(self).tallies.values().for_each(|tally| all.add(tally));
        tasks
            .iter_mut()
            .filter(|task| task.candidate.is_some())
            .for_each(|task| task.metrics.clear());
        all.metrics(&tasks)
    }
}
