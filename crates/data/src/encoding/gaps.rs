//! `transform = "gaps"`: a history's times, as the seconds from each to the one before.

use xdl_batch::Dense;
use xdl_spec::{IdColumn, Model};

use super::seen::whole_lists;
use crate::error::Fault;
use crate::values::{Cells, Rows, SECOND};

/// Each row's gaps end in its last column, as its history ends in its last item. A time whose item
/// is null goes with that item.
pub(super) fn time_gaps(
    rows: &dyn Rows,
    feature: &xdl_spec::Dense,
    model: &Model,
) -> Result<Dense, Fault> {
    let width = feature.width.expect("the model file checks this");
    let cells = Cells::of(rows, &feature.column)?;
    let scale = feature.clocks().find_map(|clock| model.times.get(clock));
    let times = cells.each_time(scale.copied())?;
    let history = timed_history(model);
    let items = history.map(|history| whole_lists(rows, history)).transpose()?;
    let mut values = vec![0.0; cells.rows * width];
    for (row, gaps) in values.chunks_mut(width).enumerate() {
        let mut own: Vec<_> = cells.span(row).map(|at| times[at]).collect();
        if let Some((history, items)) = history.zip(items.as_ref())
            && !cells.is_blank(row)
        {
            let positions = items.span(row..row + 1);
            if positions.len() != own.len() {
                let message = format!(
                    "has {} times for the {} items of \"{}\"",
                    own.len(),
                    positions.len(),
                    history.name
                );
                return Err(Fault::new(message, "give each item one time, and no padding").at(row));
            }
            let mut has_item = positions.map(|at| items.value(at) != 0.0);
            own.retain(|_| has_item.next() == Some(true));
        }
        for (gap, pair) in gaps.iter_mut().rev().zip(own.windows(2).rev()) {
            let nanoseconds = pair[1].zip(pair[0]).map_or(0, |(later, earlier)| later - earlier);
            let seconds = nanoseconds as f64 / SECOND as f64;
            *gap = (seconds * feature.scale + feature.offset) as f32;
        }
    }
    Ok(Dense { width, values })
}

/// The sparse feature that a next-item model's times go with.
pub(crate) fn timed_sequence(model: &Model) -> Option<usize> {
    model.recommending().filter(|task| task.predicts_next_item())?.predicted_sequence()
}

pub(super) fn timed_history(model: &Model) -> Option<&IdColumn> {
    Some(&model.sparse[timed_sequence(model)?].columns[0])
}
