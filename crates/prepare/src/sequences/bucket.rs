//! All events of some users, what each event gets, and the state in which they leave their users.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::ArrowError;
use arrow_select::take::take;

use super::counter::{Counter, Sources};
use super::events::{CARRIED, PART, targets};
use super::histories::{Histories, list, lists};
use super::latest::LatestFiles;
use super::layout::Layout;
use super::negatives::Negatives;
use super::roles::Roles;
use super::seen::{Seen, StoredItems};
use super::users::{StoredRows, Users};
use super::windows::Windows;
use crate::Error;

/// How many rows of a table are made at a time.
const TABLE_ROWS: usize = 4096;
/// In a table of counts, the place of the last time, after the user, the value and the count. It is
/// the row's `as_of` too.
const LAST_TIME: usize = 3;

pub(super) struct Bucket {
    /// In the log's order.
    events: RecordBatch,
    negatives: Option<Negatives>,
    users: Users,
    histories: Histories,
    windows: Windows,
    is_target: BooleanArray,
    /// With `--counts`, that of all of a user's events, and then one for each counted column.
    counters: Vec<Counter>,
    next: usize,
}

fn chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(TABLE_ROWS).map(move |first| first..rows.min(first + TABLE_ROWS))
}

impl Bucket {
    /// `stored` has these users' rows of the table of users, and then of each table of counts.
    pub fn new(
        events: RecordBatch,
        users: Users,
        negatives: Option<Negatives>,
        stored: &[StoredRows],
        roles: &Roles,
        layout: &Layout,
    ) -> Result<Bucket, Error> {
        users.check_after(&stored[0], &roles.clock)?;
        let histories = Histories::new(&events, &users, &stored[0], roles)?;
        let windows = Windows::new(&events, &histories, roles.max_length);
        let is_target = BooleanArray::from(targets(&events));
        let mut counters = Vec::new();
        if roles.recent.is_some() {
            let sources =
                Sources { events: &events, users: &users, negatives: negatives.as_ref(), roles };
            let places = [None].into_iter().chain(layout.counted.iter().copied().map(Some));
            for (place, stored) in places.zip(stored) {
                counters.push(Counter::new(&sources, place, stored)?);
            }
        }
        Ok(Bucket { events, negatives, users, histories, windows, is_target, counters, next: 0 })
    }

    /// For the next `size` events: the part, whether it is a target, whether it ends a window, and
    /// whether that continues another. Then, as lists: each history of that window; each of its own;
    /// each column of each counter, for the event and then for its negatives; and each carried column
    /// of the negatives.
    pub fn next(&mut self, size: usize) -> Result<RecordBatch, ArrowError> {
        let rows = self.next..self.next + size;
        self.next = rows.end;
        let donors_of = |row| self.negatives.as_ref().map_or(Vec::new(), |drawn| drawn.of(row));
        let donors: Vec<_> = rows.clone().map(donors_of).collect();

        let mut columns = vec![self.events.column(PART).slice(rows.start, size)];
        columns.push(Arc::new(self.is_target.slice(rows.start, size)));
        columns.extend(self.windows.of_events(rows.clone(), &self.histories)?);
        columns.extend(self.histories.of_events(rows.clone())?);
        let lengths: Vec<_> = donors.iter().map(|donors| 1 + donors.len()).collect();
        let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
        for counter in &self.counters {
            for values in counter.of_events(rows.start, &lengths)? {
                columns.push(list(values, &offsets)?);
            }
        }
        if self.negatives.is_some() {
            let carried = &self.events.columns()[CARRIED..];
            columns.extend(lists(carried, &Vec::from_iter(donors.iter().map(Vec::as_slice)))?);
        }
        RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().enumerate().map(|(at, lists)| (at.to_string(), lists, true)),
        )
    }

    /// Adds its users to the tables of users, of seen items and of counts.
    pub fn write_latest(&self, stored: &StoredItems, files: &mut LatestFiles) -> Result<(), Error> {
        let seen = Seen::new(&self.events, &self.users, &self.histories, stored)?;
        for rows in chunks(self.users.all.len()) {
            let places = self.users.all[rows.clone()].iter().map(|user| user.value);
            let places = UInt32Array::from_iter_values(places);
            let users = take(&self.users.values, &places, None)?;
            let as_of = self.users.newest_times(rows.clone())?;
            if let Some(file) = &mut files.seen {
                let [items, times] = seen.of_users(rows.clone())?;
                file.write(vec![users.clone(), items, times, as_of.clone()])?;
            }
            let mut columns = vec![users];
            columns.extend(self.histories.of_users(rows.clone())?);
            if let Some(counter) = self.counters.first() {
                columns.extend_from_slice(&counter.latest(&self.users, rows)?[1..]);
            }
            columns.push(as_of);
            files.users.write(columns)?;
        }
        for (counter, file) in self.counters.iter().skip(1).zip(&mut files.counts) {
            for rows in chunks(counter.latest_rows()) {
                let mut columns = counter.latest(&self.users, rows)?;
                columns.push(columns[LAST_TIME].clone());
                file.write(columns)?;
            }
        }
        Ok(())
    }
}
