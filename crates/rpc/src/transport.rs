//! The seam between a process and the world outside it.

use std::time::Duration;

use tonic::Status;

use crate::calls::{Answer, Call};

/// The network and the clock. [`Rpc::response`](crate::Rpc::response) unpacks an answer.
pub trait Transport: Send + Sync {
    /// Makes all the calls at once, each to the server with its index, and waits for all of them.
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Result<Answer, Status>>;

    /// Makes all the calls at once, each to the worker at its address, and waits for all of them.
    fn call_peers(&self, calls: Vec<(String, Call)>) -> Vec<Result<Answer, Status>>;

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    fn sleep(&self, time: Duration);
}
