//! The rounds in which the servers update their towers, one at a time.

use std::time::Duration;

use crate::Round;
use crate::leases::{Leases, Roster};

pub(crate) struct Rounds {
    /// The steps that make a round.
    every: u64,
    /// The step up to which every server has applied all gradients.
    pub done: u64,
    /// Where the round that is under way ends, and who runs it.
    open: Option<u64>,
    leases: Leases,
}

impl Rounds {
    pub fn new(every: u64, step: u64) -> Rounds {
        Rounds { every, done: step, open: None, leases: Leases::default() }
    }

    /// The round for `worker` to run, if one is due. With `catches_up`, any step makes one due.
    pub fn assign(
        &mut self,
        worker: usize,
        step: u64,
        catches_up: bool,
        roster: &Roster,
        now: Duration,
    ) -> Option<Round> {
        let end = match self.open {
            Some(_) => {
                self.leases.own(worker).or_else(|| self.leases.compete(worker, roster, now))?
            }
            None if step >= self.done + if catches_up { 1 } else { self.every } => {
                self.leases.grant(step, worker, now)
            }
            None => return None,
        };
        self.open = Some(end);
        Some(Round { steps: self.done..end, updates: self.done / self.every })
    }

    /// No batch may be begun that would pass this step, so the towers are never far behind.
    pub fn furthest_step(&self) -> u64 {
        self.open.unwrap_or(self.done + self.every) + self.every
    }

    pub fn finish(&mut self, end: u64) {
        if self.leases.finish(end) {
            (self.done, self.open) = (end, None);
        }
    }
}
