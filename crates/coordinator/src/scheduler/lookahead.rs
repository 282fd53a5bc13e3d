//! Lets a worker of a cluster run ahead, so that a batch costs it one round trip and not three.
//!
//! Its push brings back the weights for its next batch, which it computes while its poll travels.
//! That is only a head start: the worker pushes nothing until the reply has given it the batch, and
//! has said that those weights will do.

use xdl_protocol::Mandate;

use super::phases::Scheduler;
use crate::config::CommitRule;
use crate::messages::{HeadStart, Lookahead, Ticket};

impl Scheduler {
    /// What goes with the directive to train on `batch`, for a worker that has this `head_start`.
    pub fn look_ahead(&mut self, batch: u64, head_start: Option<HeadStart>) -> Lookahead {
        let config = self.config();
        // In one process a round trip costs nothing. A server tower's update comes between two steps.
        if !config.can_lose_processes() || config.trains_server_towers {
            return Lookahead::default();
        }
        let keeps_head_start = head_start.is_some_and(|start| self.admit(batch, start));
        let ticket = self.issue_ticket(batch);
        let push_makes_step = self.config().is_async() || ticket.is_some();
        let next_batch = self.later_batch(batch, 1).filter(|_| push_makes_step);
        let overlaps = next_batch.is_some() && self.affords_overlap();
        let batch_after_next = self.later_batch(batch, 2).filter(|_| overlaps);
        Lookahead { keeps_head_start, next_batch, batch_after_next, ticket }
    }

    /// No push has carried this ticket's mandate, and none will.
    pub fn take_back_ticket(&mut self, number: u64) {
        self.steps.tickets.take_back(number);
    }

    /// Returns whether the head start's weights will do for `batch`.
    fn admit(&mut self, batch: u64, start: HeadStart) -> bool {
        if start.batch != batch || start.generation != self.generation {
            return false;
        }
        match self.config().rule {
            CommitRule::Sync { .. } => start.step == self.step(),
            CommitRule::Async { max_staleness } => {
                self.steps.backdate(batch, start.step, max_staleness)
            }
        }
    }

    /// The servers can make a step only if its batches and its scale are known beforehand.
    fn issue_ticket(&mut self, batch: u64) -> Option<Ticket> {
        if !self.steps.has_lanes() || self.config().clips || self.wants_barrier() {
            return None;
        }
        let number = self.steps.tickets.issue(batch)?;
        let batches = self.steps.lane_heads.clone();
        let mandate = Mandate { batches, least_samples: self.config().least_samples };
        Some(Ticket { number, mandate })
    }

    /// The batch that the worker of `batch` gets in so many `turns`, unless a barrier comes first.
    fn later_batch(&self, batch: u64, turns: usize) -> Option<u64> {
        let config = self.config();
        // A stream cannot go back, and in file order a batch goes to whichever worker asks first.
        let is_first_come = config.is_async() && !config.shuffled && config.workers > 1;
        if config.epoch.has_streams() || is_first_come {
            return None;
        }
        let steps_in_a_turn = if config.is_async() { self.steps.leases.len() } else { 1 };
        if self.step() + (turns * steps_in_a_turn) as u64 >= self.last_step_to_begin() {
            return None;
        }
        let later = *self.steps.upcoming(batch).get(turns - 1)?;
        (!self.steps.is_taken(later)).then_some(later)
    }

    /// A worker that computes while its push travels has two gradients under way. If the bound on
    /// staleness has no room for those, its head starts would only be dropped.
    fn affords_overlap(&self) -> bool {
        let config = self.config();
        let CommitRule::Async { max_staleness } = config.rule else { return false };
        let workers = config.workers.max(self.steps.leases.len()) as u64;
        config.overlaps && 2 * workers <= max_staleness
    }
}
