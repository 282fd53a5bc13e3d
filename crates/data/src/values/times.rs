//! Values as moments on one scale, whichever way a column spells them.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::{DataType, TimeUnit};
use chrono::NaiveDate;
use xdl_spec::TimeScale;

use super::cells::Cells;
use super::convert::{cast, is_bytes};
use super::moments::parse_plain_moment;
use crate::error::Fault;

/// Nanoseconds since 1970, or billionths of a step on a clock that only counts.
pub(crate) type Time = i128;

/// A second on the one scale of all times.
pub const SECOND: i128 = 1_000_000_000;
pub(crate) const MICROSECOND: Time = 1_000;

const TIME_HELP: &str =
    "write times as timestamps, numbers, or text such as \"2024-03-01T12:00:00Z\"";

/// Seconds since 1970 passed this in 1973.
pub(super) const FIRST_DATE: f64 = 1e8;
/// No smaller number spells a date.
pub(super) const FIRST_DIGITS: f64 = 1e7;
/// The end of the year 9999, which warehouses write for "never", in seconds.
const LAST_DAY: Range<f64> = 253_402_128_000.0..253_402_387_200.0;

/// A time as a column has it.
#[derive(Clone, Copy, Debug)]
pub enum Written {
    /// A timestamp or a date, which needs no scale.
    Date(Time),
    /// A duration, which is on the scale of [`Time`] already.
    Since(Time),
    Integer(i64),
    Float(f64),
}

/// The scale of a number since 1970 that lies between 1973 and the year 5138.
pub(super) fn scale_by_size(number: f64) -> TimeScale {
    match number.abs() {
        _ if LAST_DAY.contains(&number) => TimeScale::Seconds,
        ..1e11 => TimeScale::Seconds,
        ..1e14 => TimeScale::Milliseconds,
        ..1e17 => TimeScale::Microseconds,
        _ => TimeScale::Nanoseconds,
    }
}

fn tick_of(scale: TimeScale) -> Time {
    match scale {
        TimeScale::Milliseconds => 1_000_000,
        TimeScale::Microseconds => MICROSECOND,
        TimeScale::Nanoseconds => 1,
        TimeScale::Seconds
        | TimeScale::Dates
        | TimeScale::WholeDays
        | TimeScale::Yyyymmdd
        | TimeScale::Count
        | TimeScale::SmallCount => SECOND,
    }
}

/// The nanoseconds since 1970 that a number such as 20240301, 2024030112 or 20240301123000 spells.
pub fn date_of_digits(number: f64) -> Option<i128> {
    if number.fract() != 0.0 || !(FIRST_DIGITS..1e14).contains(&number) {
        return None;
    }
    let mut digits = number as u64;
    while digits < 10_000_000_000_000 {
        digits *= 100;
    }
    let pair = |place: u32| (digits / 100u64.pow(place) % 100) as u32;
    let year = (digits / 10_000_000_000) as i32;
    if !(1900..=2199).contains(&year) && year != 9999 {
        return None;
    }
    let moment =
        NaiveDate::from_ymd_opt(year, pair(4), pair(3))?.and_hms_opt(pair(2), pair(1), pair(0))?;
    Some(Time::from(moment.and_utc().timestamp()) * SECOND)
}

/// Whether a number's size tells its unit: it is from 1973 to 2286 in that unit, or as far before 1970.
pub(super) fn shows_its_unit(number: f64) -> bool {
    let seconds = number.abs() * tick_of(scale_by_size(number)) as f64 / SECOND as f64;
    (FIRST_DATE..1e10).contains(&seconds) || LAST_DAY.contains(&seconds)
}

/// Logs write these for a time that is unknown, or for "always".
pub fn is_placeholder(number: f64) -> bool {
    number == 0.0 || number == -1.0
}

/// The start of its day in UTC.
pub(crate) fn midnight_of(time: Time) -> Time {
    time - time.rem_euclid(86_400 * SECOND)
}

pub(super) fn is_never(number: f64) -> bool {
    [1.0, 1e3, 1e6].iter().any(|unit| LAST_DAY.contains(&(number / unit)))
}

/// Whether a number is a date's digits.
pub fn spells_date(number: f64) -> bool {
    date_of_digits(number).is_some()
}

fn date_for_count() -> Fault {
    let help = "give a number of the kind that the training data had";
    Fault::new("is a date, where the model's clock only counts", help)
}

