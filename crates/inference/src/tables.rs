//! Where scoring finds a checkpoint's rows: in this process, or in others.

use std::sync::Arc;

use xdl_batch::Distinct;
use xdl_checkpoint::Checkpoint;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_weights::Error;

/// For each table: `[ids, dim]`, and for each id whether it has no row and so reads as zeros.
#[derive(Default)]
pub struct Found {
    pub rows: Vec<Vec<f32>>,
    pub unseen: Vec<Vec<bool>>,
}

/// One checkpoint's tables.
pub trait Lookup: Send + Sync {
    fn read(&self, pool: &Pool, ids: &[Distinct], found: &mut Found) -> Result<(), Error>;

    /// Whether a read is likely to succeed.
    fn is_available(&self) -> bool {
        true
    }
}

/// One other process that holds a shard of the tables, as this one sees it.
pub struct ReplicaStatus {
    pub shard: usize,
    pub address: String,
    /// Whether it answers, and holds the version that is served.
    pub is_up: bool,
    /// The lookups that it has answered.
    pub lookups: u64,
    /// The lookups that went on to another replica, because this one had failed or was late.
    pub failovers: u64,
}

/// Where tables are kept for scoring. One thread at a time may load or tidy.
pub trait Tables: Send + Sync {
    /// Loads the tables of `model`, which is the checkpoint's or a part of that. They stay until
    /// the result is dropped.
    fn hold(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error>;

    /// Frees what only dropped versions have needed.
    fn tidy(&self) -> Result<(), Error> {
        Ok(())
    }

    /// It is empty if the tables are in this process.
    fn replicas(&self) -> Vec<ReplicaStatus> {
        Vec::new()
    }
}
