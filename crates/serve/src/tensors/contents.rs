//! A tensor's values, in each of the three ways that they travel.

use std::fmt;

use arrow_schema::DataType;
use half::f16;
use serde::de::{DeserializeSeed, Deserializer, Error, SeqAccess, Unexpected, Visitor};
use serde_json::value::RawValue;
use xdl_data::json::{Value, Values};

use crate::limits;
use crate::proto::InferTensorContents;

pub(super) enum Contents<'a> {
    Absent,
    Json(&'a RawValue),
    Raw(&'a [u8]),
    Typed(&'a InferTensorContents),
}

/// The numbers are widths in bytes.
#[derive(Clone, Copy, PartialEq)]
enum Datatype {
    Bool,
    Int(usize),
    Uint(usize),
    Float(usize),
    Bytes,
}

const DATATYPES: [(&str, Datatype); 13] = [
    ("INT64", Datatype::Int(8)),
    ("BYTES", Datatype::Bytes),
    ("FP32", Datatype::Float(4)),
    ("FP64", Datatype::Float(8)),
    ("FP16", Datatype::Float(2)),
    ("INT32", Datatype::Int(4)),
    ("INT16", Datatype::Int(2)),
    ("INT8", Datatype::Int(1)),
    ("UINT64", Datatype::Uint(8)),
    ("UINT32", Datatype::Uint(4)),
    ("UINT16", Datatype::Uint(2)),
    ("UINT8", Datatype::Uint(1)),
    ("BOOL", Datatype::Bool),
];

impl Contents<'_> {
    /// Exactly `count` values of the datatype `name`.
    pub fn read(&self, name: &str, count: usize) -> Result<Values, String> {
        let Some(&(name, datatype)) =
            DATATYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            return Err(format!(
                "the datatypes are {}, not {name:?}",
                DATATYPES.map(|(name, _)| name).join(", ")
            ));
        };
        let mut values = Values::default();
        values.narrow = match datatype {
            Datatype::Float(2) => Some(DataType::Float16),
            Datatype::Float(4) => Some(DataType::Float32),
            _ => None,
        };
        match *self {
            Contents::Absent if count == 0 => {}
            Contents::Absent => return Err("it has no data; shared memory is not supported".into()),
            Contents::Json(text) => {
                let nested = Nested { name, datatype, count, depth: 0, values: &mut values };
                nested.deserialize(text).map_err(|error| format!("{error} of its data"))?;
            }
            Contents::Raw(bytes) => raw(bytes, datatype, count, &mut values)?,
            Contents::Typed(contents) => typed(contents, datatype, &mut values),
        }
        if values.list.len() != count {
            return Err(format!(
                "it has {} values of {name}, and its shape needs {count}",
                values.list.len()
            ));
        }
        Ok(values)
    }
}

fn raw(
    mut bytes: &[u8],
    datatype: Datatype,
    count: usize,
    values: &mut Values,
) -> Result<(), String> {
    let width = match datatype {
        Datatype::Bool => 1,
        Datatype::Int(width) | Datatype::Uint(width) | Datatype::Float(width) => width,
        Datatype::Bytes => {
            while !bytes.is_empty() {
                let element = bytes.split_off(..4).and_then(|length| {
                    bytes.split_off(..u32::from_le_bytes(length.try_into().ok()?) as usize)
                });
                let element = element.filter(|_| values.list.len() < count);
                let value =
                    values.keep(element.ok_or(format!(
                        "its bytes are not {count} strings, each after its length"
                    ))?);
                values.list.push(value);
            }
            return Ok(());
        }
    };
    if bytes.len() != count * width {
        return Err(format!(
            "it has {} bytes, and its shape and datatype need {}",
            bytes.len(),
            count * width
        ));
    }
    let spare = 64 - 8 * width as u32;
    values.list.extend(bytes.chunks_exact(width).map(|element| {
        let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match datatype {
            Datatype::Int(_) => Value::Int((bits << spare) as i64 >> spare),
            Datatype::Float(2) => Value::Float(f16::from_bits(bits as u16).into()),
            Datatype::Float(4) => Value::Float(f32::from_bits(bits as u32).into()),
            Datatype::Float(_) => Value::Float(f64::from_bits(bits)),
            Datatype::Bool => Value::Int((bits != 0).into()),
            _ => bits.into(),
        }
    }));
    Ok(())
}

fn typed(contents: &InferTensorContents, datatype: Datatype, values: &mut Values) {
    fn all<T: Copy>(from: &[T], value: impl Fn(T) -> Value) -> Vec<Value> {
        from.iter().copied().map(value).collect()
    }
    values.list = match datatype {
        Datatype::Bool => all(&contents.bool_contents, |flag| Value::Int(flag.into())),
        Datatype::Int(8) => all(&contents.int64_contents, Value::Int),
        Datatype::Int(_) => all(&contents.int_contents, |n| Value::Int(n.into())),
        Datatype::Uint(8) => all(&contents.uint64_contents, Value::from),
        Datatype::Uint(_) => all(&contents.uint_contents, |n| Value::Int(n.into())),
        Datatype::Float(8) => all(&contents.fp64_contents, Value::Float),
        Datatype::Float(_) => all(&contents.fp32_contents, |x| Value::Float(x.into())),
        Datatype::Bytes => contents.bytes_contents.iter().map(|bytes| values.keep(bytes)).collect(),
    };
}

/// JSON data, flat or nested, whose numbers must fit the datatype.
struct Nested<'a> {
    name: &'static str,
    datatype: Datatype,
    count: usize,
    depth: usize,
    values: &'a mut Values,
}

impl Nested<'_> {
    fn push<E: Error>(self, value: Value) -> Result<(), E> {
        if self.values.list.len() == self.count {
            return Err(E::custom(format!(
                "it has more than the {} values of its shape,",
                self.count
            )));
        }
        self.values.list.push(value);
        Ok(())
    }

    fn integer<E: Error>(self, number: i128, value: Value, found: Unexpected) -> Result<(), E> {
        let fits = match self.datatype {
            Datatype::Bool => (0..=1).contains(&number),
            Datatype::Int(width) => (-1 << (8 * width - 1)..1 << (8 * width - 1)).contains(&number),
            Datatype::Uint(width) => (0..1 << (8 * width)).contains(&number),
            Datatype::Float(_) => return self.push(Value::Float(number as f64)),
            Datatype::Bytes => false,
        };
        if fits { self.push(value) } else { Err(E::invalid_value(found, &self)) }
    }
}

impl<'de> DeserializeSeed<'de> for Nested<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Nested<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.push(Value::Null)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<(), E> {
        match self.datatype {
            Datatype::Bool => self.push(Value::Int(flag.into())),
            _ => Err(E::invalid_type(Unexpected::Bool(flag), &self)),
        }
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.integer(number.into(), Value::Int(number), Unexpected::Signed(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.integer(number.into(), number.into(), Unexpected::Unsigned(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        match self.datatype {
            Datatype::Float(_) => self.push(Value::Float(number)),
            _ => Err(E::invalid_type(Unexpected::Float(number), &self)),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if self.datatype != Datatype::Bytes {
            return Err(E::invalid_type(Unexpected::Other("a string"), &self));
        }
        let value = self.values.keep(text.as_bytes());
        self.push(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Nested { name, datatype, count, depth, values } = self;
        if depth == limits::RANK {
            return Err(Error::custom(format!("its lists pass the limit of {depth} on nesting")));
        }
        while list
            .next_element_seed(Nested { name, datatype, count, depth: depth + 1, values })?
            .is_some()
        {}
        Ok(())
    }
}
