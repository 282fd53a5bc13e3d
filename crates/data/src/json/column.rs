//! One input's values as they arrive, made into an Arrow array that means what a file's would.

use std::sync::Arc;

use arrow_array::types::Date32Type;
use arrow_array::{
    Array, ArrayRef, Date32Array, Float64Array, Int64Array, ListArray, MapArray, StringArray,
    StructArray, UInt64Array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::parse::{Parser, string_to_timestamp_nanos};
use arrow_schema::{DataType, Field};

use crate::requests::Input;
use crate::values::ValueType;

/// From here on a 64-bit float rounds neighbouring integers together.
const EXACT_BELOW: u64 = 1 << 53;

/// A value's place in its column, and what is wrong with it.
type Wrong = (usize, String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    /// An integer above the greatest `i64`.
    Big(u64),
    Float(f64),
    /// A range of [`Values::bytes`].
    Bytes(u32, u32),
}

impl From<u64> for Value {
    #[inline]
    fn from(number: u64) -> Value {
        i64::try_from(number).map_or(Value::Big(number), Value::Int)
    }
}

#[derive(Default)]
pub struct Values {
    pub list: Vec<Value>,
    bytes: Vec<u8>,
    /// The type that its floats came in, if that is narrower than 64 bits.
    pub narrow: Option<DataType>,
}

impl Values {
    /// Stores a string, and returns the value that stands for it.
    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Value {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        if bytes.is_empty() { Value::Null } else { Value::Bytes(start, self.bytes.len() as u32) }
    }

    fn text(&self, start: u32, end: u32) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }

    /// An array in which each value means what it would alone. An error comes with the value's place.
    fn into_array(self, input: &Input) -> Result<ArrayRef, Wrong> {
        let array = match input.kind.value {
            _ if input.is_time => return self.ids(false),
            ValueType::Date => return self.dates(),
            kind if !input.is_id && !input.takes_any_form => self.numbers(kind)?,
            ValueType::Bool
                if let Some(at) =
                    self.list.iter().position(|value| matches!(value, Value::Bytes(..))) =>
            {
                return Err((at, "expected true or false, found a string".into()));
            }
            _ => self.ids(input.is_id)?,
        };
        // Rounded as training's were, so that they fall into the same buckets.
        let narrow =
            self.narrow.or((input.kind.value == ValueType::Float32).then_some(DataType::Float32));
        Ok(match narrow.filter(|_| array.data_type().is_numeric()) {
            Some(narrow) => {
                arrow_cast::cast(&array, &narrow).expect("any number has a nearest float")
            }
            None => array,
        })
    }

    fn numbers(&self, kind: ValueType) -> Result<ArrayRef, Wrong> {
        let number = |(at, value): (usize, &Value)| match *value {
            Value::Null => Ok(None),
            Value::Int(n) => Ok(Some(n as f64)),
            Value::Big(n) => Ok(Some(n as f64)),
            Value::Float(x) => Ok(Some(x)),
            Value::Bytes(start, end) => {
                let text = String::from_utf8_lossy(self.text(start, end));
                let (number, wanted) = match kind {
                    ValueType::Timestamp => (
                        text.parse()
                            .or_else(|_| {
                                string_to_timestamp_nanos(&text).map(|nanos| nanos as f64 / 1e9)
                            })
                            .ok(),
                        "seconds since 1970, or a time such as \"2024-05-01T12:00:00Z\"",
                    ),
                    _ => (text.trim().parse().ok(), "a number"),
                };
                number.map(Some).ok_or_else(|| (at, format!("expected {wanted}, found {text:?}")))
            }
        };
        Ok(Arc::new(self.list.iter().enumerate().map(number).collect::<Result<Float64Array, _>>()?))
    }

    fn dates(&self) -> Result<ArrayRef, Wrong> {
        let day = |(at, value): (usize, &Value)| {
            let day = match *value {
                Value::Null => return Ok(None),
                Value::Bytes(start, end) => {
                    str::from_utf8(self.text(start, end)).ok().and_then(Date32Type::parse)
                }
                _ => None,
            };
            day.map(Some).ok_or_else(|| (at, "expected a date as \"YYYY-MM-DD\"".to_owned()))
        };
        Ok(Arc::new(self.list.iter().enumerate().map(day).collect::<Result<Date32Array, _>>()?))
    }

    /// In the plainest type that keeps each value's every bit.
    fn ids(&self, is_id: bool) -> Result<ArrayRef, Wrong> {
        let [mut nulls, mut negative, mut inexact, mut big, mut floats, mut strings] = [false; 6];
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
        if strings || (floats && inexact) || (big && negative) {
            return self.strings(is_id);
        } else if floats {
            return self.numbers(ValueType::Float64);
        }
        let valid = nulls.then(|| self.list.iter().map(|value| *value != Value::Null).collect());
        let bits = self.list.iter().map(|value| match *value {
            Value::Int(n) => n as u64,
            Value::Big(n) => n,
            _ => 0,
        });
        Ok(match big {
            true => Arc::new(UInt64Array::new(bits.collect(), valid)),
            false => Arc::new(Int64Array::new(bits.map(u64::cast_signed).collect(), valid)),
        })
    }

    /// An integer's plain form is that id, and any number's is that number.
    fn strings(&self, is_id: bool) -> Result<ArrayRef, Wrong> {
        let mut strings =
            arrow_array::builder::BinaryBuilder::with_capacity(self.list.len(), self.bytes.len());
        for (at, value) in self.list.iter().enumerate() {
            match *value {
                Value::Null => strings.append_null(),
                Value::Bytes(start, end) => strings.append_value(self.text(start, end)),
                Value::Int(n) => strings.append_value(n.to_string()),
                Value::Big(n) => strings.append_value(n.to_string()),
                Value::Float(x) if x.fract() == 0.0 && x.abs() < EXACT_BELOW as f64 => {
                    strings.append_value((x as i64).to_string())
                }
                Value::Float(x) if is_id => {
                    return Err((at, format!("{x:?} is not an id; write an integer or a string")));
                }
                Value::Float(x) => strings.append_value(format!("{x:e}")),
            }
        }
        let bytes = strings.finish();
        Ok(match StringArray::try_from_binary(bytes.clone()) {
            Ok(text) => Arc::new(text),
            Err(_) => Arc::new(bytes),
        })
    }
}

