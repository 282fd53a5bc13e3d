//! Converts the values of an Arrow array to ids or to numbers.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ScalarBuffer;
use arrow_cast::CastOptions;
use arrow_schema::{DataType, TimeUnit};
use xdl_batch::id;

use super::amounts::Amount;
use crate::error::Fault;

pub(crate) fn cast(values: &dyn Array, kind: &DataType) -> Result<ArrayRef, Fault> {
    if kind.is_string()
        && let Some(in_utc) = without_named_zone(values)
    {
        return cast(&in_utc, kind);
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    arrow_cast::cast_with_options(values, kind, &strict).map_err(|error| {
        Fault::new(error.to_string(), "mend the value, or write the column in a plainer type")
    })
}

/// The same instants in UTC, if they are in a zone such as "Europe/Paris", which Arrow cannot spell here.
pub fn without_named_zone(values: &dyn Array) -> Option<ArrayRef> {
    let DataType::Timestamp(unit, Some(zone)) = values.data_type() else { return None };
    if zone.starts_with(['+', '-']) {
        return None;
    }
    arrow_cast::cast(values, &DataType::Timestamp(*unit, Some("+00:00".into()))).ok()
}

/// One value as a message shows it.
pub fn value_text(values: &dyn Array, at: usize) -> String {
    let in_utc = without_named_zone(values);
    arrow_cast::display::array_value_to_string(in_utc.as_deref().unwrap_or(values), at)
        .unwrap_or_default()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Present,
    Absent,
    /// An error if a row uses it. A dictionary may hold values that none does.
    Invalid,
}

/// Each value as an id or as a number.
pub(crate) struct Converted<T: arrow_buffer::ArrowNativeType> {
    pub values: ScalarBuffer<T>,
    /// It is empty when all values are present.
    states: Vec<State>,
}

impl<T: arrow_buffer::ArrowNativeType> Converted<T> {
    pub fn all_present(&self) -> bool {
        self.states.is_empty()
    }

    #[inline]
    pub fn state(&self, at: usize) -> State {
        self.states.get(at).copied().unwrap_or(State::Present)
    }

    #[inline]
    fn get(&self, at: usize) -> Result<T, State> {
        if self.state(at) == State::Present { Ok(self.values[at]) } else { Err(self.state(at)) }
    }

    fn collect(results: impl ExactSizeIterator<Item = Result<T, State>>) -> Self {
        let len = results.len();
        let mut states = Vec::new();
        let values = results.enumerate().map(|(at, result)| {
            result.unwrap_or_else(|state| {
                states.resize(len, State::Present);
                states[at] = state;
                T::default()
            })
        });
        Converted { values: values.collect::<Vec<_>>().into(), states }
    }

    /// Takes the values as they lie, unless some are null.
    fn of_valid(values: ScalarBuffer<T>, array: &dyn Array) -> Self {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let states = nulls
            .into_iter()
            .flatten()
            .map(|valid| if valid { State::Present } else { State::Absent });
        Converted { values, states: states.collect() }
    }

    /// Works each distinct value of a dictionary out once.
    fn through_dictionary(
        array: &dyn Array,
        read: impl Fn(&dyn Array) -> Result<Self, Fault>,
    ) -> Result<Self, Fault> {
        let dictionary = array.as_any_dictionary();
        let distinct = read(dictionary.values())?;
        if distinct.values.is_empty() {
            return Ok(Self::absent(array.len()));
        }
        let keys = dictionary.normalized_keys().into_iter().enumerate();
        Ok(Self::collect(keys.map(|(at, key)| {
            if array.is_null(at) { Err(State::Absent) } else { distinct.get(key) }
        })))
    }

    fn absent(len: usize) -> Self {
        Self::collect((0..len).map(|_| Err(State::Absent)))
    }

    fn of_strings(
        array: &dyn Array,
        read: impl Fn(&[u8]) -> Result<T, State>,
    ) -> Result<Self, Fault> {
        let read = |bytes: Option<&[u8]>| {
            bytes.filter(|bytes| !bytes.is_empty()).ok_or(State::Absent).and_then(&read)
        };
        Ok(match array.as_string_opt::<i32>() {
            Some(strings) => {
                Self::collect(strings.iter().map(|text| read(text.map(str::as_bytes))))
            }
            None => Self::collect(
                cast(array, &DataType::LargeBinary)?.as_binary::<i64>().iter().map(read),
            ),
        })
    }
}

/// Some writers do not mark their strings as such.
pub(super) fn may_be_text(kind: &DataType) -> bool {
    kind.is_string()
        || matches!(kind, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

pub(crate) fn is_bytes(kind: &DataType) -> bool {
    may_be_text(kind) || matches!(kind, DataType::FixedSizeBinary(_))
}

const USE_BOUNDARIES: &str = "bucket it with `boundaries = [...]`, or make it a `[dense]` feature";

pub(crate) fn ids(array: &dyn Array) -> Result<Converted<u64>, Fault> {
    match array.data_type() {
        DataType::Null => Ok(Converted::absent(array.len())),
        DataType::Dictionary(..) => Converted::through_dictionary(array, ids),
        DataType::UInt64 => {
            Ok(Converted::of_valid(array.as_primitive::<UInt64Type>().values().clone(), array))
        }
        kind if kind.is_integer() || *kind == DataType::Boolean => {
            let wide = cast(array, &DataType::Int64)?;
            Ok(Converted::of_valid(
                wide.as_primitive::<Int64Type>().values().inner().clone().into(),
                array,
            ))
        }
        kind if is_bytes(kind) => Converted::of_strings(array, |bytes| Ok(id::of_bytes(bytes))),
        DataType::Date32 | DataType::Date64 => {
            ids(&cast(&cast(array, &DataType::Date32)?, &DataType::Utf8)?)
        }
        kind if kind.is_decimal() => {
            Converted::of_strings(&cast(array, &DataType::Utf8)?, |digits| {
                let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
                let (whole, fraction) = digits.split_at(point);
                if fraction.iter().skip(1).all(|&digit| digit == b'0') {
                    Ok(id::of_bytes(whole))
                } else {
                    Err(State::Invalid)
                }
            })
        }
        kind if kind.is_floating() => {
            // From here on the type rounds neighbouring integers together.
            let exact_below = match kind {
                DataType::Float16 => 1u64 << 11,
                DataType::Float32 => 1 << 24,
                _ => 1 << 53,
            };
            let wide = cast(array, &DataType::Float64)?;
            Ok(Converted::collect(wide.as_primitive::<Float64Type>().iter().map(|number| {
                match number {
                    Some(x) if x.abs() < exact_below as f64 && x as i64 as f64 == x => {
                        Ok(x as i64 as u64)
                    }
                    Some(x) if !x.is_nan() => Err(State::Invalid),
                    _ => Err(State::Absent),
                }
            })))
        }
        kind if kind.is_temporal() => {
            Err(Fault::new(format!("holds {kind}, which is not an id"), USE_BOUNDARIES))
        }
        kind => Err(Fault::new(
            format!("holds {kind}, which has no meaning here"),
            "write it as integers or strings",
        )),
    }
}

pub(crate) fn not_an_id(array: &dyn Array, at: usize) -> Fault {
    let shown = show(array, at);
    if shown.parse::<f64>().is_ok_and(|number| number.fract() == 0.0) {
        let help = format!(
            "write ids as integers (pandas: `astype(\"Int64\")`); if it is a quantity, {USE_BOUNDARIES}"
        );
        return Fault::new(
            format!(
                "{shown} is too large for {} to have kept its digits, so it is not an id",
                array.data_type()
            ),
            help,
        );
    }
    Fault::new(format!("{shown} is not a whole number, so it is not an id"), USE_BOUNDARIES)
}

/// NaN is absent. Times are in seconds, since 1970 where they are dates.
pub(crate) fn numbers(array: &dyn Array) -> Result<Converted<f64>, Fault> {
    let scaled = |array: &dyn Array, per_unit: f64| {
        let wide = cast(array, &DataType::Float64)?;
        let wide = wide.as_primitive::<Float64Type>();
        if per_unit == 1.0 && !wide.values().iter().fold(false, |nan, x| nan | x.is_nan()) {
            return Ok(Converted::of_valid(wide.values().clone(), wide));
        }
        Ok(Converted::collect(
            wide.iter()
                .map(|x| x.filter(|x| !x.is_nan()).map(|x| x / per_unit).ok_or(State::Absent)),
        ))
    };
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e3,
        TimeUnit::Microsecond => 1e6,
        TimeUnit::Nanosecond => 1e9,
    };
    match array.data_type() {
        DataType::Null => Ok(Converted::absent(array.len())),
        DataType::Dictionary(..) => Converted::through_dictionary(array, numbers),
        kind if kind.is_numeric() || *kind == DataType::Boolean => scaled(array, 1.0),
        DataType::Date32 | DataType::Date64 => {
            scaled(&cast(&cast(array, &DataType::Date64)?, &DataType::Int64)?, 1e3)
        }
        DataType::Timestamp(unit, _)
        | DataType::Duration(unit)
        | DataType::Time32(unit)
        | DataType::Time64(unit) => scaled(&cast(array, &DataType::Int64)?, per_second(unit)),
        kind if is_bytes(kind) => Converted::of_strings(array, |bytes| {
            match str::from_utf8(bytes).map_or(Amount::Invalid, Amount::parse) {
                Amount::Number(number) => Ok(number),
                Amount::Absent => Err(State::Absent),
                Amount::Invalid => Err(State::Invalid),
            }
        }),
        kind => Err(Fault::new(
            format!("holds {kind}, which has no meaning as a number"),
            "write it as numbers",
        )),
    }
}

/// The number at `at`, if there is one. `array` is what `numbers` was made from.
#[inline]
pub(crate) fn number(
    numbers: &Converted<f64>,
    array: &dyn Array,
    at: usize,
) -> Result<Option<f64>, Fault> {
    match numbers.get(at) {
        Ok(number) => Ok(Some(number)),
        Err(State::Invalid) => Err(not_a_number(array, at)),
        Err(_) => Ok(None),
    }
}

#[cold]
fn not_a_number(array: &dyn Array, at: usize) -> Fault {
    let help =
        "write the column as numbers; a feature that holds categories belongs under `[sparse]`";
    Fault::new(format!("the string {:?} is not a number", show(array, at)), help)
}

fn show(array: &dyn Array, at: usize) -> String {
    value_text(array, at).chars().take(60).collect()
}
