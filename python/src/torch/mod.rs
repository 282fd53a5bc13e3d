//! The PyTorch back end's Rust half. Its Python half is `xdl/_torch/`.
//!
//! `engine.rs` makes towers, `tower.rs` runs batches through one after `packing.rs` has laid them
//! out, and `device.rs` trains its weights where they are.

mod calls;
mod device;
mod engine;
mod packing;
mod tower;

pub use calls::describe;
pub use device::Rendezvous;
pub use engine::PythonTorch;
