//! `topic.rs` asks where a topic's partitions begin and end, and `fetching.rs` reads their messages.

mod connection;
mod fetching;
mod security;
mod topic;

pub(crate) use topic::Librdkafka;
