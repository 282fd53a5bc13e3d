//! Which rows have a time of their own, and the time of a row that has none.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::{Array, ArrayRef, DurationMicrosecondArray, RecordBatch};

use super::tables::Joins;
use crate::values::{in_microseconds, top_column};

impl Joins {
    /// A column for so many `rows`: just after the latest state's newest event or, with no such
    /// table in memory, now. A clock that only counts has no now, so it is then null.
    pub fn present_time(&self, column: &str, rows: usize) -> ArrayRef {
        let newest = self.newest_event().map(|time| in_microseconds(time) as i64 + 1);
        let only_counts = self.time_scales.get(column).is_some_and(|scale| scale.is_count());
        let now = SystemTime::UNIX_EPOCH.elapsed().ok().filter(|_| !only_counts);
        let present = newest.or(now.map(|now| now.as_micros() as i64));
        // A duration is read as it is on every scale.
        Arc::new(DurationMicrosecondArray::from(vec![present; rows]))
    }

    /// The runs of rows that give a time which a table of the latest state could be ahead of.
    pub fn rows_with_time(&self, rows: &RecordBatch) -> impl Iterator<Item = Range<usize>> + use<> {
        let clock = self.as_of_clocks().find_map(|name| top_column(rows, name));
        let runs = match clock.map(|at| rows.column(at).logical_nulls()) {
            None => Vec::new(),
            Some(None) => vec![(0, rows.num_rows())],
            Some(Some(nulls)) => nulls.valid_slices().collect(),
        };
        runs.into_iter().map(|(start, end)| start..end)
    }
}
