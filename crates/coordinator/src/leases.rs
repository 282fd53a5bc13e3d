//! Which workers are alive, and who works on what.

use std::collections::BTreeMap;
use std::time::Duration;

/// When each worker was last heard from.
pub(crate) struct Roster {
    pub lease: Duration,
    /// `None` for one that has left.
    heard: Vec<Option<Duration>>,
}

impl Roster {
    /// Every worker has one lease's time to turn up.
    pub fn new(workers: usize, lease: Duration, now: Duration) -> Roster {
        Roster { lease, heard: vec![Some(now); workers] }
    }

    pub fn hear(&mut self, worker: usize, now: Duration) {
        self.heard.resize(self.heard.len().max(worker + 1), None);
        self.heard[worker] = Some(now);
    }

    pub fn leave(&mut self, worker: usize) {
        self.heard.get_mut(worker).map(Option::take);
    }

    pub fn is_alive(&self, worker: usize, now: Duration) -> bool {
        self.heard
            .get(worker)
            .copied()
            .flatten()
            .is_some_and(|heard| now.saturating_sub(heard) <= self.lease)
    }
}

/// Unfinished work by number. A lease that runs out adds a competitor: it never voids the holder's
/// result, so a worker that is merely slow loses nothing.
#[derive(Default)]
pub(crate) struct Leases {
    /// The latest to be given each piece of work, and when.
    latest: BTreeMap<u64, (usize, Duration)>,
    /// What each worker was given last.
    given: BTreeMap<usize, u64>,
}

impl Leases {
    pub fn grant(&mut self, work: u64, worker: usize, now: Duration) -> u64 {
        self.latest.insert(work, (worker, now));
        self.given.insert(worker, work);
        work
    }

    /// Returns whether the work was unfinished.
    pub fn finish(&mut self, work: u64) -> bool {
        self.latest.remove(&work).is_some()
    }

    pub fn clear(&mut self) {
        self.latest.clear();
    }

    pub fn len(&self) -> usize {
        self.latest.len()
    }

    pub fn is_open(&self, work: u64) -> bool {
        self.latest.contains_key(&work)
    }

    pub fn last_given(&self, worker: usize) -> Option<u64> {
        self.given.get(&worker).copied()
    }

    /// The worker's own unfinished work, which it gets again after a restart or a lost reply.
    pub fn own(&self, worker: usize) -> Option<u64> {
        self.last_given(worker).filter(|&work| self.is_open(work))
    }

    fn overdue(&self, roster: &Roster, now: Duration) -> impl Iterator<Item = u64> {
        let is_overdue = move |&(worker, since): &(usize, Duration)| {
            !roster.is_alive(worker, now) || now.saturating_sub(since) > roster.lease
        };
        self.latest.iter().filter(move |(_, holder)| is_overdue(holder)).map(|(&work, _)| work)
    }

    /// How much of the work is in hands that can be relied on.
    pub fn on_time(&self, roster: &Roster, now: Duration) -> usize {
        self.len() - self.overdue(roster, now).count()
    }

    /// Makes `worker` a competitor for work whose holder is lost or late.
    pub fn compete(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        let work = self.overdue(roster, now).next()?;
        Some(self.grant(work, worker, now))
    }

    /// Starts every lease afresh, after a wait that was not its holder's doing.
    pub fn renew(&mut self, now: Duration) {
        self.latest.values_mut().for_each(|(_, since)| *since = now);
    }
}
