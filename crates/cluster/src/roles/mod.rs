//! The life of each kind of process, from its start to its exit.

mod first_server;
mod other_server;
mod timing;
pub(crate) mod worker;
