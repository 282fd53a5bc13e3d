//! Sets of offsets, and what to say of those that are lost.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_spec::Model;

use crate::error::Error;

/// Each partition's ranges are rising, not empty, and not touching.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OffsetSet(BTreeMap<i32, Vec<Range<i64>>>);

impl OffsetSet {
    pub fn insert(&mut self, partition: i32, mut offsets: Range<i64>) {
        if offsets.is_empty() {
            return;
        }
        let ranges = self.0.entry(partition).or_default();
        let first = ranges.partition_point(|own| own.end < offsets.start);
        let end = ranges.partition_point(|own| own.start <= offsets.end);
        for touching in &ranges[first..end] {
            offsets = offsets.start.min(touching.start)..offsets.end.max(touching.end);
        }
        ranges.splice(first..end, [offsets]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.ranges().map(|(_, offsets)| offsets.end.abs_diff(offsets.start)).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = (i32, Range<i64>)> {
        self.0
            .iter()
            .flat_map(|(&partition, all)| all.iter().map(move |own| (partition, own.clone())))
    }

    pub fn contains(&self, partition: i32, offset: i64) -> bool {
        let Some(ranges) = self.0.get(&partition) else { return false };
        let at = ranges.partition_point(|own| own.end <= offset);
        ranges.get(at).is_some_and(|own| own.contains(&offset))
    }

    /// The parts of `offsets` that are not in the set.
    pub fn outside(&self, partition: i32, mut offsets: Range<i64>) -> Vec<Range<i64>> {
        let mut parts = Vec::new();
        for own in self.0.get(&partition).into_iter().flatten() {
            parts.push(offsets.start..own.start.min(offsets.end));
            offsets.start = offsets.start.max(own.end);
        }
        parts.push(offsets);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Each partition's first offset in the set, up to its last.
    pub fn spans(&self) -> impl Iterator<Item = (i32, Range<i64>)> {
        self.0
            .iter()
            .filter_map(|(&partition, all)| Some((partition, all.first()?.start..all.last()?.end)))
    }
}

/// The way to go on without some offsets, as a flag that keeps those that are left out already.
pub(super) fn leave_out_flag(model: &Model, more: &OffsetSet) -> String {
    let kafka = model.kafka();
    let mut all = kafka.leave_out.clone();
    for (partition, offsets) in more.spans() {
        all.push(format!("{}/{partition}:{}-{}", kafka.topic, offsets.start, offsets.end - 1));
    }
    format!("--set 'data.train.leave_out={}'", serde_json::json!(all))
}

pub fn lost_messages(model: &Model, lost: &OffsetSet) -> Error {
    let message = format!(
        "{} message(s) of {} were lost: the broker has removed them before they were learnt",
        lost.count(),
        model.kafka().topic
    );
    let help = format!(
        "go on without them with {}; and keep the topic for longer, or train with more workers",
        leave_out_flag(model, lost)
    );
    Error::Broker(model.error("data.train.topic", message).help(help).to_string())
}
