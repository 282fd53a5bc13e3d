//! When to try again after a save has failed for a cause that may pass, and when to give up.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A run that can do nothing but wait gives up this many times sooner.
const IMPATIENCE: u32 = 20;

/// The time from a failed save to the next that succeeds. `now` is the time since any fixed moment.
pub struct Outage {
    since: Duration,
    /// Since when the run has stood still for a save.
    awaited_since: Option<Duration>,
    pause: Duration,
    /// When to try again. It is `None` once the next save has been asked for.
    retry_at: Option<Duration>,
}

impl Outage {
    pub fn new(now: Duration) -> Outage {
        Outage { since: now, awaited_since: None, pause: FIRST_PAUSE, retry_at: None }
    }

    /// Notes a failure, and returns false if the run should give up.
    pub fn fail(&mut self, is_awaited: bool, patience: Duration, now: Duration) -> bool {
        if is_awaited {
            self.awaited_since.get_or_insert(now);
        }
        self.retry_at = Some(now + self.pause);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        let is_within = |since: Duration, patience| now.saturating_sub(since) < patience;
        is_within(self.since, patience)
            && self.awaited_since.is_none_or(|since| is_within(since, patience / IMPATIENCE))
    }

    /// True once after each failure, when its pause is over.
    pub fn take_retry(&mut self, now: Duration) -> bool {
        self.retry_at.take_if(|at| *at <= now).is_some()
    }

    /// Whether the run stands still for a save that is not yet to be tried again.
    pub fn is_backing_off(&self) -> bool {
        self.awaited_since.is_some() && self.retry_at.is_some()
    }
}
