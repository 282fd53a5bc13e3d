//! The time column on one exact scale, and the moments at which the validation and test sets begin.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::DataType;
use xdl_data::{SECOND, Written, date_of_digits, is_placeholder, value_text, written_times};

use super::options::Sequences;
use super::settings::Settings;
use crate::Error;
use crate::error::shown;

/// A time is in billionths: of a second since 1970, or of the column's own unit if it holds numbers.
const BILLION: i128 = SECOND;
/// How many of each unit a second has, from seconds to nanoseconds.
const UNITS: [u32; 4] = [1, 1_000, 1_000_000, 1_000_000_000];
/// The seconds since 1970 from 2001 to 2039.
const RECENT_SECONDS: Range<i128> = 1_000_000_000..2_200_000_000;
const ALL_OF_THE_PAST: &str = "all";

/// Where a part of the output after the training rows begins.
struct Cutoff {
    flag: &'static str,
    file: &'static str,
    /// What its rows are there to do.
    purpose: &'static str,
    from: i128,
}

pub(super) struct Clock {
    pub column: String,
    /// The cutoffs in order of time.
    cutoffs: Vec<Cutoff>,
    /// How many of the column's units a second has, if it counts from 1970.
    pub per_second: Option<u32>,
    /// Whether it holds dates or timestamps. Any number among those is one too.
    has_dates: bool,
    /// Whether it holds numbers that count, as opposed to dates or timestamps.
    has_numbers: bool,
    /// Whether it holds dates' digits, such as 20240301. Its times are then those dates.
    pub has_digits: bool,
    /// The sample's first and last time, for a message.
    range: String,
}

fn in_billionths(written: Written) -> i128 {
    match written {
        Written::Date(time) | Written::Since(time) => time,
        Written::Integer(number) => i128::from(number) * BILLION,
        Written::Float(number) => {
            number.trunc() as i128 * BILLION + (number.fract() * 1e9).round() as i128
        }
    }
}

fn is_date(written: &Written) -> bool {
    matches!(written, Written::Date(_))
}

fn of_number(text: &str) -> Option<i128> {
    Written::parse(text).filter(|written| !is_date(written)).map(in_billionths)
}

/// The date whose digits a number is, given that number in billionths.
fn of_digits(number: i128) -> Option<i128> {
    if number % BILLION == 0 { date_of_digits((number / BILLION) as f64) } else { None }
}

fn of_date(text: &str) -> Option<i128> {
    Written::parse(text).filter(is_date).map(in_billionths)
}

impl Clock {
    pub fn new(sample: &RecordBatch, column: String, options: &Sequences) -> Result<Clock, Error> {
        let mut clock = Clock {
            column,
            cutoffs: Vec::new(),
            per_second: None,
            has_dates: false,
            has_numbers: false,
            has_digits: false,
            range: String::new(),
        };
        let values = &sample[&clock.column];
        let written = written_times(values).map_err(|message| clock.not_times(message))?;
        if written.iter().flatten().any(|written| matches!(written, Written::Since(_))) {
            return Err(clock.not_times("holds durations".into()));
        }
        clock.has_dates = written.iter().flatten().any(is_date);
        let times = clock.times(sample)?;
        let known = || times.iter().enumerate().filter_map(|(row, time)| Some(((*time)?, row)));
        let Some(((_, first), (latest, last))) = known().min().zip(known().max()) else {
            return Err(Error::input(
                format!("--time: column \"{}\" is empty", clock.column),
                "name the one that orders the events",
            ));
        };
        let [first, last] = [first, last].map(|row| value_text(values, row));
        clock.range = format!("\"{}\" runs from about {first} to {last}", clock.column);
        let is_numeric = !clock.has_dates;
        let mut real_times = known().filter(|(time, _)| !is_placeholder(*time as f64 / 1e9));
        clock.has_digits = is_numeric
            && of_digits(latest).is_some()
            && real_times.all(|(time, _)| of_digits(time).is_some());
        clock.has_numbers = is_numeric && !clock.has_digits;
        // Numbers of this size are seconds since 1970, or thousandths of those.
        let fits = |unit: &u32| {
            (BILLION / 10..10 * BILLION).contains(&(latest / BILLION / i128::from(*unit)))
        };
        clock.per_second = if clock.has_numbers { UNITS.into_iter().find(fits) } else { Some(1) };
        let wanted = [
            (&options.valid_from, "--valid-from", "valid.parquet", "validate"),
            (&options.test_from, "--test-from", "test.parquet", "test"),
        ];
        for (text, flag, file, purpose) in wanted {
            if let Some(text) = text {
                let from = clock.moment(text, flag)?;
                clock.cutoffs.push(Cutoff { flag, file, purpose, from });
            }
        }
        if !clock.cutoffs.is_sorted_by(|valid, test| valid.from < test.from) {
            return Err(Error::usage(
                "--valid-from must be earlier than --test-from",
                format!("the order is training, validation, test; {}", clock.range),
            ));
        }
        Ok(clock)
    }

    /// Fails if earlier events had another unit, as with seconds and then milliseconds since 1970.
    pub fn check_unit(&self, earlier: &Settings) -> Result<(), Error> {
        if earlier.per_second == self.per_second && earlier.has_digits == self.has_digits {
            return Ok(());
        }
        Err(Error::input(
            format!(
                "--update: the new events count \"{}\" in another unit than the state",
                self.column
            ),
            format!("write their times as the earlier ones were written; {}", self.range),
        ))
    }

