//! Where in its topic a run begins.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, RunFolder};
use xdl_data::topic::{Broker, BrokerError};
use xdl_inference::Network;
use xdl_spec::{Model, Offsets, TopicStart};

use super::position::position_in;
use crate::error::Error;

const START: &str = "start.json";

/// What `data.train.start` comes to now. A partition that is not among the offsets begins at 0.
pub(super) fn start_offsets(
    model: &Model,
    broker: &mut dyn Broker,
) -> Result<Offsets, BrokerError> {
    let extent = broker.extent()?.into_iter();
    Ok(match model.kafka().start.unwrap_or(TopicStart::Earliest) {
        TopicStart::Earliest => extent.map(|(partition, own)| (partition, own.start)).collect(),
        TopicStart::Latest => extent.map(|(partition, own)| (partition, own.end)).collect(),
        TopicStart::Time { unix_millis } => {
            let found = broker.offsets_at(unix_millis)?;
            let start = |partition, end: i64| found.get(&partition).map_or(end, |&at| end.min(at));
            extent.map(|(partition, own)| (partition, start(partition, own.end))).collect()
        }
    })
}

/// Whether a warm start goes on at the offsets of its `origin`. It does unless it has a `start` of its own.
pub(super) fn continues(model: &Model, origin: &Checkpoint) -> Result<bool, Error> {
    let ours = model.kafka();
    if position_in(origin).is_none_or(|position| position.topic != ours.topic) {
        return Ok(false);
    }
    let their_start = Network::stored_model(origin)?.data.kafka.and_then(|theirs| theirs.start);
    Ok(ours.start.is_none() || ours.start == their_start)
}

/// `start.json`: the offsets of a `start` that would mean others after a crash.
#[derive(Serialize, Deserialize)]
struct FixedStart {
    topic: String,
    start: String,
    offsets: Offsets,
}

/// `None` for the earliest offset, which is wherever the topic begins by then.
fn moving_start(model: &Model) -> Option<String> {
    match model.kafka().start? {
        TopicStart::Earliest => None,
        TopicStart::Latest => Some("latest".into()),
        TopicStart::Time { unix_millis } => Some(unix_millis.to_string()),
    }
}

pub(super) fn fix_start(model: &Model, run: &RunFolder, offsets: &Offsets) -> Result<(), Error> {
    let Some(start) = moving_start(model) else { return Ok(()) };
    let fixed = FixedStart { topic: model.kafka().topic.clone(), start, offsets: offsets.clone() };
    Ok(run.root.write_json(START, &fixed)?)
}

/// The offsets that an earlier start of the run has fixed, or else those that this one has found.
pub(super) fn fixed_start(model: &Model, run: &RunFolder) -> Result<Option<Offsets>, Error> {
    let Some(start) = moving_start(model) else { return Ok(None) };
    let kafka = model.kafka();
    let stored: Option<FixedStart> = run.root.read_json(START)?;
    if let Some(fixed) = stored.filter(|own| own.topic == kafka.topic && own.start == start) {
        return Ok(Some(fixed.offsets));
    }
    if let Some(offsets) = &kafka.start_offsets {
        fix_start(model, run, offsets)?;
    }
    Ok(kafka.start_offsets.clone())
}
