//! How far a table of the latest state has seen: for each row, the time of its newest event.

use crate::values::{StateVersion, Time, in_microseconds};

/// Stands for a row that has seen no event.
const NEVER: i64 = i64::MIN;

#[derive(Default)]
pub(super) struct AsOf {
    /// In microseconds, which take half the memory of a [`Time`].
    rows: Vec<i64>,
    /// The newest of all.
    pub newest: Option<Time>,
    /// What `xdl sequences` has marked the table with.
    pub version: Option<StateVersion>,
}

fn narrowed(time: Time) -> i64 {
    in_microseconds(time).clamp(Time::from(NEVER) + 1, i64::MAX.into()) as i64
}

impl AsOf {
    pub fn new(version: Option<StateVersion>) -> AsOf {
        AsOf { version, ..AsOf::default() }
    }

    /// Takes the times of the table's next rows.
    pub fn extend(&mut self, times: &[Option<Time>]) {
        self.newest = self.newest.max(times.iter().copied().max().flatten());
        self.rows.extend(times.iter().map(|time| time.map_or(NEVER, narrowed)));
    }

    pub fn reserve(&mut self, more_rows: usize) {
        self.rows.reserve_exact(more_rows);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.rows)
    }

    /// Whether the table's `row` may have seen an event at `time` or later.
    pub fn has_seen(&self, row: u32, time: Option<Time>) -> bool {
        let seen = self.rows[row as usize];
        seen != NEVER && time.is_none_or(|time| narrowed(time) <= seen)
    }
}
