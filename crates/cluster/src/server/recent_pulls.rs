//! The weights that a server has sent out in the last two synchronous steps.
//!
//! With mandates, a server may make a step whose last push never reaches the other servers, because
//! its worker dies. Whoever computes that batch again needs the weights from before the step, and
//! gets them from here. They are the very buffers that were sent, so keeping them copies nothing.

use std::collections::BTreeMap;

use bytes::Bytes;
use xdl_batch::Distinct;

/// Which weights were read. A later moment is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub generation: u64,
    pub step: u64,
}

/// A server is never more than one step ahead of the coordinator.
const KEPT_STEPS: usize = 2;

#[derive(Default)]
pub(crate) struct RecentPulls {
    steps: BTreeMap<Moment, StepPulls>,
}

struct StepPulls {
    /// All pulls of a step share these.
    dense: Bytes,
    pulls: Vec<PulledRows>,
}

/// One pull's ids and rows, for each table.
pub(super) struct PulledRows {
    pub ids: Vec<Distinct>,
    pub rows: Vec<Bytes>,
}

impl RecentPulls {
    pub(super) fn keep(&mut self, moment: Moment, pulled: PulledRows, dense: Bytes) {
        let step = self.steps.entry(moment).or_insert(StepPulls { dense, pulls: Vec::new() });
        if step.pulls.iter().all(|earlier| earlier.ids != pulled.ids) {
            step.pulls.push(pulled);
        }
        if self.steps.len() > KEPT_STEPS {
            self.steps.pop_first();
        }
    }

    pub(super) fn dense(&self, moment: Moment) -> Option<Bytes> {
        Some(self.steps.get(&moment)?.dense.clone())
    }

    pub(super) fn rows(&self, moment: Moment, ids: &[Distinct]) -> Option<Vec<Bytes>> {
        let pulled = self.steps.get(&moment)?.pulls.iter().find(|pulled| pulled.ids == ids)?;
        Some(pulled.rows.clone())
    }
}
