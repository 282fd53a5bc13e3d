//! The gRPC calls of `proto/cluster.proto`, and the way that they travel. This crate knows nothing
//! of what a call does, so training and serving both build on it.
//!
//! ```text
//! request -> Call -> Transport (Client) -> Port -> admission -> Handler -> Answer -> response
//! ```
//!
//! One table in `calls.rs` lists every RPC. The network and the clock are behind [`Transport`], so
//! that a simulator can stand in for both.

mod admission;
mod calls;
mod client;
mod error;
mod limits;
mod metrics;
mod partitions;
mod port;
mod runtime;
mod security;
mod status;
pub mod tensors;
mod traffic;
mod transport;

pub use calls::{Answer, Call, Handler, Rpc, Service};
pub use client::{Client, Timeouts};
pub use error::Error;
pub use metrics::{MetricSource, Scrape};
pub use partitions::{ServerPlace, partitions_of};
pub use port::{MetricsPort, Port, Services};
pub use runtime::{run_blocking, spawn, wait_for};
pub use security::{Certificates, Identity, Security};
pub use status::{
    CallFailure, Invalid, invalid_answer, invalid_request, refusal, require, root_cause,
};
pub use traffic::Traffic;
pub use transport::Transport;

#[allow(clippy::all, missing_docs)]
pub mod proto {
    tonic::include_proto!("xdl.cluster.v1");
}
