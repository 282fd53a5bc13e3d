//! The coordinator's state machine: events in, effects out.
//!
//! It wraps each generation's [`Scheduler`](crate::scheduler::Scheduler) with what outlasts a step:
//! saves, evaluations, rollbacks and the run's end. Whatever needs storage or much arithmetic it
//! returns as an [`Effect`], and is told the [`Outcome`] later. Until then it goes on answering.

mod cursor;
mod effect;
mod evaluation;
mod generation;
mod liveness;
mod outcomes;
mod replies;
mod reports;
mod saves;
mod state;
#[cfg(test)]
mod tests;
mod verdicts;

pub use cursor::initial_progress;
pub(crate) use effect::{Conclusion, Damage, Effect, GenerationStart, Outcome, Published};
pub(crate) use evaluation::{Evaluation, running_metrics};
pub(crate) use state::StateMachine;
pub use state::Status;
