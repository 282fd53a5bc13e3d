//! Keeps track of who was lost and who came back, and says in the log what it cost.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_coordinator::Coordinator;

use crate::Poll;

#[derive(Default)]
pub(crate) struct Watch {
    workers: BTreeMap<usize, Seen>,
    chief: Option<usize>,
    /// The generation whose rollback has been explained.
    explained: u64,
    last_alive: Duration,
    /// The coordinator's revision when last looked at, and since when it has had it.
    revision: (xdl_coordinator::Revision, Duration),
}

#[derive(Default)]
struct Seen {
    /// When last looked at.
    is_alive: bool,
    /// The last to poll, if any has.
    process: Option<u64>,
    has_twin: bool,
}

impl Watch {
    pub fn note(&mut self, poll: &Poll, coordinator: &Coordinator, saved_step: u64) {
        let worker = poll.worker;
        let seen = self.workers.entry(worker).or_default();
        let (was_alive, process) =
            (std::mem::replace(&mut seen.is_alive, true), seen.process.replace(poll.process));
        match process {
            None if (1..coordinator.revision().generation).contains(&poll.generation) => {
                self.explain("server 0 has restarted", poll.step, saved_step, coordinator);
            }
            Some(other) if other != poll.process && poll.generation == 0 => {
                tracing::info!(
                    "worker {worker} has restarted, and takes its leases back; no step is replayed"
                );
            }
            Some(other)
                if other != poll.process && !std::mem::replace(&mut seen.has_twin, true) =>
            {
                tracing::warn!(
                    "two processes are both worker {worker}, and repeat each other's work; give each its own --task-index"
                );
            }
            Some(_) if !was_alive => tracing::info!("worker {worker} is back"),
            _ => {}
        }
    }

    pub fn note_chief(&mut self, worker: usize, coordinator: &Coordinator) {
        match coordinator.term_of(worker).map(|_| self.chief.replace(worker)) {
            Some(None) if coordinator.config().lease != Duration::MAX => {
                tracing::info!("worker {worker} is chief")
            }
            Some(Some(former)) if former != worker => {
                tracing::info!("worker {worker} is chief in place of worker {former}")
            }
            _ => {}
        }
    }

    /// `coordinator` is the new generation's, and `step` is where the old one had come to.
    pub fn note_rollback(&mut self, loss: &str, step: u64, coordinator: &Coordinator) {
        self.explain(loss, step, coordinator.progress().step, coordinator);
    }

    fn explain(&mut self, loss: &str, step: u64, saved_step: u64, coordinator: &Coordinator) {
        let generation = coordinator.revision().generation;
        if std::mem::replace(&mut self.explained, generation) != generation {
            tracing::warn!(
                "{loss}; generation {generation} goes back to step {saved_step}, and replays {} step(s)",
                step.saturating_sub(saved_step)
            );
        }
    }

    /// Returns for how long the run has not moved, and who is chief.
    pub fn standstill(&mut self, coordinator: &Coordinator, now: Duration) -> (Duration, usize) {
        if self.revision.0 != coordinator.revision() || coordinator.is_starved() {
            self.revision = (coordinator.revision(), now);
        }
        (now.saturating_sub(self.revision.1), self.chief.unwrap_or(0))
    }

    /// Returns for how long no worker has been alive.
    pub fn survey(&mut self, coordinator: &Coordinator, now: Duration) -> Duration {
        for worker in 0..coordinator.config().workers {
            self.workers
                .entry(worker)
                .or_insert_with(|| Seen { is_alive: true, ..Seen::default() });
        }
        for (worker, seen) in self.workers.iter_mut().filter(|(_, seen)| seen.is_alive) {
            seen.is_alive = coordinator.is_alive(*worker, now);
            if !seen.is_alive && coordinator.ended().is_none() {
                let what =
                    if seen.process.is_some() { "is lost or has left" } else { "has not joined" };
                tracing::warn!(
                    "worker {worker} {what}; any others take its batches, and no step is replayed"
                );
            }
        }
        if self.workers.keys().any(|&worker| coordinator.is_alive(worker, now)) {
            self.last_alive = now;
        }
        now.saturating_sub(self.last_alive)
    }
}
