//! All the items that each of a bucket's users has met, and when each was first met.

use std::ops::Range;

use ahash::AHashSet;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::ArrowError;
use arrow_select::take::take;

use super::events::{CARRIED, TIME_VALUE, item_keys};
use super::histories::{Histories, list};
use super::users::{StoredRows, Users, joined};
use crate::Error;

/// What a stored state knows of the items that its users have met.
pub(super) enum StoredItems<'a> {
    /// Its table of seen items.
    Seen(&'a StoredRows),
    /// A state without that table may have the counts of items, and their last times.
    Counts(&'a StoredRows),
    /// Otherwise there are only the histories in its table of users, and each user's newest time.
    Histories(&'a StoredRows),
}

impl StoredItems<'_> {
    /// All items, and all times.
    fn values(&self) -> Result<(&ArrayRef, &ArrayRef), Error> {
        match self {
            StoredItems::Seen(StoredRows { rows, .. }) => {
                let items = rows.column(1).as_list::<i32>();
                let times = rows.column(2).as_list::<i32>();
                if items.value_offsets() != times.value_offsets() {
                    return Err(Error::input(
                        "the latest state is damaged: one user's seen items and times differ in length",
                        "run `xdl sequences` on the whole log again",
                    ));
                }
                Ok((items.values(), times.values()))
            }
            StoredItems::Counts(StoredRows { rows, .. }) => {
                Ok((rows.column(1), rows.column(rows.num_columns() - 1)))
            }
            StoredItems::Histories(StoredRows { rows, as_of, .. }) => {
                Ok((rows.column(1).as_list::<i32>().values(), as_of))
            }
        }
    }

    /// The places in [`StoredItems::values`] of each of a user's items, and of its time.
    fn of(&self, user: u64) -> Vec<(usize, usize)> {
        let span = |table: &StoredRows, row: usize| {
            let offsets = table.rows.column(1).as_list::<i32>().value_offsets();
            offsets[row] as usize..offsets[row + 1] as usize
        };
        match self {
            StoredItems::Seen(table) => {
                table.of(user).flat_map(|row| span(table, row)).map(|at| (at, at)).collect()
            }
            StoredItems::Counts(table) => {
                // The last count is that of `--when`, if there is one.
                let counts = table.rows.column(table.rows.num_columns() - 2);
                let is_met = |row: &usize| counts.as_primitive::<Int32Type>().value(*row) > 0;
                table.of(user).filter(is_met).map(|row| (row, row)).collect()
            }
            StoredItems::Histories(table) => {
                let of_row = |row| span(table, row).map(move |at| (at, row));
                table.of(user).flat_map(of_row).collect()
            }
        }
    }
}

pub(super) struct Seen {
    /// The events' items and then the stored ones, and the same for times.
    items: ArrayRef,
    times: ArrayRef,
    /// The place in each of those of all that has been met, by user and then in the order of meeting.
    met: Vec<(u32, u32)>,
    /// Where each of [`Users::all`] begins in `met`, and where the last ends.
    starts: Vec<usize>,
}

impl Seen {
    pub fn new(
        events: &RecordBatch,
        users: &Users,
        histories: &Histories,
        stored: &StoredItems,
    ) -> Result<Seen, Error> {
        let (stored_items, stored_times) = stored.values()?;
        let items = joined(&[events.column(CARRIED), stored_items])?;
        let times = joined(&[events.column(TIME_VALUE), stored_times])?;
        let keys = item_keys(&items);
        let after_events = |place: usize| (events.num_rows() + place) as u32;
        let mut met = Vec::new();
        let mut starts = vec![0];
        for (user, past) in users.all.iter().zip(histories.pasts()) {
            let earlier = stored.of(user.id).into_iter();
            let earlier = earlier.map(|(item, time)| (after_events(item), after_events(time)));
            let mut known = AHashSet::new();
            for (item, time) in earlier.chain(past.new.iter().map(|&row| (row, row))) {
                if keys[item as usize].is_some_and(|key| known.insert(key)) {
                    met.push((item, time));
                }
            }
            starts.push(met.len());
        }
        Ok(Seen { items, times, met, starts })
    }

    /// The lists of items and of times. `users` is a range of [`Users::all`].
    pub fn of_users(&self, users: Range<usize>) -> Result<[ArrayRef; 2], ArrowError> {
        let starts = &self.starts[users.start..=users.end];
        let offsets = OffsetBuffer::from_lengths(starts.windows(2).map(|pair| pair[1] - pair[0]));
        let met = &self.met[self.starts[users.start]..self.starts[users.end]];
        let items = UInt32Array::from_iter_values(met.iter().map(|(item, _)| *item));
        let times = UInt32Array::from_iter_values(met.iter().map(|(_, time)| *time));
        Ok([
            list(take(&self.items, &items, None)?, &offsets)?,
            list(take(&self.times, &times, None)?, &offsets)?,
        ])
    }
}
