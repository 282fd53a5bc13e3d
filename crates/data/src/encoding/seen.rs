//! The items that each row's user has seen: all of its histories, and the task's `seen`.

use xdl_batch::Sparse;
use xdl_spec::{IdColumn, Model, Recommending, Seen, SeenTiming, limits};

use super::padding::UnpaddedRanges;
use super::sparse::encode_column;
use crate::error::Fault;
use crate::values::{Budget, Cells, Rows};

/// Which entries of the task's `seen` count.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SeenUntil {
    RowTime,
    /// The row has the latest state's history, whatever time it gives.
    Now,
}

/// An item may come more than once in a row.
pub(crate) fn seen_items(
    rows: &dyn Rows,
    model: &Model,
    task: Recommending,
    until: SeenUntil,
) -> Result<Sparse, Fault> {
    let mut lists = Vec::new();
    for feature in task.histories() {
        let feature = &model.sparse[feature];
        let column = &feature.columns[0];
        lists
            .push(whole_lists(rows, column).map_err(|fault| fault.of(&feature.key, &column.name))?);
    }
    if let Some(seen) = &task.candidate.seen {
        lists.push(listed_items(rows, model, task, seen, until)?);
    }
    let mut all = Sparse::default();
    for row in 0..rows.num_rows() {
        for list in &lists {
            let present = list.span(row..row + 1).filter(|&at| list.value(at) != 0.0);
            all.ids.extend(present.map(|at| list.ids[at]));
        }
        all.end_sample();
    }
    Ok(all)
}

/// A column's ids whatever its `max_length` and its weights. A null keeps its place, with the value 0.
pub(super) fn whole_lists(rows: &dyn Rows, column: &IdColumn) -> Result<Sparse, Fault> {
    let max_length = Some(limits::LIST_LENGTH);
    let column = IdColumn { max_length, weight_column: None, ..column.clone() };
    let budget = &Budget::new(usize::MAX);
    let ranges = UnpaddedRanges::of(rows, &column, budget)?;
    encode_column(rows, "", &column, true, ranges.as_slice(), budget)
}

/// Those that are not earlier than their row get the value 0.
fn listed_items(
    rows: &dyn Rows,
    model: &Model,
    task: Recommending,
    seen: &Seen,
    until: SeenUntil,
) -> Result<Sparse, Fault> {
    let blame = |column: &str, fault: Fault| fault.of(&task.key("seen"), column);
    let column = IdColumn { name: seen.items.clone(), ..task.item_column() };
    let mut items = whole_lists(rows, &column).map_err(|fault| blame(&seen.items, fault))?;
    let timing = seen.timing.as_ref().filter(|_| until == SeenUntil::RowTime);
    let Some(SeenTiming { times, before }) = timing else { return Ok(items) };

    let scale = model.times.get(before).copied();
    let read = |column: &str| {
        let cells = Cells::of(rows, column).map_err(|fault| blame(column, fault))?;
        let times = cells.each_time(scale).map_err(|fault| blame(column, fault))?;
        Ok((cells, times))
    };
    let (lists, firsts) = read(times)?;
    let (own, row_times) = read(before)?;
    items.values.resize(items.ids.len(), 1.0);
    for row in 0..rows.num_rows() {
        let Some(now) = own.span(row).next().and_then(|at| row_times[at]) else { continue };
        let listed = items.span(row..row + 1);
        let timed = lists.span(row);
        if !lists.is_blank(row) && listed.len() != timed.len().min(limits::LIST_LENGTH) {
            let message = format!(
                "has {} times for the {} items of \"{}\"",
                timed.len(),
                listed.len(),
                seen.items
            );
            let fault = Fault::new(message, "give each item one time, and no padding");
            return Err(blame(times, fault.at(row)));
        }
        for (item, first) in listed.rev().zip(timed.rev()) {
            if firsts[first].is_some_and(|first| first >= now) {
                items.values[item] = 0.0;
            }
        }
    }
    Ok(items)
}
