//! Whether the messages that a rollback takes out of the weights are there to be learnt again.

use xdl_checkpoint::Portion;
use xdl_data::topic::{Extent, connect};
use xdl_spec::Model;

use super::backlog::{removed, waiting};
use super::left_out::left_out_offsets;
use super::position::position_in;
use super::sample::ask_briefly;
use crate::error::Error;
use crate::source::relearning::Undone;

/// Offsets past a partition's end would leave out messages that nobody has seen yet.
fn check_exists(extent: &Extent, portion: &Portion) -> Result<(), Error> {
    let Portion::Offsets { partition, offsets, .. } = portion else { return Ok(()) };
    let why = match extent.get(partition) {
        None => format!("the topic has {} partition(s)", extent.len()),
        Some(kept) if offsets.end > kept.end => {
            format!("that partition's last is {}", kept.end - 1)
        }
        Some(_) => return Ok(()),
    };
    Err(Error::Usage(format!(
        "{portion} names offsets that are not there: {why}\n  help: correct it"
    )))
}

/// Refuses a rollback to before messages that retention has removed, unless those are left out.
pub(super) fn check_retained(model: &Model, undone: &Undone) -> Result<(), Error> {
    let mut broker = connect(model)?;
    let extent = ask_briefly(model, || broker.extent())?;
    for portion in undone.left_out {
        check_exists(&extent, portion)?;
    }
    let Some(position) = undone.target.and_then(position_in) else { return Ok(()) };
    let needed = waiting(&extent, &position.offsets, &left_out_offsets(model, undone.left_out)?);
    let lost = removed(&extent, needed.ranges());
    if lost.is_empty() {
        return Ok(());
    }
    let topic = &model.kafka().topic;
    let portion =
        |(partition, offsets)| Portion::Offsets { topic: topic.clone(), partition, offsets };
    let names: Vec<_> = lost.ranges().map(|lost| portion(lost).to_string()).collect();
    Err(Error::Usage(format!(
        "{} messages would have to be learnt again, and retention has removed them\n  help: to go on without them too, add to --without: {}",
        lost.count(),
        names.join(" ")
    )))
}