impl Written {
    /// A number that is too large for its scale is on a finer one, as a browser's milliseconds are.
    pub(crate) fn on(self, scale: TimeScale) -> Result<Time, Fault> {
        let (whole, number) = match self {
            Written::Date(_) if scale.is_count() => return Err(date_for_count()),
            Written::Date(time) | Written::Since(time) => return Ok(time),
            Written::Integer(number) => (Time::from(number), number as f64),
            Written::Float(number) => (number.trunc() as Time, number),
        };
        if scale == TimeScale::SmallCount && number >= FIRST_DIGITS {
            return Err(date_for_count());
        }
        // Ten digits may be seconds as well, so they spell an hour only in a column of such.
        let may_be_digits = match scale {
            TimeScale::Yyyymmdd => true,
            TimeScale::Dates | TimeScale::WholeDays => !(1e9..1e10).contains(&number),
            _ => false,
        };
        if may_be_digits && let Some(date) = date_of_digits(number) {
            return Ok(date);
        }
        let needs_unit =
            matches!(scale, TimeScale::Dates | TimeScale::WholeDays | TimeScale::Yyyymmdd);
        if needs_unit && !is_placeholder(number) && !shows_its_unit(number) {
            let help = "write it as a timestamp or as text, or say under `[times]` what the column's numbers count";
            return Err(Fault::new(
                format!("{number} is not a date, or not one whose unit is clear"),
                help,
            ));
        }
        let mut tick = tick_of(scale);
        if !scale.is_count() {
            tick = tick.min(tick_of(scale_by_size(number)));
        }
        // A float holds today's seconds only to a quarter of a microsecond, so it is rounded to whole ones.
        let microseconds = (number.fract() * tick as f64 / MICROSECOND as f64).round();
        Ok(whole * tick + microseconds as Time * MICROSECOND)
    }

    /// Its time in a column that has dates, or why it is none.
    pub fn among_dates(self) -> Result<i128, String> {
        self.on(TimeScale::Dates).map_err(|fault| fault.message)
    }

    fn of_float(number: f64) -> Result<Option<Written>, Fault> {
        if number.abs() >= i64::MAX as f64 {
            return Err(Fault::new(format!("{number:e} is not a time"), TIME_HELP));
        }
        Ok((!number.is_nan()).then_some(Written::Float(number)))
    }

    /// `None` unless the text is a number or a date.
    pub fn parse(text: &str) -> Option<Written> {
        Written::of_text(text).ok()?
    }

    fn of_text(text: &str) -> Result<Option<Written>, Fault> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        if let Ok(number) = text.parse() {
            return Ok(Some(Written::Integer(number)));
        }
        if let Ok(number) = text.parse() {
            return Written::of_float(number);
        }
        let Some(moment) = parse_plain_moment(text) else {
            let shown: String = text.chars().take(60).collect();
            return Err(Fault::new(
                format!("{shown:?} is not a time, or can be read as two"),
                TIME_HELP,
            ));
        };
        Ok(Some(Written::Date(Time::from(moment.microseconds) * MICROSECOND)))
    }
}

fn of_integers(
    values: &dyn Array,
    read: impl Fn(i64) -> Written,
) -> Result<Vec<Option<Written>>, Fault> {
    let integers = cast(values, &DataType::Int64)?;
    Ok(integers.as_primitive::<Int64Type>().iter().map(|integer| integer.map(&read)).collect())
}

/// Reads each value that is not null, and names the row of a fault.
fn each_row<V, T>(
    values: impl Iterator<Item = Option<V>>,
    read: impl Fn(V) -> Result<Option<T>, Fault>,
) -> Result<Vec<Option<T>>, Fault> {
    let read_row = |(row, value): (usize, Option<V>)| {
        value.map_or(Ok(None), &read).map_err(|fault| fault.at(row))
    };
    values.enumerate().map(read_row).collect()
}

/// So many of a timestamp's units, on the scale of [`SECOND`].
fn in_ticks(count: i64, unit: TimeUnit) -> i128 {
    let scale = match unit {
        TimeUnit::Second => TimeScale::Seconds,
        TimeUnit::Millisecond => TimeScale::Milliseconds,
        TimeUnit::Microsecond => TimeScale::Microseconds,
        TimeUnit::Nanosecond => TimeScale::Nanoseconds,
    };
    Time::from(count) * tick_of(scale)
}

fn written(values: &dyn Array) -> Result<Vec<Option<Written>>, Fault> {
    match values.data_type() {
        DataType::Null => Ok(vec![None; values.len()]),
        DataType::Dictionary(_, kind) => written(&cast(values, kind)?),
        DataType::Timestamp(unit, _) => {
            of_integers(values, |count| Written::Date(in_ticks(count, *unit)))
        }
        DataType::Duration(unit) => {
            of_integers(values, |count| Written::Since(in_ticks(count, *unit)))
        }
        DataType::Date32 | DataType::Date64 => {
            let date = |count| Written::Date(in_ticks(count, TimeUnit::Millisecond));
            of_integers(&cast(values, &DataType::Date64)?, date)
        }
        kind if kind.is_integer() => of_integers(values, Written::Integer),
        kind if kind.is_numeric() => {
            let numbers = cast(values, &DataType::Float64)?;
            each_row(numbers.as_primitive::<Float64Type>().iter(), Written::of_float)
        }
        kind if is_bytes(kind) => each_row(
            cast(values, &DataType::LargeUtf8)?.as_string::<i64>().iter(),
            Written::of_text,
        ),
        kind => Err(Fault::new(format!("holds {kind}, which is not a time"), TIME_HELP)),
    }
}

