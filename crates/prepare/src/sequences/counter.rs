//! How often and when last a user met a value: before each of a bucket's rows, and after all of them.
//!
//! A user's moments are walked in order. The rows of a moment first read their tallies, and then add to them.

use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, Int32Array, RecordBatch, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::take::take;

use super::events::{CARRIED, COUNTS, TIME_VALUE};
use super::log::ids_of;
use super::negatives::Negatives;
use super::roles::Roles;
use super::users::{StoredRows, Users, joined};

#[derive(Clone, Copy, Default)]
struct Tally {
    count: i32,
    /// The place of the newest time in [`Counter::times`], unless the count is 0.
    last: u32,
}

impl Tally {
    fn add(&mut self, row: u32) {
        self.count = self.count.saturating_add(1);
        self.last = row;
    }
}

/// Over all events, and over those that `--when` selects.
type Tallies = [Tally; 2];

/// What one user has done with one value.
struct Entry {
    /// The place in [`Users::values`].
    user: u32,
    /// The place in [`Counter::values`].
    value: u32,
    tallies: Tallies,
}

/// What a counter is made from.
pub(super) struct Sources<'a> {
    pub events: &'a RecordBatch,
    pub users: &'a Users,
    pub negatives: Option<&'a Negatives>,
    pub roles: &'a Roles,
}

pub(super) struct Counter {
    /// The events' values and then the stored ones. `None` if it counts all of a user's events.
    values: Option<ArrayRef>,
    /// The events' times and then each stored column of times.
    times: ArrayRef,
    /// How many of [`Tallies`] are wanted.
    kinds: usize,
    /// 1, or one more for each negative where those have values of their own.
    width: usize,
    /// `[events, width]`
    before: Vec<Tallies>,
    /// By user and value.
    latest: Vec<Entry>,
}

impl Counter {
    /// About the bytes that it takes for each event.
    pub fn event_bytes(negatives: usize) -> usize {
        size_of::<Tallies>() * (1 + negatives) + size_of::<Entry>() + 16
    }

    /// It counts the column at this `place` in `--columns`, or else all events. The last columns of
    /// `stored` are its own.
    pub fn new(
        sources: &Sources,
        place: Option<usize>,
        stored: &StoredRows,
    ) -> Result<Counter, ArrowError> {
        let Sources { events, users, roles, .. } = *sources;
        let rows = events.num_rows();
        let stored_rows = stored.rows.num_rows();
        let kinds = 1 + usize::from(roles.when.is_some());
        let stored_pairs = &stored.rows.columns()[stored.rows.num_columns() - 2 * kinds..];
        let mut times = vec![events.column(TIME_VALUE)];
        times.extend(stored_pairs.chunks(2).map(|pair| &pair[1]));
        let stored_tallies = |row: usize| {
            let mut tallies = Tallies::default();
            for (kind, pair) in stored_pairs.chunks(2).enumerate() {
                let count = pair[0].as_primitive::<Int32Type>().value(row);
                tallies[kind] = Tally { count, last: (rows + kind * stored_rows + row) as u32 };
            }
            tallies
        };

        let mut values = None;
        let mut ids = vec![Some(0); rows + stored_rows];
        let mut negatives = None;
        let mut is_blank = false;
        if let Some(place) = place {
            let own = joined(&[events.column(CARRIED + place), stored.rows.column(1)])?;
            let name = &roles.carried[place];
            ids = ids_of(&own).ok_or_else(|| {
                ArrowError::CastError(format!("the stored values of \"{name}\" are not ids"))
            })?;
            values = Some(own);
            negatives = sources.negatives.filter(|_| roles.of_item.contains(name));
            is_blank = roles.blank.contains(name);
        }

        let width = 1 + negatives.map_or(0, Negatives::count);
        let is_selected = events.column(COUNTS).as_boolean();
        let mut before = vec![Tallies::default(); rows * width];
        let mut latest = Vec::new();
        for user in &users.all {
            let entry = |value: u32, tallies| Entry { user: user.value, value, tallies };
            let mut met = AHashMap::new();
            for row in stored.of(user.id) {
                if let Some(id) = ids[rows + row] {
                    met.insert(id, entry((rows + row) as u32, stored_tallies(row)));
                }
            }
            for moment in users.moments(user) {
                let asked = if is_blank { &[] } else { moment };
                for &row in asked {
                    let donors = negatives.iter().flat_map(|drawn| drawn.of(row as usize));
                    let own = &mut before[row as usize * width..][..width];
                    for (tallies, source) in own.iter_mut().zip([row].into_iter().chain(donors)) {
                        if let Some(found) = ids[source as usize].and_then(|id| met.get(&id)) {
                            *tallies = found.tallies;
                        }
                    }
                }
                for &row in moment {
                    let Some(id) = ids[row as usize] else { continue };
                    let own = met.entry(id).or_insert_with(|| entry(row, Tallies::default()));
                    own.tallies[0].add(row);
                    if is_selected.value(row as usize) {
                        own.tallies[1].add(row);
                    }
                }
            }
            let first = latest.len();
            latest.extend(met.into_values());
            latest[first..].sort_unstable_by_key(|entry: &Entry| ids[entry.value as usize]);
        }
        Ok(Counter { values, times: joined(&times)?, kinds, width, before, latest })
    }

    /// The columns for the events from `first` on, each of which stands for `lengths` rows: itself,
    /// and its negatives.
    pub fn of_events(&self, first: usize, lengths: &[usize]) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut tallies = Vec::new();
        for (row, &length) in (first..).zip(lengths) {
            let own = &self.before[row * self.width..][..self.width];
            tallies.extend(own.iter().cycle().take(length));
        }
        self.columns(&tallies)
    }

    /// How many rows its latest state has. If it counts all events, they are [`Users::all`].
    pub fn latest_rows(&self) -> usize {
        self.latest.len()
    }

    /// The user, the value if there is one, and the columns, for some rows of its latest state.
    pub fn latest(&self, users: &Users, rows: Range<usize>) -> Result<Vec<ArrayRef>, ArrowError> {
        let entries = &self.latest[rows];
        let places = UInt32Array::from_iter_values(entries.iter().map(|entry| entry.user));
        let mut columns = vec![take(&users.values, &places, None)?];
        if let Some(values) = &self.values {
            let places = UInt32Array::from_iter_values(entries.iter().map(|entry| entry.value));
            columns.push(take(values, &places, None)?);
        }
        columns.extend(self.columns(&Vec::from_iter(entries.iter().map(|entry| entry.tallies)))?);
        Ok(columns)
    }

    fn columns(&self, tallies: &[Tallies]) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for kind in 0..self.kinds {
            let own = || tallies.iter().map(|tallies| tallies[kind]);
            let lasts = own().map(|tally| (tally.count > 0).then_some(tally.last));
            columns.push(Arc::new(Int32Array::from_iter_values(own().map(|tally| tally.count))));
            columns.push(take(&self.times, &UInt32Array::from_iter(lasts), None)?);
        }
        Ok(columns)
    }
}
