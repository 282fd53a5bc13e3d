//! The time column on one exact scale, and the moments at which the validation and test sets begin.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, TimeUnit};

use super::options::Sequences;
use crate::Error;
use crate::error::shown;
use crate::times::parse_plain_moment;

/// A time is in billionths: of a second since 1970, or of the column's own unit if it holds numbers.
const BILLION: i128 = 1_000_000_000;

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
    per_second: Option<i128>,
    /// The sample's first and last time, for a message.
    range: String,
}

fn of_number(text: &str) -> Option<i128> {
    let whole = text.trim().parse::<i64>().ok().map(|whole| i128::from(whole) * BILLION);
    whole.or_else(|| of_float(text.trim().parse().ok()?))
}

fn of_float(number: f64) -> Option<i128> {
    (number.abs() < 1e25)
        .then(|| number.trunc() as i128 * BILLION + (number.fract() * 1e9).round() as i128)
}

fn of_date(text: &str) -> Option<i128> {
    Some(i128::from(parse_plain_moment(text)?.microseconds) * 1000)
}

impl Clock {
    pub fn new(sample: &RecordBatch, column: String, options: &Sequences) -> Result<Clock, Error> {
        let mut clock =
            Clock { column, cutoffs: Vec::new(), per_second: None, range: String::new() };
        let times = clock.times(sample)?;
        let values = &sample[&clock.column];
        let known = || times.iter().enumerate().filter_map(|(row, time)| Some(((*time)?, row)));
        let Some(((_, first), (latest, last))) = known().min().zip(known().max()) else {
            return Err(Error::input(
                format!("--time: column \"{}\" is empty", clock.column),
                "name the one that orders the events",
            ));
        };
        let [first, last] =
            [first, last].map(|row| array_value_to_string(values, row).unwrap_or_default());
        clock.range = format!("\"{}\" runs from about {first} to {last}", clock.column);
        clock.per_second = match of_number(&last) {
            None => Some(1),
            // Numbers of this size are seconds since 1970, or thousandths of those.
            Some(_) => [1, 1_000, 1_000_000, BILLION]
                .into_iter()
                .find(|unit| (BILLION / 10..10 * BILLION).contains(&(latest / BILLION / unit))),
        };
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

    /// The time that `flag` means by `text`.
    fn moment(&self, text: &str, flag: &str) -> Result<i128, Error> {
        let time = match of_date(text) {
            Some(time) => self.per_second.map(|unit| time * unit),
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
        self.per_second.map(|unit| 3600 * BILLION * unit)
    }

    pub fn times(&self, rows: &RecordBatch) -> Result<Vec<Option<i128>>, Error> {
        let values = &rows[&self.column];
        let ticks = |values: &dyn arrow_array::Array, each: i128| {
            Ok(cast(values, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .iter()
                .map(|ticks| Some(i128::from(ticks?) * each))
                .collect())
        };
        match values.data_type() {
            DataType::Timestamp(unit, _) => ticks(
                values,
                match unit {
                    TimeUnit::Second => BILLION,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1_000,
                    TimeUnit::Nanosecond => 1,
                },
            ),
            DataType::Date32 | DataType::Date64 => {
                ticks(&cast(values, &DataType::Date64)?, 1_000_000)
            }
            kind if kind.is_integer() || kind.is_decimal() => {
                Ok(cast(values, &DataType::Decimal128(38, 9))?
                    .as_primitive::<Decimal128Type>()
                    .iter()
                    .collect())
            }
            kind if kind.is_floating() => Ok(cast(values, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .iter()
                .map(|number| of_float(number?))
                .collect()),
            _ => {
                let read = |text: &str| {
                    of_number(text).or_else(|| of_date(text)).ok_or_else(|| {
                        let message = format!(
                            "--time: {} in column \"{}\" is not a time, or can be read as two",
                            shown(text),
                            self.column
                        );
                        Error::input(
                            message,
                            "write times as numbers, timestamps or \"2024-03-01 12:00:00\"",
                        )
                    })
                };
                let texts = cast(values, &DataType::LargeUtf8)?;
                texts
                    .as_string::<i64>()
                    .iter()
                    .map(|text| text.filter(|text| !text.is_empty()).map(read).transpose())
                    .collect()
            }
        }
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
