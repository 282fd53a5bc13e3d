//! The coordinator as other threads see it.
//!
//! The lock on the state machine is held only while an event is taken in. The thread whose event
//! makes an effect due carries that out with the lock released, so that heartbeats never
//! wait for storage or for metrics, and in the asynchronous modes the other workers train on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use xdl_job::{Error, LockedRun, Summary};
use xdl_protocol::Version;

use super::effects::EffectRunner;
use crate::config::Config;
use crate::machine::{Outcome, StateMachine, Status};
use crate::messages::{Poll, Reply};

/// Any number of threads may call it. `now` is the time since any fixed moment.
pub struct CoordinatorService {
    machine: Mutex<StateMachine>,
    /// The machine gives out one effect at a time, so this lock is not contended.
    runner: Mutex<EffectRunner>,
}

impl CoordinatorService {
    /// Claims the run's next generation, at its newest checkpoint.
    pub fn start(
        locked: LockedRun,
        config: Config,
        now: Duration,
    ) -> Result<CoordinatorService, Error> {
        let job = locked.job.clone();
        let (runner, start) = EffectRunner::start(locked, config.clone())?;
        let machine = StateMachine::new(job, config, start, now);
        Ok(CoordinatorService { machine: Mutex::new(machine), runner: Mutex::new(runner) })
    }

    fn machine(&self) -> MutexGuard<'_, StateMachine> {
        self.machine.lock().unwrap_or_else(|poisoned| {
            let mut machine = poisoned.into_inner();
            machine.give_up_after_panic();
            machine
        })
    }

    fn runner(&self) -> MutexGuard<'_, EffectRunner> {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Carries out all effects that are due, unless another thread is at that.
    fn run_effects<'a>(
        &'a self,
        mut machine: MutexGuard<'a, StateMachine>,
    ) -> MutexGuard<'a, StateMachine> {
        while let Some(effect) = machine.take_effect() {
            drop(machine);
            let outcome = catch_unwind(AssertUnwindSafe(|| self.runner().run(effect)));
            machine = self.machine();
            machine.complete(outcome.unwrap_or(Outcome::Panicked));
        }
        machine
    }

    fn handle(&self, event: impl FnOnce(&mut StateMachine)) -> Status {
        let mut machine = self.machine();
        event(&mut machine);
        self.run_effects(machine).status()
    }

    /// Takes in a worker's report, and tells it what to do. It does not wait for news.
    pub fn poll(&self, mut poll: Poll, now: Duration) -> Reply {
        let report = poll.report.take();
        let mut machine = self.machine();
        machine.advance_clock(now);
        machine.receive(&poll, report);
        let mut is_excused = false;
        loop {
            if machine.has_effect_due() {
                machine.excuse(Some(poll.worker));
                is_excused = true;
                machine = self.run_effects(machine);
            }
            let reply = machine.reply(&poll);
            if !machine.has_effect_due() {
                if is_excused {
                    machine.excuse(None);
                }
                return reply;
            }
        }
    }

    pub fn heartbeat(&self, worker: usize, now: Duration) -> Status {
        self.handle(|machine| {
            machine.advance_clock(now);
            machine.heartbeat(worker);
        })
    }

    /// The worker returns its leases.
    pub fn leave(&self, worker: usize, process: u64) -> Status {
        self.handle(|machine| machine.leave(worker, process))
    }

    /// Asks for a checkpoint as soon as the weights can stand still.
    pub fn request_save(&self) -> Status {
        self.handle(StateMachine::request_save)
    }

    /// Ends the run after a checkpoint.
    pub fn interrupt(&self) -> Status {
        self.handle(StateMachine::interrupt)
    }

    /// Ends the run at once.
    pub fn abort(&self, message: String) -> Status {
        self.handle(|machine| machine.abort(message))
    }

    /// Fails a run whose workers have all been silent, or that has stood still, for too long.
    pub fn check_liveness(&self, now: Duration) -> Status {
        self.handle(|machine| {
            machine.advance_clock(now);
            machine.check_liveness();
        })
    }

    pub fn status(&self) -> Status {
        self.machine().status()
    }

    pub fn version(&self) -> Version {
        self.machine().version()
    }

    /// There is one once the run has ended.
    pub fn summary(&self) -> Option<Summary> {
        self.machine().summary().cloned()
    }

    /// Gives the folder up, as the process is about to end.
    pub fn unlock(&self) {
        self.runner().locked.unlock();
    }
}
