//! `data.train = { kafka = ... }`: a topic whose messages keep coming, each to be learnt once.
//!
//! A round is an epoch over some offsets of each partition. A checkpoint holds the offsets that all
//! finished rounds have come to, and what is left of the round under way. Nothing is stored in Kafka.

mod backlog;
mod bad_share;
mod finished;
mod identity;
mod left_out;
mod planner;
mod position;
mod reader;
mod relearning;
mod sample;
mod source;
mod start;

pub(super) use source::KafkaTopic;
