//! Which part of each row's list is left once the padding at its ends is dropped.
//!
//! ```text
//! item       0  0  7  9  4     padding = 0
//! category   0  0  0  2  0     its own body would be the 2 alone
//! kept             ^^^^^^^     whatever is in the body of some list that lines up
//! ```

use std::ops::Range;

use xdl_batch::id;
use xdl_spec::IdColumn;

use crate::cells::{Cells, Rows};
use crate::error::Fault;
use crate::sparse::Budget;
use crate::values::{self, State};

/// One row's list.
#[derive(Clone, Debug)]
struct Body {
    length: usize,
    /// Counted from the list's start.
    places: Range<usize>,
}

/// Of each row of one padded column.
pub(crate) struct Bodies(Vec<Body>);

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

impl Bodies {
    /// `None` if the column has no padding.
    pub fn of(
        rows: &dyn Rows,
        column: &IdColumn,
        budget: &Budget,
    ) -> Result<Option<Bodies>, Fault> {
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
        let body = |row: usize| {
            let whole = cells.span(row);
            let kept = trimmed(whole.clone(), is_padding);
            Body { length: whole.len(), places: kept.start - whole.start..kept.end - whole.start }
        };
        Ok(Some(Bodies((0..cells.rows).map(body).collect())))
    }
}

/// The part of a row's list `whole` that is in the body of any of `guides` that is as long.
#[inline]
pub(crate) fn unpadded(guides: &[Bodies], row: usize, whole: Range<usize>) -> Range<usize> {
    let mut kept: Option<Range<usize>> = None;
    for body in guides.iter().map(|guide| &guide.0[row]) {
        if body.length != whole.len() {
            continue;
        }
        let own = body.places.clone();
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
