//! The side of `xdl serve`.
//!
//! | File | Job |
//! |---|---|
//! | `tables.rs` | when a version may be used; a request's ids to the shards, and their rows back |
//! | `shard.rs` | which replica gets a lookup, and when another gets it too |
//! | `replica.rs` | keeps one table server told of the wishes, and knows what it holds |
//! | `wishes.rs` | the versions that this process needs |

mod replica;
mod shard;
mod tables;
mod wishes;

pub use tables::RemoteTables;
