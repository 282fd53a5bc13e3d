//! How far a run has learnt a Kafka topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPosition {
    pub topic: String,
    /// By partition, the offset before which all is learnt. A partition that is not here begins at 0.
    pub offsets: BTreeMap<i32, i64>,
    /// The messages from there on that are half learnt.
    pub round: Option<Value>,
    pub landmark: Option<Landmark>,
    pub recent: RecentRows,
}

/// One message, by which the topic is told from another of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub partition: i32,
    pub offset: i64,
    /// A hash of its value.
    pub hash: u64,
}

/// The rows that `data.train.max_bad_share` is a share of, and those of them that were skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentRows {
    pub rows: u64,
    pub skipped: u64,
}
