//! Whether a run that has finished has more of its topic to learn when it is started again.

use xdl_checkpoint::Checkpoint;
use xdl_data::topic::connect;
use xdl_spec::Model;

use super::backlog::waiting;
use super::identity::{check_extent, check_landmark};
use super::left_out::left_out_offsets;
use super::position::position_in;
use super::sample::ask_briefly;
use crate::error::Error;
use crate::source::limit::reached_limit;

/// Why the run is not to go on: `None` if it has messages to learn, or is to wait for some. It fails if
/// messages wait that it will never learn.
pub(super) fn why_no_news(model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
    let limit = reached_limit(model, &last.manifest);
    let may_end = limit.is_some() || model.train.max_idle.is_some();
    let Some(position) = position_in(last).filter(|_| may_end) else { return Ok(None) };
    let left_out = left_out_offsets(model, &last.run()?.left_out()?)?;
    let mut broker = connect(model)?;
    let extent = ask_briefly(model, || {
        let extent = broker.extent()?;
        check_extent(&extent, &position.offsets)?;
        if let Some(landmark) = position.landmark {
            check_landmark(&mut *broker, &extent, landmark)?;
        }
        Ok(extent)
    });
    let Some(limit) = limit else {
        // The run waits for a broker that is away, and reports one that refuses it.
        let Ok(extent) = extent else { return Ok(None) };
        let has_news = !waiting(&extent, &position.offsets, &left_out).is_empty();
        return Ok((!has_news).then(|| "there is no new message".into()));
    };
    if waiting(&extent?, &position.offsets, &left_out).is_empty() {
        return Ok(Some("there is no new message".into()));
    }
    Err(limit.refusal(model, &format!("more of {}", position.topic)))
}
