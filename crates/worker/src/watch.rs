//! Keeps track of who was lost and who came back, and says in the log what it cost.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_coordinator::Coordinator;

use crate::Poll;

#[derive(Default)]
pub(crate) struct Watch {
    /// Each worker that has polled: whether it was alive when last looked at, and whether it had
    /// been given a generation.
    workers: BTreeMap<usize, (bool, bool)>,
    chief: Option<usize>,
    /// The generation whose rollback has been explained.
    explained: u64,
    last_alive: Duration,
    /// The coordinator's revision when last looked at, and since when it has had it.
    revision: (xdl_coordinator::Revision, Duration),
}

impl Watch {
    pub fn note(&mut self, poll: &Poll, coordinator: &Coordinator, saved_step: u64) {
        let (worker, has_history) = (poll.worker, poll.generation > 0);
        match self.workers.insert(worker, (true, has_history)) {
            Some((_, true)) if !has_history => tracing::info!(
                "worker {worker} has restarted, and takes its leases back; no step is replayed"
            ),
            Some((false, _)) => tracing::info!("worker {worker} is back"),
            None if has_history && poll.generation < coordinator.revision().generation => {
                self.explain("server 0 was lost", poll.step, saved_step, coordinator);
            }
            _ => {}
        }
    }

    pub fn note_chief(&mut self, worker: usize, coordinator: &Coordinator) {
        if let Some(former) = coordinator
            .term_of(worker)
            .and_then(|_| self.chief.replace(worker))
            .filter(|&former| former != worker)
        {
            tracing::info!("worker {worker} is chief in place of worker {former}");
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
                "{loss}; generation {generation} goes back to step {saved_step}, and replays {} steps",
                step.saturating_sub(saved_step)
            );
        }
    }

    /// Returns for how long the run has not moved, and who is chief.
    pub fn standstill(&mut self, coordinator: &Coordinator, now: Duration) -> (Duration, usize) {
        if self.revision.0 != coordinator.revision() {
            self.revision = (coordinator.revision(), now);
        }
        (now.saturating_sub(self.revision.1), self.chief.unwrap_or(0))
    }

    /// Returns for how long no worker has been alive.
    pub fn survey(&mut self, coordinator: &Coordinator, now: Duration) -> Duration {
        for (worker, (alive, _)) in self.workers.iter_mut().filter(|(_, (alive, _))| *alive) {
            *alive = coordinator.is_alive(*worker, now);
            if !*alive && coordinator.ended().is_none() {
                tracing::warn!(
                    "worker {worker} is lost or has left; the others take its batches, and no step is replayed"
                );
            }
        }
        if self.workers.keys().any(|&worker| coordinator.is_alive(worker, now)) {
            self.last_alive = now;
        }
        now.saturating_sub(self.last_alive)
    }
}
