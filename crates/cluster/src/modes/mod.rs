//! The calls that only one way of training makes. Each file has both the caller and the handler.

pub(crate) mod ako;
pub(crate) mod all_reduce;
mod replicas;
mod route;
mod server_towers;
