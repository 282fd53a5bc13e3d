//! A model server: one shard and, on server 0, the coordinator.
//!
//! A [`Server`] answers each call at once, and has no clock of its own. [`ServerHost`] puts it on a port.

mod coordinator;
mod dispatch;
mod host;
mod recent_pulls;
mod start_failure;
mod state;
mod store;
mod weights;

pub use host::ServerHost;
#[cfg(test)]
pub(crate) use host::is_idle;
pub(crate) use start_failure::StartFailure;
pub use state::{Server, ServerConfig};
