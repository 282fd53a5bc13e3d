//! Requests to stop a process, which come from a signal or from its parent.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use xdl_job::Error;
use xdl_protocol::Ending;

#[derive(Clone, Copy, Debug)]
pub enum StopRequest {
    /// The process leaves, and the run goes on. A worker returns its leases, and a server first has
    /// a checkpoint saved.
    Leave,
    /// Server 0 has a checkpoint saved, and ends the whole run. Any other process leaves.
    Interrupt,
}

/// What wakes a process's main thread.
enum Event {
    Stop(StopRequest),
    /// The work of [`StopRequests::run_until_stopped`] is done.
    Done(Result<Ending, Error>),
    Wake,
}

/// The queue by which other threads reach a process's main thread.
pub struct StopRequests {
    sender: Sender<Event>,
    receiver: Receiver<Event>,
}

impl Default for StopRequests {
    fn default() -> StopRequests {
        let (sender, receiver) = channel();
        StopRequests { sender, receiver }
    }
}

impl StopRequests {
    /// Gives a function with which any thread can make a request.
    pub fn sender(&self) -> impl Fn(StopRequest) + Send + Sync + use<> {
        let sender = self.sender.clone();
        // Nobody listens once the process is on its way out.
        move |request| drop(sender.send(Event::Stop(request)))
    }

    /// Gives a function that makes [`StopRequests::wait`] return early.
    pub(crate) fn waker(&self) -> impl FnOnce() + Send + use<> {
        let sender = self.sender.clone();
        move || drop(sender.send(Event::Wake))
    }

    /// Waits for a request, but no longer than `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) -> Option<StopRequest> {
        match self.receiver.recv_timeout(timeout) {
            Ok(Event::Stop(request)) => Some(request),
            _ => None,
        }
    }

    /// Runs `work` on a thread of its own, and returns `None` if the process is asked to leave before
    /// that is done. An interruption is kept for afterwards.
    pub(crate) fn run_unless_leaving<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let thread = std::thread::spawn(work);
        let mut is_interrupted = false;
        while !thread.is_finished() {
            match self.wait(Duration::from_millis(2)) {
                Some(StopRequest::Leave) => return None,
                Some(StopRequest::Interrupt) => is_interrupted = true,
                None => {}
            }
        }
        if is_interrupted {
            self.sender()(StopRequest::Interrupt);
        }
        Some(thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Runs `work` on a thread of its own, and returns `None` if any request comes before that is done.
    pub(crate) fn run_until_stopped(
        &self,
        work: impl FnOnce() -> Result<Ending, Error> + Send + 'static,
    ) -> Result<Option<Ending>, Error> {
        let sender = self.sender.clone();
        std::thread::spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(work))
                .unwrap_or_else(|_| Err(Error::Other("this process has panicked".into())));
            drop(sender.send(Event::Done(result)));
        });
        loop {
            match self.receiver.recv().expect("a sender is held here") {
                Event::Done(result) => return result.map(Some),
                Event::Stop(_) => return Ok(None),
                Event::Wake => {}
            }
        }
    }
}
