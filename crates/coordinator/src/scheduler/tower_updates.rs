//! The updates of the server towers, which happen one at a time.

use std::time::Duration;

use xdl_protocol::TowerUpdate;

use super::leases::{Leases, Roster};

pub(super) struct TowerUpdates {
    /// The steps whose gradients make one update.
    every_steps: u64,
    /// The step up to which every server has applied all gradients.
    pub applied_step: u64,
    /// The step at which the update that is under way ends.
    open_end: Option<u64>,
    leases: Leases,
}

impl TowerUpdates {
    pub fn new(every_steps: u64, step: u64) -> TowerUpdates {
        TowerUpdates { every_steps, applied_step: step, open_end: None, leases: Leases::default() }
    }

    /// The update for `worker` to run, if one is due. With `catches_up`, any step makes one due.
    pub fn assign(
        &mut self,
        worker: usize,
        step: u64,
        catches_up: bool,
        roster: &Roster,
        now: Duration,
    ) -> Option<TowerUpdate> {
        let least_steps = if catches_up { 1 } else { self.every_steps };
        let end = if self.open_end.is_some() {
            self.leases.own(worker).or_else(|| self.leases.compete(worker, roster, now))?
        } else if step >= self.applied_step + least_steps {
            self.leases.grant(step, worker, now)
        } else {
            return None;
        };
        self.open_end = Some(end);
        let earlier_updates = self.applied_step / self.every_steps;
        Some(TowerUpdate { steps: self.applied_step..end, earlier_updates })
    }

    /// No batch may be begun that would pass this step, so the server towers are never far behind.
    pub fn furthest_step(&self) -> u64 {
        self.open_end.unwrap_or(self.applied_step + self.every_steps) + self.every_steps
    }

    pub fn finish(&mut self, end_step: u64) {
        if self.leases.finish(end_step) {
            self.applied_step = end_step;
            self.open_end = None;
        }
    }
}
