//! Training over gRPC: the same worker, shard and coordinator as in one process, with a network
//! between them.
//!
//! ```text
//! worker -> Remote            -> ClusterClient -> Transport -> Server -> Shard
//!        -> RemoteCoordinator ->                                      -> CoordinatorService (server 0)
//! ```
//!
//! - `roles/` is the life of each kind of process, from its start to its exit.
//! - `server/` answers calls. It checks the whole of a message before it changes anything.
//! - `modes/` has both ends of the calls that only one way of training makes.
//! - `wire/` converts between messages and the types that the other crates use.
//!
//! Workers make every call, and a server calls others only within one of those. Outside `roles/`
//! and the server's host, time and the network are behind [`xdl_rpc::Transport`], so a
//! simulator can run all the rest as it is.

mod client;
mod cluster;
mod metrics;
mod modes;
mod remote;
mod remote_coordinator;
mod roles;
mod server;
#[cfg(test)]
mod simulation;
mod stop;
mod wire;

pub use cluster::{Cluster, Exit};
pub use metrics::ProcessMetrics;
pub use server::{Server, ServerConfig, ServerHost};
pub use stop::{StopRequest, StopRequests};
