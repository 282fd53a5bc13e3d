//! One collision-free hashed embedding table.
//!
//! ```text
//! id -> hash -> partition's index -> slot -> the slab's row
//!               | 5 ids | 5 slots |          | weights | optimiser state |
//!                 one cache line
//! ```
//!
//! Calls take a whole batch of ids and fetch ahead of where they work. A read changes nothing: an
//! id with no row reads as its initial value, a pure function of the seed, the table and the id.
//! No reference to a row outlives a call: a read can leave a [`Bookmark`] for the update of the same
//! id, but that is checked before it is followed.

#![allow(unsafe_code)]

mod bookmark;
mod bounds;
mod full;
mod index;
mod initializer;
mod pages;
mod partition;
mod range;
mod read;
mod records;
mod rows;
mod slab;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod update;

pub use bookmark::Bookmark;
pub use full::Full;
pub use initializer::Initializer;
pub use range::PartitionRange;
pub use read::Absent;
pub use records::{Records, SnapshotRows};
pub use table::Table;
pub use update::RowGradients;
