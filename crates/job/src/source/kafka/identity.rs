//! Tells whether a topic is still the one that a run's offsets are of.
//!
//! One that was deleted and made again, or is on another cluster, ends too early or has another message
//! at the run's landmark.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use xdl_batch::id;
use xdl_checkpoint::Landmark;
use xdl_data::topic::{Broker, BrokerError, Extent};
use xdl_spec::Offsets;

const READ_WAIT: Duration = Duration::from_secs(1);

fn another_topic(why: String) -> BrokerError {
    BrokerError::Refused {
        reason: format!("it is not the topic that the run has learnt from: {why}"),
        help: "check the address. If the topic was made anew, choose a new --output, and pass --init-from with a time in `data.train.start`".into(),
    }
}

pub(super) fn check_extent(extent: &Extent, learnt: &Offsets) -> Result<(), BrokerError> {
    for (partition, offsets) in extent {
        if let Some(next) = learnt.get(partition).filter(|&&next| next > offsets.end) {
            let end = offsets.end;
            return Err(another_topic(format!(
                "partition {partition} ends at offset {end}, and the run has come to {next}"
            )));
        }
    }
    match learnt.iter().find(|(partition, next)| **next > 0 && !extent.contains_key(partition)) {
        // A broker may be late to hear of a new partition.
        Some((partition, _)) => Err(BrokerError::Away(format!("it has no partition {partition}"))),
        None => Ok(()),
    }
}

/// The first message at these offsets.
pub(super) fn find_landmark(
    broker: &mut dyn Broker,
    partition: i32,
    mut offsets: Range<i64>,
) -> Result<Option<Landmark>, BrokerError> {
    let mut found = None;
    broker.read(partition, &mut offsets, READ_WAIT, &mut |offset, value| {
        found = Some(Landmark { partition, offset, hash: id::of_bytes(value) });
        ControlFlow::Break(())
    })?;
    if found.is_none() && !offsets.is_empty() {
        return Err(BrokerError::Away(format!("partition {partition} gives nothing")));
    }
    broker.release();
    Ok(found)
}

/// A landmark that retention or compaction has removed shows nothing.
pub(super) fn check_landmark(
    broker: &mut dyn Broker,
    extent: &Extent,
    landmark: Landmark,
) -> Result<(), BrokerError> {
    let Landmark { partition, offset, .. } = landmark;
    if !extent.get(&partition).is_some_and(|offsets| offsets.contains(&offset)) {
        return Ok(());
    }
    match find_landmark(broker, partition, offset..offset + 1) {
        Ok(Some(found)) if found != landmark => Err(another_topic(format!(
            "partition {partition} has another message at offset {offset}"
        ))),
        Ok(_) | Err(BrokerError::Removed { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
