//! Which workers are alive, and who works on what.

use std::collections::BTreeMap;
use std::time::Duration;

/// When each worker was last heard from.
pub(super) struct Roster {
    pub lease: Duration,
    /// The worker that cannot poll because it is doing the coordinator's own work.
    pub excused: Option<usize>,
    /// `None` for a worker that has left.
    heard: Vec<Option<Duration>>,
}

impl Roster {
    /// Every worker has one lease's time to turn up.
    pub fn new(workers: usize, lease: Duration, now: Duration) -> Roster {
        Roster { lease, excused: None, heard: vec![Some(now); workers] }
    }

    pub fn hear(&mut self, worker: usize, now: Duration) {
        if worker >= self.heard.len() {
            self.heard.resize(worker + 1, None);
        }
        self.heard[worker] = Some(now);
    }

    pub fn leave(&mut self, worker: usize) {
        if let Some(heard) = self.heard.get_mut(worker) {
            *heard = None;
        }
    }

    pub fn is_alive(&self, worker: usize, now: Duration) -> bool {
        let Some(Some(heard)) = self.heard.get(worker) else { return false };
        now.saturating_sub(*heard) <= self.lease
    }
}

struct Lease {
    worker: usize,
    since: Duration,
}

/// Unfinished work by number. A lease that runs out adds a competitor: it never voids the holder's
/// result, so a worker that is merely slow loses nothing.
#[derive(Default)]
pub(super) struct Leases {
    /// The latest lease on each piece of work.
    latest: BTreeMap<u64, Lease>,
    /// The work that each worker was given last.
    given: BTreeMap<usize, u64>,
}

impl Leases {
    pub fn grant(&mut self, work: u64, worker: usize, now: Duration) -> u64 {
        self.latest.insert(work, Lease { worker, since: now });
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

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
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

    /// The work that was given out longest ago.
    pub fn oldest(&self) -> Option<u64> {
        self.latest.iter().min_by_key(|(_, lease)| lease.since).map(|(&work, _)| work)
    }

    fn overdue(&self, roster: &Roster, now: Duration) -> impl Iterator<Item = u64> {
        let is_overdue = move |lease: &Lease| {
            !roster.is_alive(lease.worker, now) || now.saturating_sub(lease.since) > roster.lease
        };
        self.latest.iter().filter(move |(_, lease)| is_overdue(lease)).map(|(&work, _)| work)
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
        for lease in self.latest.values_mut() {
            lease.since = now;
        }
    }
}