    /// The time that `flag` means by `text`.
    fn moment(&self, text: &str, flag: &str) -> Result<i128, Error> {
        let time = match of_date(text) {
            Some(time) => self.per_second.map(|unit| time * i128::from(unit)),
            None if self.has_digits => of_number(text).and_then(of_digits),
            None if self.has_dates => Written::parse(text).and_then(|own| own.among_dates().ok()),
            None => of_number(text),
        };
        time.ok_or_else(|| {
            let help = format!(
                "give a number as the column has them or, if those count from 1970, a time such as \"2024-03-01 12:00\"; {}",
                self.range
            );
            Error::usage(format!("{flag}: {} is not a time of this column", shown(text)), help)
        })
    }

    /// An hour on the scale of [`Clock::times`], if the column's unit is known.
    pub fn hour(&self) -> Option<i128> {
        self.per_second.map(|unit| 3600 * BILLION * i128::from(unit))
    }

    /// What `--recent` means by `text`, on the scale of [`Clock::times`]. `None` is all of the past.
    pub fn window(&self, text: &str) -> Result<Option<i128>, Error> {
        if text == ALL_OF_THE_PAST {
            return Ok(None);
        }
        let of_duration = || {
            let duration = humantime::parse_duration(text).ok()?;
            (duration.as_nanos() as i128).checked_mul(self.per_second?.into())
        };
        let window = match of_number(text) {
            Some(number) => self.has_numbers.then_some(number),
            None => of_duration(),
        };
        if let Some(window) = window.filter(|&window| window > 0) {
            return Ok(Some(window));
        }
        let forms = match self.per_second {
            None => "a number above 0 in the column's own unit",
            Some(_) if self.has_numbers => "a duration such as 28d, a number in the column's unit",
            Some(_) => "a duration such as 28d or 12h",
        };
        Err(Error::usage(
            format!("--recent: {} is not a length of time in this column", shown(text)),
            format!("give {forms}, \"{ALL_OF_THE_PAST}\" or \"none\"; {}", self.range),
        ))
    }

    /// The value of `--recent` if none is given.
    pub fn default_window(&self) -> &'static str {
        if self.per_second.is_some() { "28d" } else { ALL_OF_THE_PAST }
    }

    pub fn times(&self, rows: &RecordBatch) -> Result<Vec<Option<i128>>, Error> {
        self.times_of(&rows[&self.column])
    }

    pub fn times_of(&self, values: &ArrayRef) -> Result<Vec<Option<i128>>, Error> {
        let mut times = self.as_written(values)?;
        self.refuse_other_units(&times)?;
        if self.has_digits {
            for time in times.iter_mut().flatten() {
                *time = of_digits(*time).ok_or_else(|| {
                    let message = format!(
                        "--time: {} in column \"{}\" is not a date",
                        *time / BILLION,
                        self.column
                    );
                    Error::input(message, "the others are dates' digits; mend it, or make it null")
                })?;
            }
        }
        Ok(times)
    }

    /// Seconds among milliseconds would come before all of those, which would then count their future.
    fn refuse_other_units(&self, times: &[Option<i128>]) -> Result<(), Error> {
        let Some(own) = self.per_second.filter(|_| self.has_numbers) else { return Ok(()) };
        let in_unit = |unit: u32, seconds: i128| seconds * BILLION * i128::from(unit);
        let others = UNITS.into_iter().filter(|&unit| unit != own);
        let ranges: Vec<_> = others
            .map(|unit| in_unit(unit, RECENT_SECONDS.start)..in_unit(unit, RECENT_SECONDS.end))
            .collect();
        let is_other = |time: &&i128| ranges.iter().any(|range| range.contains(time));
        let Some(time) = times.iter().flatten().find(is_other) else { return Ok(()) };
        Err(Error::input(
            format!(
                "--time: {} in column \"{}\" is in another unit than the others",
                time / BILLION,
                self.column
            ),
            format!("write all as seconds, or all as milliseconds; {}", self.range),
        ))
    }

    fn not_times(&self, message: String) -> Error {
        Error::input(
            format!("--time: column \"{}\": {message}", self.column),
            "write times as numbers, timestamps or \"2024-03-01 12:00:00\"",
        )
    }

    /// Dates in nanoseconds, and numbers in billionths of their own unit.
    fn as_written(&self, values: &ArrayRef) -> Result<Vec<Option<i128>>, Error> {
        // A float would round them.
        if values.data_type().is_decimal() {
            let decimals = cast(values, &DataType::Decimal128(38, 9))?;
            return Ok(decimals.as_primitive::<Decimal128Type>().iter().collect());
        }
        let written = written_times(values).map_err(|message| self.not_times(message))?;
        let read = |written: Written| {
            if self.has_dates { written.among_dates() } else { Ok(in_billionths(written)) }
        };
        let times = written.into_iter().map(|written| written.map(read).transpose());
        times.collect::<Result<_, _>>().map_err(|message| self.not_times(message))
    }

    /// The file of each part.
    pub fn files(&self) -> impl Iterator<Item = &'static str> {
        ["train.parquet"].into_iter().chain(self.cutoffs.iter().map(|cutoff| cutoff.file))
    }

    /// The part of a row, counted from 0 for training, which also has those with no time.
    pub fn part(&self, time: Option<i128>) -> u8 {
        self.cutoffs.iter().filter(|cutoff| time >= Some(cutoff.from)).count() as u8
    }

    /// `rows` has the size of each part.
    pub fn check_split(&self, rows: &[u64]) -> Result<(), Error> {
        let Some(empty) = rows.iter().position(|&rows| rows == 0) else { return Ok(()) };
        let cutoff = &self.cutoffs[empty.saturating_sub(1)];
        let purpose = if empty == 0 { "train" } else { cutoff.purpose };
        Err(Error::usage(format!("{} leaves no rows to {purpose} on", cutoff.flag), &self.range))
    }
}
