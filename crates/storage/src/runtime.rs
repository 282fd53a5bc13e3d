//! The threads that wait for storage, so that no compute thread has to.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// How many threads are worth having wait for an object store at once.
pub const WAITERS: usize = 32;

/// Only waits for storage. Encoding and checksums run on the caller's thread.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("xdl-storage");
    builder.enable_all().build().expect("threads for storage")
});

/// Only its blocking threads are used. They are kept apart from those of [`RUNTIME`], which must stay
/// free to resolve the host names that these are waiting for.
static WAITING: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder
        .max_blocking_threads(WAITERS)
        .thread_name("xdl-waiter")
        .build()
        .expect("threads for storage")
});

/// Work that mostly waits for a store. Dropping it cancels what can still be cancelled.
pub struct Pending<T>(pub(crate) tokio::task::JoinHandle<T>);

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
