//! A bucket's events by user and time, and the rows that a stored table has for each user.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};
use arrow_array::{Array, ArrayRef, Decimal128Array, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;

use super::events::{TIME, USER, USER_VALUE};
use super::log::ids_of;

/// The events' values and then the stored ones, so that one number can name any of them.
pub(super) fn joined(parts: &[&ArrayRef]) -> Result<ArrayRef, ArrowError> {
    if parts[1..].iter().all(|part| part.is_empty()) {
        return Ok(parts[0].clone());
    }
    concat(&Vec::from_iter(parts.iter().map(|part| part.as_ref())))
}

/// A bucket's share of a table of the latest state. Without an update it has no rows.
pub(super) struct StoredRows {
    /// The first column is the user.
    pub rows: RecordBatch,
    /// Each user's id with a row of that user, in order.
    by_user: Vec<(u64, u32)>,
}

impl StoredRows {
    pub fn new(rows: RecordBatch) -> StoredRows {
        let users = ids_of(rows.column(0)).unwrap_or_default();
        let known = users.into_iter().zip(0..).filter_map(|(user, row)| Some((user?, row)));
        let mut by_user: Vec<_> = known.collect();
        by_user.sort_unstable();
        StoredRows { rows, by_user }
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
        Ok(Users { all, values, order, times: times.clone() })
    }

    /// The user's events in groups of one time, oldest first. None of a group sees another.
    pub fn moments(&self, user: &User) -> impl Iterator<Item = &[u32]> {
        let own = &self.order[user.events.start as usize..user.events.end as usize];
        own.chunk_by(|a, b| self.times.value(*a as usize) == self.times.value(*b as usize))
    }
}
