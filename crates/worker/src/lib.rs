//! The worker: it polls the coordinator, and trains on the batches that it is given.
//!
//! Start at `step.rs` and `pipeline.rs`. The step names no mode and no source: where rows come from is a
//! [`Source`](xdl_job::Source), and how the dense weights keep in step is a `DenseSync`, with one
//! file for each mode in `dense_sync/`. A worker does not know whether its [`Connections`] lead into
//! its own process or over the network.

mod batches;
mod context;
mod dense_sync;
mod dense_tower;
mod evaluation;
mod failure;
mod pipeline;
mod prefetch;
mod progressive;
mod push;
mod readings;
mod stats;
mod step;
mod worker;

pub use context::{Connections, WorkerContext};
pub use dense_sync::{AkoPeers, Inbox, PartialChanges, ReplicaBase};
pub use stats::{Stage, Stats};
pub use worker::run_worker;
