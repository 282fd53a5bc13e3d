//! What computes a dense tower: the CPU executor, or PyTorch.
//!
//! A [`Backend`] takes a whole graph, so that the executor's chunks stay fused. This crate links no
//! Python. The Python package implements [`Torch`], and installs it as it is imported.

mod backend;
mod choice;
mod device;
mod item_features;
mod native;
mod rendezvous;
mod torch;

pub use backend::Backend;
pub use choice::{check_backend, check_may_score, new_backend, new_device_replica, trace_modules};
pub use device::{ConnectError, DeviceReplica, DeviceWeights, GradientShare};
pub use rendezvous::Rendezvous;
pub use torch::{Placement, Torch, TorchFault, install_torch};
