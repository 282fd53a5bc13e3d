//! Serving with tables that are too large for one machine.
//!
//! ```text
//! xdl serve                                    xdl serve-tables
//! RemoteTables -> Shard -> Replica --Hold----> Holdings <- Keeper <- a checkpoint, or another replica
//!                                  --Lookup--> ServingTables
//! ```
//!
//! A shard is some partitions of every table, and each of its replicas is a table server that holds
//! it, read-only. A version is the tables of one checkpoint, named by its step and fingerprint. Every
//! lookup names its version, so no request sees two, whichever replicas answer it.
//!
//! A table server decides nothing. Each `xdl serve` tells it again and again which versions it needs,
//! so that neither side has anything to recover after a restart. Nothing here depends on training.

mod client;
mod remote;
mod server;

pub use remote::RemoteTables;
pub use server::{TableSettings, serve_tables};
