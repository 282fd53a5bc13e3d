//! The real coordinator, shards and workers, under a seeded simulator.
//!
//! `world.rs` is the network and the clock, and `trial.rs` the model and its data. `modes.rs` and
//! `sources.rs` run them through trouble, and check that each row was learnt once an epoch.
//!
//! `XDL_SEEDS=17..18 cargo test --lib every_seed` replays one seed, and a wider range
//! searches further.

mod between;
mod events;
mod messages;
mod modes;
mod round_trips;
mod rules;
mod sources;
mod staleness;
mod topic;
mod trial;
mod trouble;
mod weights;
mod witness;
mod worker_thread;
mod world;
