//! What one model server holds: some partitions of every table and of the dense weights, with
//! their optimiser state.
//!
//! A pull changes nothing. Pushes are held until a commit or their mandates name them, and are then applied in batch
//! order, so the weights depend neither on the order of arrival nor on the number of shards. A row
//! is updated along this path:
//!
//! ```text
//! Store::push              shard/mod.rs        holds the gradient
//! Shard::apply_commit      shard/commit.rs     averages the step's gradients
//! Parameters::update       parameters/mod.rs   hands ranges of partitions to threads
//! PartitionRange::update   xdl-table           runs the optimiser on each row
//! ```

mod backward_cache;
mod error;
mod forward_cache;
mod memory;
mod norm;
mod parameters;
mod replica_merge;
mod save;
mod save_pace;
mod server_towers;
mod shard;
mod staleness;
mod store;
mod stripes;
mod warm_start;

pub use error::Error;
pub use forward_cache::CacheCounts;
pub use norm::{clip_scale, squared_norms, sum_of_squares};
pub use parameters::{Parameters, TrainingBytes};
pub use server_towers::server_tower_span;
pub use shard::{Shard, ShardConfig};
pub use store::{
    Contribution, Pull, PullPurpose, Push, ReplicaStore, Save, Saved, ServerTowerStore, Store,
};
pub use warm_start::Inheritance;
