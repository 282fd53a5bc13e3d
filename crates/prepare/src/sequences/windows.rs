//! Each user's training targets, cut into windows from the newest back.
//!
//! ```text
//! targets   a b c d e f g h      with --max-length 3
//! windows           e f g[h]     [ ] is the row's own event
//!             b c d[e]
//!           a[b]
//! ```
//!
//! A window's first event is not predicted in it, so all but the user's first are predicted once.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::ArrowError;

use super::events::{PART, item_keys};
use super::histories::{Histories, lists};

struct Window {
    /// The event that ends it.
    row: u32,
    /// The events before that, as a range of [`Windows::places`].
    history: Range<u32>,
    /// Whether its first event ends another window, of this run or an earlier one.
    continues: bool,
}

pub(super) struct Windows {
    /// The places in [`Histories::values`] of each user's training targets, oldest first.
    places: Vec<u32>,
    /// In the order of their rows.
    all: Vec<Window>,
}

impl Windows {
    pub fn new(events: &RecordBatch, histories: &Histories, max_length: usize) -> Windows {
        let parts = events.column(PART).as_primitive::<UInt8Type>();
        let items = item_keys(&histories.values[0]);
        let has_item = |place: &&u32| items[**place as usize].is_some();
        let mut places = Vec::new();
        let mut all = Vec::new();
        for past in histories.pasts() {
            let first = places.len();
            // An earlier run has predicted the stored events. The first new one is predicted from their last.
            places.extend(past.stored.iter().rfind(has_item));
            let first_new = places.len();
            let is_training = |row: &&u32| parts.value(**row as usize) == 0;
            places.extend(past.new.iter().filter(has_item).filter(is_training));
            if places.len() == first_new {
                continue;
            }
            let mut end = places.len() - 1;
            loop {
                let start = end.saturating_sub(max_length).max(first);
                let continues = start > first || first_new > first;
                all.push(Window { row: places[end], history: start as u32..end as u32, continues });
                if start == first {
                    break;
                }
                end = start;
            }
        }
        all.sort_unstable_by_key(|window| window.row);
        Windows { places, all }
    }

    /// Whether each of these events ends a window, whether that continues another, and then each history of that window.
    pub fn of_events(
        &self,
        rows: Range<usize>,
        histories: &Histories,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let from = |row: usize| self.all.partition_point(|window| (window.row as usize) < row);
        let mut ends = vec![false; rows.len()];
        let mut continuing = vec![false; rows.len()];
        let mut groups: Vec<&[u32]> = vec![&[]; rows.len()];
        for Window { row, history, continues } in &self.all[from(rows.start)..from(rows.end)] {
            let at = *row as usize - rows.start;
            ends[at] = true;
            continuing[at] = *continues;
            groups[at] = &self.places[history.start as usize..history.end as usize];
        }
        let mut columns: Vec<ArrayRef> =
            vec![Arc::new(BooleanArray::from(ends)), Arc::new(BooleanArray::from(continuing))];
        columns.extend(lists(&histories.values, &groups)?);
        Ok(columns)
    }
}
