//! What `delta_kernel` needs of its host to read a log: files, JSON, Parquet and projections.
//!
//! The kernel's own engine would bring a second cryptography library. This one only reads, and holds
//! actions as JSON values, a commit or a batch of a checkpoint at a time.

mod checkpoint;
mod commit;
mod evaluate;
mod rows;
mod storage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use commit::read_actions;
use delta_kernel::{
    EvaluationHandler, JsonHandler, KernelError, KernelResult, ParquetHandler, StorageHandler,
};
pub(crate) use rows::Rows;
pub(crate) use storage::open;
use url::Url;

use crate::Error;
use crate::location::resolve;

#[derive(Clone)]
pub(crate) struct Engine {
    root: PathBuf,
}

impl Engine {
    pub fn new(root: &Path) -> Engine {
        Engine { root: root.to_owned() }
    }

    fn path(&self, url: &Url) -> Result<PathBuf, Error> {
        resolve(&self.root, url.as_str())
    }
}

impl delta_kernel::Engine for Engine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(self.clone())
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

/// For what listing a table's files never asks of an engine.
fn not_needed<T>(what: &str) -> KernelResult<T> {
    Err(KernelError::unsupported(format!("its log calls for {what}")))
}
