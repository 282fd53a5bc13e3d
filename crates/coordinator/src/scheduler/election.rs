//! Which worker is chief.

use std::time::Duration;

use super::leases::Roster;

#[derive(Default)]
pub(super) struct Election {
    chief: Option<usize>,
    /// Counts chiefs, so that one which has been replaced can be told from its successor.
    pub term: u64,
    /// When the chief last polled, unless it was then given one of its duties, which take long.
    away_since: Option<Duration>,
}

impl Election {
    pub fn is_chief(&self, worker: usize) -> bool {
        self.chief == Some(worker)
    }

    /// Makes `worker` chief if there is none, or the chief is lost, or late for a duty that `is_due`.
    pub fn offer(&mut self, worker: usize, is_due: bool, roster: &Roster, now: Duration) {
        // A chief that is stuck in its own batch still sends heartbeats.
        let is_away = self.away_since.is_some_and(|since| now.saturating_sub(since) > roster.lease);
        let is_vacant = match self.chief {
            None => true,
            Some(chief) if chief == worker => false,
            Some(chief) if !roster.is_alive(chief, now) => true,
            Some(chief) => is_due && is_away && roster.excused != Some(chief),
        };
        if is_vacant {
            self.chief = Some(worker);
            self.term += 1;
        }
    }

    /// The chief has polled, and has been given a chief's duty or other work.
    pub fn note_poll(&mut self, has_duty: bool, now: Duration) {
        self.away_since = if has_duty { None } else { Some(now) };
    }
}