#[derive(Default)]
pub struct Column {
    pub values: Values,
    /// A map's, one for each value.
    pub weights: Option<Values>,
    /// Where each row's values end. A null row has none.
    pub ends: Vec<i32>,
    /// Otherwise no row has more than one value.
    pub is_list: bool,
}

impl Column {
    pub fn with_capacity(rows: usize) -> Column {
        let values = Values { list: Vec::with_capacity(rows), ..Values::default() };
        Column { values, ends: Vec::with_capacity(rows), ..Column::default() }
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.ends.push(self.values.list.len() as i32);
    }

    /// The values that have come since the last row ended.
    #[inline]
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
        let named = |(at, why): Wrong| {
            let row = if is_list {
                offsets.partition_point(|&start| start as usize <= at) - 1
            } else {
                at
            };
            let row = (offsets.len() > 2).then(|| format!(", row {row}"));
            format!("input \"{}\"{}: {why}", input.name, row.unwrap_or_default())
        };
        // Arrow allows a map no null key, and an empty string means the same.
        let absent = values.list.iter_mut().filter(|key| weights.is_some() && **key == Value::Null);
        absent.for_each(|key| *key = Value::Bytes(0, 0));
        let values = values.into_array(input).map_err(named)?;
        let field = |name, array: &dyn Array, nullable| {
            Arc::new(Field::new(name, array.data_type().clone(), nullable))
        };
        Ok(match weights {
            _ if !is_list => values,
            None => Arc::new(ListArray::new(field("item", &values, true), offsets, values, None)),
            Some(weights) => {
                let weights = weights.numbers(ValueType::Float64).map_err(named)?;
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
