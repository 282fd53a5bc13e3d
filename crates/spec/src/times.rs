//! `[times]`: what the numbers of a time column count.

use std::collections::BTreeMap;

use crate::dense::{Dense, Transform};
use crate::error::Result;
use crate::keys::{Required, keys};
use crate::kinds::Choice;
use crate::section::Section;

/// How a number is a time. A timestamp or a date needs none of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeScale {
    /// Since 1970, in the unit that the number's size shows. It is the scale of timestamps too.
    Dates,
    /// The same, where training had whole days. A time of day then counts for nothing in an elapsed time.
    WholeDays,
    /// Since 1970, as the next three are too.
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    /// A date's digits, as in 20240301, with or without those of its hour, minute and second.
    Yyyymmdd,
    /// It is no date, but something like an order's number.
    Count,
    /// The same, and so far below a date's digits that such a number, or a larger one, must be a date.
    SmallCount,
}

impl TimeScale {
    pub fn is_count(self) -> bool {
        matches!(self, TimeScale::Count | TimeScale::SmallCount)
    }
}

/// By column.
pub type TimeScales = BTreeMap<String, TimeScale>;

pub(crate) const SCALES: Choice<TimeScale> = Choice(&[
    ("dates", TimeScale::Dates),
    ("whole_days", TimeScale::WholeDays),
    ("seconds", TimeScale::Seconds),
    ("milliseconds", TimeScale::Milliseconds),
    ("microseconds", TimeScale::Microseconds),
    ("nanoseconds", TimeScale::Nanoseconds),
    ("yyyymmdd", TimeScale::Yyyymmdd),
    ("count", TimeScale::Count),
    ("small_count", TimeScale::SmallCount),
]);

impl Dense {
    /// For gaps, the entries of `[times]` that apply: its column's, and then that of the column whose
    /// history it is.
    pub fn clocks(&self) -> impl Iterator<Item = &str> {
        let names = [Some(&*self.column), self.column.strip_prefix(crate::HISTORY_PREFIX)];
        names.into_iter().flatten().filter(|_| self.transform == Transform::Gaps)
    }
}

keys! {
    /// The keys of an entry of `[times]`.
    struct TimeKeys shorthand numbers {
        /// What the column's numbers count; by default as the training data shows
        numbers: Required<TimeScale> = SCALES;
    }
}

pub(crate) fn read_time(
    name: &str,
    section: &mut Section<TimeKeys>,
) -> Result<(String, TimeScale)> {
    Ok((name.to_owned(), section.get(TimeKeys::numbers())?))
}