/// Each value as it is written. The error says what is wrong with the first that is no time.
pub fn written_times(values: &dyn Array) -> Result<Vec<Option<Written>>, String> {
    written(values).map_err(|fault| fault.message)
}

impl Cells {
    pub(super) fn written_times(&self) -> Result<Vec<Option<Written>>, Fault> {
        if self.is_list() {
            return Err(Fault::new(
                "holds lists, where one time is needed",
                "give each row one time",
            ));
        }
        written(&self.values)
    }

    /// The time of each value, in lists too. Without a `scale`, a number's size says what it counts.
    pub fn each_time(&self, scale: Option<TimeScale>) -> Result<Vec<Option<Time>>, Fault> {
        let is_count = |number: f64| number.abs() < FIRST_DATE && !spells_date(number);
        let own_scale = |time: Written| match time {
            Written::Integer(number) if is_count(number as f64) => TimeScale::Count,
            Written::Float(number) if is_count(number) => TimeScale::Count,
            _ => TimeScale::Dates,
        };
        let read = |time: Written| time.on(scale.unwrap_or_else(|| own_scale(time)));
        let times = written(&self.values).map_err(|fault| Fault { row: None, ..fault })?;
        times.into_iter().map(|time| time.map(read).transpose()).collect()
    }

    /// Each row's time. `scale` says what numbers count.
    pub fn times(&self, scale: TimeScale) -> Result<Vec<Option<Time>>, Fault> {
        each_row(self.written_times()?.into_iter(), |time| time.on(scale).map(Some))
    }
}

/// To the nearest microsecond, which is all that a request's text or float can hold.
pub(crate) fn in_microseconds(time: Time) -> Time {
    (time + MICROSECOND / 2).div_euclid(MICROSECOND)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::*;

    use super::*;

    fn times(values: ArrayRef, scale: TimeScale) -> Result<Vec<Option<Time>>, Fault> {
        Cells::of(&RecordBatch::try_from_iter([("time", values)]).unwrap(), "time")?.times(scale)
    }

    #[test]
    fn every_spelling_of_a_moment_is_the_same_time() {
        let milliseconds = 1_772_366_400_123;
        let texts = ["2026-03-01T12:00:00.123Z", "2026-03-01 13:00:00.123+01:00", "1772366400.123"];
        let spellings: [ArrayRef; 6] = [
            Arc::new(TimestampMillisecondArray::from(vec![milliseconds])),
            Arc::new(TimestampNanosecondArray::from(vec![milliseconds * 1_000_000])),
            Arc::new(Int64Array::from_iter_values([1, 1_000, 1_000_000].map(|n| n * milliseconds))),
            Arc::new(Float64Array::from(vec![1_772_366_400.123, milliseconds as f64])),
            Arc::new(StringArray::from(texts.to_vec())),
            Arc::new(DictionaryArray::<types::Int32Type>::from_iter(texts)),
        ];
        for values in spellings {
            let wanted = vec![Some(Time::from(milliseconds) * 1_000_000); values.len()];
            assert_eq!(times(values.clone(), TimeScale::Dates).unwrap(), wanted, "{values:?}");
        }
    }

    #[test]
    fn digits_spell_a_date_to_any_precision() {
        let noon = 1_709_294_400;
        let cases = [
            (20240301, noon - 43_200),
            (2024030112, noon),
            (202403011201, noon + 60),
            (20240301120059, noon + 59),
        ];
        for (digits, seconds) in cases {
            let read = times(Arc::new(Int64Array::from(vec![digits])), TimeScale::Yyyymmdd);
            assert_eq!(read.unwrap(), [Some(seconds * SECOND)]);
        }
        for number in [1980, 20240230, 31_536_000_000] {
            assert!(times(Arc::new(Int64Array::from(vec![number])), TimeScale::Dates).is_err());
        }
    }

    #[test]
    fn a_date_that_reads_in_two_ways_or_meets_a_count_is_refused() {
        for (text, scale) in [("01/02/2024", TimeScale::Seconds), ("2024-02-01", TimeScale::Count)]
        {
            let fault = times(Arc::new(StringArray::from(vec!["", text])), scale).unwrap_err();
            assert_eq!(fault.row, Some(1));
        }
    }
}
