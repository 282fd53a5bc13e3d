//! What all processes of a job must agree on.

use std::ops::Range;

use xdl_batch::id::{self, PARTITIONS};
use xdl_spec::Model;

/// The partitions that one of `servers` holds.
pub(crate) fn partitions_of(server: usize, servers: usize) -> Range<usize> {
    server * PARTITIONS / servers..(server + 1) * PARTITIONS / servers
}

/// Stands for the model file and the cluster's size. Asynchronous workers may come in any number.
pub fn job_hash(model: &Model, servers: usize, workers: usize) -> String {
    let workers = if model.train.mode.is_async() { 0 } else { workers };
    format!(
        "{:016x}",
        id::of_bytes(
            format!("{servers} servers, {workers} workers\n{}", model.to_toml()).as_bytes()
        )
    )
}
