//! Serving with tables that are too large for one machine.
//!
//! ```text
//! xdl serve -> RemoteTables --Hold, Lookup--> TableServer -> ServingTables   (xdl serve-tables)
//! ```
//!
//! Each table server holds some partitions of every table, read-only. A version is the tables of one
//! checkpoint, and is named by that checkpoint's fingerprint. Nothing here depends on training.

mod error;
mod remote_tables;
mod server;

pub use remote_tables::RemoteTables;
pub use server::serve_tables;
