//! One input's values as they arrive, made into an Arrow array that means what a file's would.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, Float64Array, Int64Array, ListArray, MapArray, StructArray, UInt64Array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field};
use xdl_data::{Input, ValueType};

/// From here on a 64-bit float rounds neighbouring integers together.
const EXACT_BELOW: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Int(i64),
    /// An integer above the greatest `i64`.
    Big(u64),
    Float(f64),
    /// A range of [`Values::bytes`].
    Bytes(u32, u32),
}

impl From<u64> for Value {
    fn from(number: u64) -> Value {
        i64::try_from(number).map_or(Value::Big(number), Value::Int)
    }
}

#[derive(Default)]
pub(crate) struct Values {
    pub list: Vec<Value>,
    bytes: Vec<u8>,
    /// The type that its floats came in, if that is narrower than 64 bits.
    pub narrow: Option<DataType>,
}

impl Values {
    /// Stores a string, and returns the value that stands for it.
    pub fn keep(&mut self, bytes: &[u8]) -> Value {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        if bytes.is_empty() { Value::Null } else { Value::Bytes(start, self.bytes.len() as u32) }
    }

    fn text(&self, start: u32, end: u32) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }

    /// An array in which each value is the same id or number as it would be in a column of its own.
    fn into_array(mut self, kind: ValueType, is_id: bool) -> Result<ArrayRef, String> {
        if kind == ValueType::Timestamp {
            self.parse_times()?;
        }
        let (mut nulls, mut negative, mut inexact, mut big, mut floats, mut strings) =
            Default::default();
        for value in &self.list {
            match *value {
                Value::Int(n) => {
                    negative |= n < 0;
                    inexact |= n.unsigned_abs() >= EXACT_BELOW;
                }
                Value::Null => nulls = true,
                Value::Big(_) => (big, inexact) = (true, true),
                Value::Float(_) => floats = true,
                Value::Bytes(..) => strings = true,
            }
        }
        let [nulls, negative, inexact, big, floats, strings]: [bool; 6] =
            [nulls, negative, inexact, big, floats, strings];
        let valid = nulls.then(|| self.list.iter().map(|value| *value != Value::Null).collect());
        let bits = self.list.iter().map(|value| match *value {
            Value::Int(n) => n as u64,
            Value::Big(n) => n,
            _ => 0,
        });
        let array: ArrayRef = if strings || (floats && inexact) || (big && negative) {
            self.as_strings(is_id)?
        } else if floats {
            let numbers = self.list.iter().map(|value| match *value {
                Value::Int(n) => n as f64,
                Value::Float(x) => x,
                _ => 0.0,
            });
            Arc::new(Float64Array::new(numbers.collect(), valid))
        } else if big {
            Arc::new(UInt64Array::new(bits.collect(), valid))
        } else {
            Arc::new(Int64Array::new(bits.map(u64::cast_signed).collect(), valid))
        };

        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |array: &dyn Array, to: &DataType| cast_with_options(array, to, &strict);
        match (kind, &self.narrow) {
            (ValueType::Date, _)
                if self
                    .list
                    .iter()
                    .any(|value| !matches!(value, Value::Null | Value::Bytes(..))) =>
            {
                Err("expected a date as \"YYYY-MM-DD\", found a number".into())
            }
            (ValueType::Date, _) => cast(&array, &DataType::Utf8)
                .and_then(|text| cast(&text, &DataType::Date32))
                .map_err(|error| format!("expected a date as \"YYYY-MM-DD\": {error}")),
            _ if *array.data_type() == DataType::Binary => Ok(array),
            (_, Some(narrow)) => cast(&array, narrow).map_err(|error| error.to_string()),
            // Rounded as training's were, so that they fall into the same buckets.
            (ValueType::Float32, None) => {
                cast(&array, &DataType::Float32).map_err(|error| error.to_string())
            }
            _ => Ok(array),
        }
    }

    /// Makes times that are spelt out into seconds since 1970.
    fn parse_times(&mut self) -> Result<(), String> {
        for at in 0..self.list.len() {
            let Value::Bytes(start, end) = self.list[at] else { continue };
            let text = String::from_utf8_lossy(self.text(start, end));
            let nanos = arrow_cast::parse::string_to_timestamp_nanos(&text).map_err(|_| {
                format!("expected seconds since 1970, or a time such as \"2024-05-01T12:00:00Z\", found {text:?}")
            })?;
            self.list[at] = Value::Float(nanos as f64 / 1e9);
        }
        Ok(())
    }

    /// An integer's plain form is that id, and any number's is that number.
    fn as_strings(&self, is_id: bool) -> Result<ArrayRef, String> {
        let mut strings =
            arrow_array::builder::BinaryBuilder::with_capacity(self.list.len(), self.bytes.len());
        for value in &self.list {
            match *value {
                Value::Null => strings.append_null(),
                Value::Bytes(start, end) => strings.append_value(self.text(start, end)),
                Value::Int(n) => strings.append_value(n.to_string()),
                Value::Big(n) => strings.append_value(n.to_string()),
                Value::Float(x) if x.fract() == 0.0 && x.abs() < EXACT_BELOW as f64 => {
                    strings.append_value((x as i64).to_string())
                }
                Value::Float(x) if is_id => {
                    return Err(format!("{x:?} is not an id; write an integer or a string"));
                }
                Value::Float(x) => strings.append_value(format!("{x:e}")),
            }
        }
        Ok(Arc::new(strings.finish()))
    }
}

#[derive(Default)]
pub(crate) struct Column {
    pub values: Values,
    /// A map's, one for each value.
    pub weights: Option<Values>,
    /// Where each row's values end. A null row has none.
    pub ends: Vec<i32>,
    /// Otherwise no row has more than one value.
    pub is_list: bool,
}

impl Column {
    pub fn end_row(&mut self) {
        self.ends.push(self.values.list.len() as i32);
    }

    /// The values that have come since the last row ended.
    pub fn open_row(&self) -> usize {
        self.values.list.len() - self.ends.last().map_or(0, |&end| end as usize)
    }

    pub fn into_array(self, input: &Input) -> Result<ArrayRef, String> {
        let Column { mut values, weights, ends, is_list } = self;
        let offsets = OffsetBuffer::new([0].into_iter().chain(ends).collect());
        if !is_list && values.list.len() != offsets.len() - 1 {
            let value = |row: &[i32]| {
                if row[0] == row[1] { Value::Null } else { values.list[row[0] as usize] }
            };
            values.list = offsets.windows(2).map(value).collect();
        }
        let named = |why: String| format!("input \"{}\": {why}", input.name);
        let values = values.into_array(input.kind.value, input.is_id).map_err(named)?;
        let field = |name, array: &dyn Array, nullable| {
            Arc::new(Field::new(name, array.data_type().clone(), nullable))
        };
        Ok(match weights {
            _ if !is_list => values,
            None => Arc::new(ListArray::new(field("item", &values, true), offsets, values, None)),
            Some(_) if values.null_count() > 0 => {
                return Err(named("a map's id is null or empty".into()));
            }
            Some(weights) => {
                let weights = weights.into_array(ValueType::Float64, false).map_err(named)?;
                let pairs = vec![
                    (field("key", &values, false), values),
                    (field("value", &weights, true), weights),
                ];
                let pairs = StructArray::from(pairs);
                Arc::new(MapArray::new(
                    field("entries", &pairs, false),
                    offsets,
                    pairs,
                    None,
                    false,
                ))
            }
        })
    }
}
