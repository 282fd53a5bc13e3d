//! An evaluation, spread over the workers in parts.

use std::ops::Range;
use std::time::Duration;

use super::leases::{Leases, Roster};

pub(super) struct Scoring {
    leases: Leases,
    /// The parts that nobody has been given yet.
    fresh: Range<u64>,
    pub began: Duration,
}

impl Scoring {
    pub fn new(parts: usize, now: Duration) -> Scoring {
        Scoring { leases: Leases::default(), fresh: 0..parts as u64, began: now }
    }

    pub fn is_complete(&self) -> bool {
        self.fresh.is_empty() && self.leases.is_empty()
    }

    /// The part that `worker` should score.
    pub fn assign(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        if let Some(own) = self.leases.own(worker) {
            return Some(own);
        }
        match self.fresh.next() {
            Some(part) => Some(self.leases.grant(part, worker, now)),
            None => self.leases.compete(worker, roster, now),
        }
    }

    /// Returns whether the part was still wanted.
    pub fn finish(&mut self, part: usize) -> bool {
        self.leases.finish(part as u64)
    }
}
