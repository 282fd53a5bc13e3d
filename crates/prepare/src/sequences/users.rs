//! A bucket's events by user and time, and the rows that a stored table has for each user.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};
use arrow_array::{Array, ArrayRef, Decimal128Array, RecordBatch, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;
use arrow_select::take::take;
use xdl_data::value_text;

use super::clock::Clock;
use super::events::{TIME, TIME_VALUE, USER, USER_VALUE};
use super::log::ids_of;
use crate::Error;

/// The events' values and then the stored ones, so that one number can name any of them.
pub(super) fn joined(parts: &[&ArrayRef]) -> Result<ArrayRef, ArrowError> {
    if parts[1..].iter().all(|part| part.is_empty()) {
        return Ok(parts[0].clone());
    }
    concat(&Vec::from_iter(parts.iter().map(|part| part.as_ref())))
}

/// The refusal of an update whose events do not all come after the stored ones.
pub(super) fn counted_twice(why: String) -> Error {
    Error::input(
        format!("--update: {why}, so some would be counted twice or out of order"),
        "nothing has changed; give only later events or, to add late ones, run `xdl sequences` on the whole log again",
    )
}

/// A bucket's share of a table of the latest state. Without an update it has no rows.
pub(super) struct StoredRows {
    /// The first column is the user. It has no `as_of`.
    pub rows: RecordBatch,
    pub as_of: ArrayRef,
    /// Each user's id with a row of that user, in order.
    by_user: Vec<(u64, u32)>,
}

impl StoredRows {
    /// `rows` have the columns of the table's file.
    pub fn new(mut rows: RecordBatch) -> StoredRows {
        let as_of = rows.remove_column(rows.num_columns() - 1);
        let users = ids_of(rows.column(0)).unwrap_or_default();
        let known = users.into_iter().zip(0..).filter_map(|(user, row)| Some((user?, row)));
        let mut by_user: Vec<_> = known.collect();
        by_user.sort_unstable();
        StoredRows { rows, as_of, by_user }
    }

    /// The id of each user, with that of each of its values in the next column.
    pub fn pairs(&self) -> Vec<(u64, u64)> {
        let column = self.rows.column(1);
        let lists = column.as_list_opt::<i32>();
        let ids = ids_of(lists.map_or(column, |lists| lists.values())).unwrap_or_default();
        let mut pairs = Vec::new();
        for &(user, row) in &self.by_user {
            let start = |row: u32| {
                lists.map_or(row as usize, |own| own.value_offsets()[row as usize] as usize)
            };
            let own = ids.get(start(row)..start(row + 1)).unwrap_or_default();
            pairs.extend(own.iter().flatten().map(|&id| (user, id)));
        }
        pairs
    }

    pub fn of(&self, user: u64) -> impl Iterator<Item = usize> {
        let first = self.by_user.partition_point(|(other, _)| *other < user);
        let own = self.by_user[first..].iter().take_while(move |(other, _)| *other == user);
        own.map(|(_, row)| *row as usize)
    }
}

pub(super) struct User {
    pub id: u64,
    /// Its place in [`Users::values`].
    pub value: u32,
    /// Its events, as a range of `order`.
    events: Range<u32>,
}

/// Those who have an event with a time, or a stored history.
pub(super) struct Users {
    /// In the order of their ids.
    pub all: Vec<User>,
    /// The users as the log has them.
    pub values: ArrayRef,
    /// The events that have a user and a time, by user, time and place in the log.
    order: Vec<u32>,
    times: Decimal128Array,
    /// The events' times as the log has them, and then each stored row's `as_of`.
    time_values: ArrayRef,
}

impl Users {
    pub fn new(events: &RecordBatch, stored: &StoredRows) -> Result<Users, ArrowError> {
        let users = events.column(USER).as_primitive::<UInt64Type>();
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let user = |row: &u32| users.value(*row as usize);
        let is_placed = |row: &u32| users.is_valid(*row as usize) && times.is_valid(*row as usize);
        let mut order: Vec<_> = (0..events.num_rows() as u32).filter(is_placed).collect();
        order.sort_unstable_by_key(|row| (user(row), times.value(*row as usize), *row));

        let mut all = Vec::new();
        let mut start = 0;
        for own in order.chunk_by(|a, b| user(a) == user(b)) {
            let end = start + own.len() as u32;
            all.push(User { id: user(&own[0]), value: own[0], events: start..end });
            start = end;
        }
        for &(id, row) in &stored.by_user {
            all.push(User { id, value: events.num_rows() as u32 + row, events: 0..0 });
        }
        // Of a user's two entries, the one with the events comes first, and stays.
        all.sort_unstable_by_key(|user| (user.id, user.value));
        all.dedup_by_key(|user| user.id);
        let values = joined(&[events.column(USER_VALUE), stored.rows.column(0)])?;
        let time_values = joined(&[events.column(TIME_VALUE), &stored.as_of])?;
        Ok(Users { all, values, order, times: times.clone(), time_values })
    }

    /// By time, and then by place in the log.
    pub fn events_of(&self, user: &User) -> &[u32] {
        &self.order[user.events.start as usize..user.events.end as usize]
    }

    /// Fails unless each user's events are later than all of that user's stored ones.
    pub fn check_after(&self, stored: &StoredRows, clock: &Clock) -> Result<(), Error> {
        let stored_times = clock.times_of(&stored.as_of)?;
        for user in &self.all {
            let Some(&first) = self.events_of(user).first() else { continue };
            let Some(row) = stored.of(user.id).next() else { continue };
            if Some(self.times.value(first as usize)) <= stored_times[row] {
                return Err(counted_twice(format!(
                    "user {} has a new event at {}, but the state has that user's up to and including {}",
                    value_text(&self.values, user.value as usize),
                    value_text(&self.time_values, first as usize),
                    value_text(&stored.as_of, row)
                )));
            }
        }
        Ok(())
    }

    /// The time of the newest event of each user in this range of [`Users::all`].
    pub fn newest_times(&self, users: Range<usize>) -> Result<ArrayRef, ArrowError> {
        // A user without events has the place of the stored row.
        let place = |user: &User| self.events_of(user).last().copied().unwrap_or(user.value);
        take(
            &self.time_values,
            &UInt32Array::from_iter_values(self.all[users].iter().map(place)),
            None,
        )
    }

    /// The user's events in groups of one time, oldest first. None of a group sees another.
    pub fn moments(&self, user: &User) -> impl Iterator<Item = &[u32]> {
        let own = self.events_of(user);
        own.chunk_by(|a, b| self.times.value(*a as usize) == self.times.value(*b as usize))
    }
}
