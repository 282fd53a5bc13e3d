//! Keeps track of who was lost and who came back, and says in the log what it cost.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::messages::Poll;
use crate::scheduler::{Revision, Scheduler};

/// A restore, an evaluation or a save may take this many times the deadline for a peer's answer.
const STANDSTILL_PATIENCE: u32 = 12;

#[derive(Default)]
pub(super) struct Liveness {
    workers: BTreeMap<usize, KnownWorker>,
    chief: Option<usize>,
    /// The last generation whose rollback has been logged.
    explained_generation: u64,
    /// When enough workers to train were last known to be alive.
    last_alive: Duration,
    /// The scheduler's revision when it was last looked at.
    revision: Revision,
    revision_since: Duration,
}

#[derive(Default)]
struct KnownWorker {
    /// Whether it was alive when last looked at.
    is_alive: bool,
    /// The last process that has polled under this index.
    process: Option<u64>,
    has_twin: bool,
}

impl Liveness {
    pub fn note_poll(&mut self, poll: &Poll, scheduler: &Scheduler, saved_step: u64) {
        let worker = poll.worker;
        let known = self.workers.entry(worker).or_default();
        let was_alive = std::mem::replace(&mut known.is_alive, true);
        let Some(last_process) = known.process.replace(poll.process) else {
            if (1..scheduler.generation()).contains(&poll.generation) {
                let loss = "server 0 has restarted";
                self.note_rollback(loss, poll.step, saved_step, scheduler.generation());
            }
            return;
        };
        let is_other_process = last_process != poll.process;
        if is_other_process && poll.generation == 0 {
            if scheduler.config().uses_all_reduce {
                tracing::info!("worker {worker} has restarted");
            } else {
                tracing::info!(
                    "worker {worker} has restarted, and takes its leases back; no step is replayed"
                );
            }
        } else if is_other_process && !known.has_twin {
            known.has_twin = true;
            tracing::warn!(
                "two processes are both worker {worker}, and repeat each other's work; give each its own --task-index"
            );
        } else if !was_alive {
            tracing::info!("worker {worker} is back");
        }
    }

    pub fn note_chief(&mut self, worker: usize, scheduler: &Scheduler) {
        if scheduler.term_of(worker).is_none() {
            return;
        }
        match self.chief.replace(worker) {
            None if scheduler.config().can_lose_processes() => {
                tracing::info!("worker {worker} is chief")
            }
            Some(former) if former != worker => {
                tracing::info!("worker {worker} is chief in place of worker {former}")
            }
            _ => {}
        }
    }

    /// Says once for each `generation` why it goes back from `lost_step` to `saved_step`.
    pub fn note_rollback(&mut self, loss: &str, lost_step: u64, saved_step: u64, generation: u64) {
        if self.explained_generation != generation {
            self.explained_generation = generation;
            let replayed = lost_step.saturating_sub(saved_step);
            tracing::warn!(
                "{loss}; generation {generation} goes back to step {saved_step}, and replays {replayed} step(s)"
            );
        }
    }

    /// Notes which workers are alive. It returns why the run should fail, if it has waited too long.
    pub fn check(
        &mut self,
        scheduler: &Scheduler,
        timeout: Duration,
        now: Duration,
    ) -> Option<String> {
        self.note_lost_workers(scheduler, now);
        let is_alive = |worker: &usize| scheduler.is_alive(*worker, now);
        let needs_all = scheduler.config().uses_all_reduce;
        let missing = self.workers.keys().copied().find(|worker| needs_all && !is_alive(worker));
        if missing.is_none() && self.workers.keys().any(is_alive) {
            self.last_alive = now;
        }
        if self.revision != scheduler.revision() || scheduler.waits_for_rows() {
            self.revision = scheduler.revision();
            self.revision_since = now;
        }
        let standstill = now.saturating_sub(self.revision_since);
        if now.saturating_sub(self.last_alive) > timeout {
            let silence = match missing {
                Some(worker) => format!("the all-reduce needs worker {worker}, which has not"),
                None => "no worker has".into(),
            };
            Some(format!(
                "{silence} been heard from for {timeout:?}\n  help: start the workers with the same --ps-hosts; the same commands resume"
            ))
        } else if standstill > timeout * STANDSTILL_PATIENCE {
            let chief = self.chief.unwrap_or(0);
            Some(format!(
                "the run has stood still for {standstill:.0?}, with worker {chief} as chief\n  help: see its log, or raise `train.peer_timeout_seconds`; the same commands resume"
            ))
        } else {
            None
        }
    }

    fn note_lost_workers(&mut self, scheduler: &Scheduler, now: Duration) {
        for worker in 0..scheduler.config().workers {
            let expected = || KnownWorker { is_alive: true, ..KnownWorker::default() };
            self.workers.entry(worker).or_insert_with(expected);
        }
        for (worker, known) in self.workers.iter_mut().filter(|(_, known)| known.is_alive) {
            known.is_alive = scheduler.is_alive(*worker, now);
            if !known.is_alive && scheduler.ended().is_none() {
                let what =
                    if known.process.is_some() { "is lost or has left" } else { "has not joined" };
                let effect = if scheduler.config().uses_all_reduce {
                    "the all-reduce waits for it"
                } else {
                    "any others take its batches, and no step is replayed"
                };
                tracing::warn!("worker {worker} {what}; {effect}");
            }
        }
    }
}
