//! The gate: whether a checkpoint of a followed run or a warm start is fit to serve. It does no I/O.
//!
//! ```text
//! worker        measure.rs     a batch, scored before it is learnt  ->  sums.rs
//! coordinator   signals.rs     sums  ->  an observation of each signal, with its bounds
//!               watch.rs       observations  ->  a signal's usual level, or a fault
//!               monitor.rs     all signals of a model; priors.rs says where they begin
//!               incident.rs    faults  ->  an incident, and when that is over
//!               evaluation.rs  two checkpoints' metrics on the same rows  ->  reasons
//!               gate.rs        all of that  ->  a checkpoint's judgement, and the state to store
//! ```

mod evaluation;
mod gate;
mod incident;
mod measure;
mod monitor;
mod portions;
mod priors;
mod signals;
mod sums;
#[cfg(test)]
mod tests;
mod watch;

pub use evaluation::{EvalRows, judged_metrics};
pub use gate::{Gate, GateStart, Judged, forgive};
pub use measure::Meter;
pub use priors::Forebear;
pub use sums::{BatchSums, FeatureCounts, TaskSums};
