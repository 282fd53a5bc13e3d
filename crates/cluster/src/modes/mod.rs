//! The calls that only one way of training makes. Each file has both the caller and the handler.

pub(crate) mod ako;
mod replicas;
mod server_towers;
