//! A process's pool of threads.

use std::sync::Arc;

use xdl_job::Error;
use xdl_kernels::{Isa, Pool};

/// The number of cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn start_pool(threads: usize, isa: Isa) -> Result<Arc<Pool>, Error> {
    let pool = Pool::new(threads, isa).map_err(|error| {
        Error::Other(format!("cannot start {threads} threads: {error}\n  help: lower --threads"))
    })?;
    Ok(Arc::new(pool))
}
