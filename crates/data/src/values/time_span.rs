//! What a time column's values show of its scale.

use xdl_spec::TimeScale;

use super::cells::Cells;
use super::times::{
    FIRST_DATE, FIRST_DIGITS, Written, is_never, is_placeholder, midnight_of, scale_by_size,
    shows_its_unit, spells_date,
};
use crate::error::Fault;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeSpan {
    has_dates: bool,
    /// The least and the greatest size of its numbers. Placeholders are left out.
    numbers: Option<[f64; 2]>,
    /// Whether some of those do not spell a date.
    has_plain_numbers: bool,
    /// Whether some of those do not show their unit by their size.
    has_unclear_numbers: bool,
    /// Whether some value is not the start of a day.
    has_times_of_day: bool,
}

impl TimeSpan {
    pub fn of(cells: &Cells) -> Result<TimeSpan, Fault> {
        let mut span = TimeSpan::default();
        span.add(cells)?;
        Ok(span)
    }

    pub fn add(&mut self, cells: &Cells) -> Result<(), Fault> {
        for time in cells.written_times()?.into_iter().flatten() {
            let is_day = || time.on(TimeScale::Dates).is_ok_and(|time| time == midnight_of(time));
            self.has_times_of_day = self.has_times_of_day || !is_day();
            match time {
                Written::Date(_) => self.has_dates = true,
                Written::Since(_) => {}
                Written::Integer(number) => self.add_number(number as f64),
                Written::Float(number) => self.add_number(number),
            }
        }
        Ok(())
    }

    fn add_number(&mut self, number: f64) {
        // The year 9999 stands for "never", and says nothing of the other numbers' unit.
        if !is_placeholder(number) && !is_never(number) {
            let size = number.abs();
            self.has_unclear_numbers |= !shows_its_unit(number);
            let [least, greatest] = self.numbers.unwrap_or([size; 2]);
            self.numbers = Some([least.min(size), greatest.max(size)]);
            self.has_plain_numbers = self.has_plain_numbers || !spells_date(number);
        }
    }

    /// `None` if it has no values.
    pub fn scale(&self) -> Option<TimeScale> {
        let Some([least, greatest]) = self.numbers else {
            return self.has_dates.then_some(TimeScale::Dates);
        };
        Some(if !self.has_plain_numbers {
            TimeScale::Yyyymmdd
        } else if greatest < FIRST_DATE && !self.has_dates {
            TimeScale::Count
        } else if self.has_unclear_numbers || scale_by_size(least) != scale_by_size(greatest) {
            scale_by_size(greatest)
        } else {
            TimeScale::Dates
        })
    }

    /// Whether it is a count that only has not come as far as `other`, or the other way round.
    pub fn is_on_clock_of(&self, other: &TimeSpan) -> bool {
        let Some((ours, theirs)) = self.numbers.zip(other.numbers) else { return false };
        let has_count = [self, other].iter().any(|span| span.scale() == Some(TimeScale::Count));
        has_count && theirs[0] <= ours[1] && ours[0] <= theirs[1]
    }

    /// Its scale where it is compared with `other`.
    pub fn scale_beside(&self, other: &TimeSpan) -> Option<TimeScale> {
        let Some([least, greatest]) = self.numbers else { return self.scale().or(other.scale()) };
        match other.numbers {
            Some([others_least, others_greatest]) if self.is_on_clock_of(other) => {
                let both = TimeSpan {
                    has_dates: self.has_dates || other.has_dates,
                    numbers: Some([least.min(others_least), greatest.max(others_greatest)]),
                    has_unclear_numbers: true,
                    has_times_of_day: true,
                    has_plain_numbers: self.has_plain_numbers || other.has_plain_numbers,
                };
                both.scale()
            }
            _ => self.scale(),
        }
    }

    /// Whether it has values, and each is a date without a time.
    pub fn has_whole_days(&self) -> bool {
        let is_of_dates = matches!(self.scale(), Some(TimeScale::Dates | TimeScale::Yyyymmdd));
        is_of_dates && !self.has_times_of_day
    }

    /// Whether it has numbers, and they could grow tenfold without looking like a date.
    pub fn has_small_numbers(&self) -> bool {
        self.numbers.is_some_and(|[_, greatest]| 10.0 * greatest < FIRST_DIGITS)
    }

    pub fn has_dates(&self) -> bool {
        self.has_dates
    }
}
