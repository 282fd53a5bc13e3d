//! The offsets that a run is not to learn.

use xdl_checkpoint::Portion;
use xdl_data::topic::OffsetSet;
use xdl_spec::Model;

use crate::error::Error;

/// Those of `data.train.leave_out`, and those among the portions that a rollback has taken out.
pub(super) fn left_out_offsets(model: &Model, rolled_back: &[Portion]) -> Result<OffsetSet, Error> {
    let kafka = model.kafka();
    let of_topic = |portion: &Portion| match portion {
        Portion::Offsets { topic, partition, offsets } if *topic == kafka.topic => {
            Some((*partition, offsets.clone()))
        }
        _ => None,
    };
    let mut all = OffsetSet::default();
    for (partition, offsets) in rolled_back.iter().filter_map(of_topic) {
        all.insert(partition, offsets);
    }
    for text in &kafka.leave_out {
        let Some((partition, offsets)) = Portion::parse_offsets(text).as_ref().and_then(of_topic)
        else {
            let topic = &kafka.topic;
            let error =
                model.error("data.train.leave_out", format!("{text:?} is no offsets of {topic}"));
            let help = format!("write TOPIC/PARTITION:FIRST-LAST, such as \"{topic}/0:100-199\"");
            return Err(error.help(help).into());
        };
        all.insert(partition, offsets);
    }
    Ok(all)
}
