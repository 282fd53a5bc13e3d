//! Which part of each row's list is left once the padding at its ends is dropped.
//!
//! ```text
//! item       0  0  7  9  4     padding = 0
//! category   0  0  0  2  0     by itself, it would keep only the 2
//! kept             ^^^^^^^     whatever some list that lines up would keep
//! ```

use std::ops::Range;

use xdl_batch::id;
use xdl_spec::IdColumn;

use crate::error::Fault;
use crate::values::{self, Budget, Cells, Rows, State};

/// The part of one row's list that is not padding.
#[derive(Clone, Debug)]
struct UnpaddedRange {
    /// The list's length with its padding.
    length: usize,
    /// They are counted from the list's start.
    places: Range<usize>,
}

/// For each row of one padded column, the part that is not padding.
pub(crate) struct UnpaddedRanges(Vec<UnpaddedRange>);

/// `span` without the places at its ends that are padding.
pub(crate) fn trimmed(mut span: Range<usize>, is_padding: impl Fn(usize) -> bool) -> Range<usize> {
    while !span.is_empty() && is_padding(span.start) {
        span.start += 1;
    }
    while !span.is_empty() && is_padding(span.end - 1) {
        span.end -= 1;
    }
    span
}

impl UnpaddedRanges {
    /// `None` if the column has no padding.
    pub fn of(
        rows: &dyn Rows,
        column: &IdColumn,
        budget: &Budget,
    ) -> Result<Option<UnpaddedRanges>, Fault> {
        let Some(padding) = column.lists.padding.as_ref().filter(|values| !values.is_empty())
        else {
            return Ok(None);
        };
        let padding: Vec<u64> = padding.iter().map(|text| id::of_bytes(text.as_bytes())).collect();
        let name = column.lists.padding_column.as_ref().unwrap_or(&column.name);
        let are_text = column.lists.are_text == Some(true);
        let cells = Cells::of(rows, name)?.cut(are_text, column.separator.as_deref(), budget)?;
        let ids = values::ids(&cells.spelt(column.spelling)?)?;
        let is_padding = |at: usize| match ids.state(at) {
            State::Present => padding.contains(&ids.values[at]),
            State::Absent => true,
            State::Invalid => false,
        };
        let range = |row: usize| {
            let whole = cells.span(row);
            let kept = trimmed(whole.clone(), is_padding);
            UnpaddedRange {
                length: whole.len(),
                places: kept.start - whole.start..kept.end - whole.start,
            }
        };
        Ok(Some(UnpaddedRanges((0..cells.rows).map(range).collect())))
    }
}

/// The part of a row's list `whole` that any of `columns` keeps. Only lists of the same length count.
#[inline]
pub(crate) fn unpadded(
    columns: &[UnpaddedRanges],
    row: usize,
    whole: Range<usize>,
) -> Range<usize> {
    let mut kept: Option<Range<usize>> = None;
    for range in columns.iter().map(|column| &column.0[row]) {
        if range.length != whole.len() {
            continue;
        }
        let own = range.places.clone();
        kept = Some(match kept {
            Some(kept) if own.is_empty() => kept,
            Some(kept) if !kept.is_empty() => kept.start.min(own.start)..kept.end.max(own.end),
            _ => own,
        });
    }
    match kept {
        Some(kept) => whole.start + kept.start..whole.start + kept.end,
        None => whole,
    }
}
