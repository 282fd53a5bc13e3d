//! The threads that serve a process's connections.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tonic::Status;

use crate::proto::refusal::Kind;
use crate::status::refusal;

/// It only moves bytes: handlers run on blocking threads, and compute on the pool.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8));
    Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(64)
        .thread_name("xdl-network")
        .enable_all()
        .build()
        .expect("threads for the network")
});

/// Runs a task in the background on the network's threads, which it must not block.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(task);
}

/// Has the network's threads see a task through, so that the caller wakes once and not for each frame.
pub fn wait_for<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> T {
    RUNTIME.block_on(RUNTIME.spawn(task)).expect("no call panics, and the runtime never ends")
}

/// Does a handler's work on a thread that may block. A panic there becomes a refusal.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(_) => Err(refusal(Kind::Failed, "it has panicked; its log says where".into())),
    }
}
