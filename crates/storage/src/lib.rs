//! Local folders and object stores behind one blocking interface.
//!
//! A path is a local one, or a URL: `s3://`, `s3a://`, `gs://` or `az://`. Every wait on a store is
//! bounded, and no error holds a credential.

mod connect;
mod error;
mod exclusive;
mod federation;
mod file;
mod folder;
mod lock;
mod log;
mod prefetch;
mod transport;

use std::sync::LazyLock;

pub use connect::{is_url, refuse_signed, wait_for_stores};
pub use error::Error;
pub use file::{File, local_version};
pub use folder::Folder;
pub use lock::Lock;
pub use log::Log;
use tokio::runtime::{Builder, Runtime};

/// How many threads are worth having wait for an object store at once.
pub const WAITERS: usize = 32;

/// Only waits for storage. Encoding and checksums run on the caller's thread.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("xdl-storage");
    builder.enable_all().build().expect("threads for storage")
});

/// Only its threads are used. They are not [`RUNTIME`]'s, whose own resolve the names that they wait for.
static WAITING: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder
        .max_blocking_threads(WAITERS)
        .thread_name("xdl-waiter")
        .build()
        .expect("threads for storage")
});

/// Work that mostly waits for a store. Dropping it cancels what can still be cancelled.
pub struct Pending<T>(tokio::task::JoinHandle<T>);

impl<T: Send + 'static> Pending<T> {
    /// Runs `work` on a thread that is not one of the compute threads.
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
        Pending(WAITING.spawn_blocking(work))
    }

    pub fn wait(mut self) -> T {
        RUNTIME
            .block_on(&mut self.0)
            .unwrap_or_else(|panicked| std::panic::resume_unwind(panicked.into_panic()))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Text that no other call, in any process, gives.
pub fn nonce() -> String {
    let draw =
        || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{:016x}{:016x}", draw(), draw())
}
