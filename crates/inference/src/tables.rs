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

/// Where tables are kept for scoring. One thread at a time may call it.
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
}
