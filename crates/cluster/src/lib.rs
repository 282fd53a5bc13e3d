//! The cluster: the same worker loop, shard and coordinator, with gRPC between them.
//!
//! ```text
//! Session -> Remote -> Transport -> Server -> Shard
//!                                          -> Conductor (server 0)
//! ```
//!
//! Workers make every call, and a server calls others only within one of those.
//! Time and the network are both behind
//! [`Transport`], so a simulator can run all the rest as it is. A [`Server`] checks the whole of a
//! message before it changes anything.

mod client;
mod exchange;
mod failure;
mod layout;
mod listener;
mod metrics;
mod peers;
mod process;
mod remote;
mod remote_tables;
mod security;
mod server;
#[cfg(test)]
mod simulation;
mod table_server;
mod wire;

pub use client::Client;
pub use layout::job_hash;
pub use listener::Listener;
pub use metrics::Sources;
pub use process::{Cluster, Exit, Wish, Wishes};
pub use remote_tables::RemoteTables;
pub use security::{Security, Tls};
pub use server::Server;
pub use table_server::serve_tables;
pub use wire::{Answer, Call, Transport};

#[allow(clippy::all, missing_docs)]
pub mod proto {
    tonic::include_proto!("xdl.cluster.v1");
}
