//! The history of each of a bucket's events, and each user's latest one.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, Field};

use super::events::{CARRIED, COUNTS};
use super::roles::Roles;
use super::users::{StoredRows, Users, joined};
use crate::Error;

pub(super) struct Histories {
    /// For each column, the events' values and then those of the stored histories.
    pub values: Vec<ArrayRef>,
    /// The places in `values` of the events that count, by user, time and place in the log.
    counted: Vec<u32>,
    /// Each event's history, as a range of `counted`.
    spans: Vec<Range<u32>>,
    /// Each user's history after all events.
    latest: Vec<Range<u32>>,
    /// The events' own part of each user's `counted`. The stored part lies before it.
    new: Vec<Range<u32>>,
}

/// The places in [`Histories::values`] of all of a user's events that count, oldest first.
pub(super) struct Past<'a> {
    pub stored: &'a [u32],
    /// These are rows of the bucket too.
    pub new: &'a [u32],
}

/// Cuts `values` into lists.
pub(super) fn list(values: ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<ArrayRef, ArrowError> {
    let item = Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(item.into(), offsets.clone(), values, None)?))
}

/// For each column, a list of its values in each group of rows.
pub(super) fn lists(columns: &[ArrayRef], groups: &[&[u32]]) -> Result<Vec<ArrayRef>, ArrowError> {
    let offsets = OffsetBuffer::from_lengths(groups.iter().map(|rows| rows.len()));
    let rows = UInt32Array::from(groups.concat());
    let own = |values: &ArrayRef| list(arrow_select::take::take(values, &rows, None)?, &offsets);
    columns.iter().map(own).collect()
}

impl Histories {
    /// `stored` is the table of users.
    pub fn new(
        events: &RecordBatch,
        users: &Users,
        stored: &StoredRows,
        roles: &Roles,
    ) -> Result<Histories, Error> {
        let stored_lists = &stored.rows.columns()[1..=roles.histories];
        let offsets = stored_lists[0].as_list::<i32>().value_offsets();
        let mut values = Vec::new();
        for (own, earlier) in events.columns()[CARRIED..].iter().zip(stored_lists) {
            let earlier = earlier.as_list::<i32>();
            if earlier.value_offsets() != offsets {
                return Err(Error::input(
                    "the latest state is damaged: one user's histories differ in length",
                    "run `xdl sequences` on the whole log again",
                ));
            }
            values.push(joined(&[own, earlier.values()])?);
        }

        let stored_start = |row: usize| events.num_rows() as u32 + offsets[row] as u32;
        let counts = events.column(COUNTS).as_boolean();
        let mut counted = Vec::new();
        let mut spans = vec![0..0; events.num_rows()];
        let mut latest = Vec::with_capacity(users.all.len());
        let mut new = Vec::with_capacity(users.all.len());
        for user in &users.all {
            let first = counted.len();
            let before =
                |end: usize| end.saturating_sub(roles.max_length).max(first) as u32..end as u32;
            for row in stored.of(user.id) {
                counted.extend(stored_start(row)..stored_start(row + 1));
            }
            let first_new = counted.len() as u32;
            for moment in users.moments(user) {
                for &row in moment {
                    spans[row as usize] = before(counted.len());
                }
                counted.extend(moment.iter().filter(|&&row| counts.value(row as usize)));
            }
            latest.push(before(counted.len()));
            new.push(first_new..counted.len() as u32);
        }
        Ok(Histories { values, counted, spans, latest, new })
    }

    /// One for each of [`Users::all`].
    pub fn pasts(&self) -> impl Iterator<Item = Past<'_>> {
        let firsts = [0].into_iter().chain(self.new.iter().map(|new| new.end));
        firsts.zip(&self.new).map(|(first, new)| Past {
            stored: &self.counted[first as usize..new.start as usize],
            new: &self.counted[new.start as usize..new.end as usize],
        })
    }

    pub fn of_events(&self, rows: Range<usize>) -> Result<Vec<ArrayRef>, ArrowError> {
        self.columns(&self.spans[rows])
    }

    /// `users` is a range of [`Users::all`].
    pub fn of_users(&self, users: Range<usize>) -> Result<Vec<ArrayRef>, ArrowError> {
        self.columns(&self.latest[users])
    }

    fn columns(&self, spans: &[Range<u32>]) -> Result<Vec<ArrayRef>, ArrowError> {
        let groups = spans.iter().map(|span| &self.counted[span.start as usize..span.end as usize]);
        lists(&self.values, &Vec::from_iter(groups))
    }
}
