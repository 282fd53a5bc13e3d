//! What one model server holds: some partitions of every table and of the dense weights, with
//! their optimiser state.
//!
//! A pull changes nothing. Pushes are held until a commit names them, and are then applied in batch
//! order, so the weights depend neither on the order of arrival nor on the number of shards.

mod ages;
mod average;
mod block;
mod cache;
mod content;
mod dense;
mod export;
mod files;
mod inherit;
mod library;
mod load;
mod meanings;
mod memory;
mod merge;
mod outputs;
mod parameters;
mod resets;
mod restore;
mod save;
mod server_tower_cache;
mod server_tower_network;
mod server_towers;
mod shard;
mod staleness;
mod store;

pub use ages::Moment;
pub use cache::Counts;
pub use content::{Content, Held, check_content_checksum};
pub use dense::{DenseWeights, dense_span, exported_span};
pub use export::export;
pub use inherit::Inheritance;
pub use library::{Found, Library, Lookup, Tables};
pub use merge::{clip_scale, squared_norms, sum_of_squares};
pub use outputs::ServerTowerOutputs;
pub use parameters::Parameters;
pub use restore::{Supplies, TakeVectors};
pub use server_towers::server_tower_span;
pub use shard::Shard;
pub use store::{Contribution, Error, Pull, Push, Save, Saved, Store};
pub use xdl_table::Absent;
