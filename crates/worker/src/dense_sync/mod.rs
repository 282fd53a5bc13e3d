//! How the workers' dense weights keep in step: one file for each `train.mode`, and a second for `sync`
//! on the PyTorch back end.
//!
//! | Mode | The dense weights are | A gradient is applied |
//! |---|---|---|
//! | `synchronous.rs` | pulled from the servers | by the servers, once its step is committed |
//! | `all_reduce.rs` | a replica on the device, equal on all workers | by every worker, once its step is committed |
//! | `asynchronous.rs` | pulled from the servers | by the servers, on arrival |
//! | `local_sgd.rs` | a replica, averaged now and then | by its worker |
//! | `ako.rs` | a replica, whose changes go to the peers | by its worker |
//!
//! In every mode the embedding rows stay on the servers.

mod ako;
mod ako_inbox;
mod all_reduce;
mod asynchronous;
mod local_sgd;
mod replica;
mod synchronous;
mod traits;

pub(crate) use ako::Ako;
pub use ako::AkoPeers;
pub use ako_inbox::{Inbox, PartialChanges};
pub(crate) use all_reduce::AllReduce;
pub(crate) use asynchronous::Asynchronous;
pub(crate) use local_sgd::LocalSgd;
pub(crate) use replica::Replica;
pub use replica::ReplicaBase;
pub(crate) use synchronous::Synchronous;
pub(crate) use traits::DenseSync;
