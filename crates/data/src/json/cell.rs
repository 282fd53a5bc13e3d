//! One input's value in one JSON object.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use xdl_spec::limits;

use super::column::{Column, Value, Values};
use crate::requests::Input;
use crate::values::{Form, ValueType};

/// The most ids and numbers in a request or a message.
pub const MOST_VALUES: usize = 1 << 23;

pub struct Cell<'a> {
    pub input: &'a Input,
    /// The row that an error names, if any.
    pub row: Option<usize>,
    pub column: &'a mut Column,
    /// Of the whole request or message, so far.
    pub values: &'a mut usize,
}

/// Says which value an error is about, and what was expected of it.
#[derive(Clone, Copy)]
struct Place<'a>(&'a Input, Option<usize>);

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "input \"{}\"", self.0.name)?;
        self.1.map_or(Ok(()), |row| write!(f, ", row {row}"))
    }
}

impl Place<'_> {
    fn mistyped<E: Error>(self, found: &str) -> E {
        E::custom(format!("{self}: expected {}, found {found}", self.0.kind))
    }
}

impl<'a> Cell<'a> {
    fn place(&self) -> Place<'a> {
        Place(self.input, self.row)
    }

    fn count<E: Error>(&mut self) -> Result<(), E> {
        *self.values += 1;
        if self.column.open_row() > limits::LIST_LENGTH {
            Err(E::custom(format!(
                "{} is longer than the limit of {}",
                self.place(),
                limits::LIST_LENGTH
            )))
        } else if *self.values > MOST_VALUES {
            Err(E::custom(format!("there are more than the limit of {MOST_VALUES} values")))
        } else {
            Ok(())
        }
    }

    fn single<E: Error>(mut self, value: Value) -> Result<(), E> {
        if value != Value::Null {
            let form = self.input.kind.form;
            if form == Form::Map || (form == Form::List && !self.input.takes_any_form) {
                return Err(self.place().mistyped("a single value"));
            }
            self.column.values.list.push(value);
            self.count()?;
        }
        self.column.end_row();
        Ok(())
    }

    fn entry<E: Error>(&mut self, id: Value, weight: Value) -> Result<(), E> {
        self.column.values.list.push(id);
        self.column.weights.get_or_insert_default().list.push(weight);
        self.count()
    }
}

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Cell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to be {}", self.place(), self.input.kind)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.single(Value::Null)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<(), E> {
        self.single(Value::Int(flag.into()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.single(Value::Int(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.single(number.into())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.single(Value::Float(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let value = self.column.values.keep(text.as_bytes());
        self.single(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        let place = self.place();
        match self.input.kind.form {
            Form::Single if !self.input.takes_any_form => return Err(place.mistyped("a list")),
            Form::Map => {
                while let Some((id, weight)) = list.next_element_seed(Pair(place, self.column))? {
                    self.entry(id, weight)?;
                }
            }
            _ => {
                while let Some(value) =
                    list.next_element_seed(Item(place, &mut self.column.values))?
                {
                    self.column.values.list.push(value);
                    self.count()?;
                }
            }
        }
        self.column.is_list = true;
        self.column.end_row();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let place = self.place();
        if self.input.kind.form != Form::Map {
            let value = Item(place, &mut self.column.values).visit_map(map)?;
            return self.single(value);
        }
        while let Some(id) = map.next_key_seed(Item(place, &mut self.column.values))? {
            let weight =
                map.next_value_seed(Item(place, self.column.weights.get_or_insert_default()))?;
            self.entry(id, weight)?;
        }
        self.column.is_list = true;
        self.column.end_row();
        Ok(())
    }
}

/// A value that holds no others.
struct Item<'a>(Place<'a>, &'a mut Values);

impl<'de> DeserializeSeed<'de> for Item<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Item<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to hold numbers or strings", self.0)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Int(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(self.1.keep(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<Value, A::Error> {
        Err(self.0.mistyped("lists within a list, which is past the limit on nesting"))
    }

    /// Bytes that are not text come as `{"b64": "..."}`.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        if self.0.0.kind.value != ValueType::Binary
            || map.next_key::<String>()?.as_deref() != Some("b64")
        {
            return Err(self.0.mistyped("an object"));
        }
        match (BASE64_STANDARD.decode(map.next_value::<String>()?), map.next_key::<IgnoredAny>()?) {
            (Ok(bytes), None) => Ok(self.1.keep(&bytes)),
            _ => Err(self.0.mistyped("an object that is not {\"b64\": BASE64}")),
        }
    }
}

/// A map's entry as `[id, weight]`, which is how pyarrow gives it.
struct Pair<'a>(Place<'a>, &'a mut Column);

impl<'de> DeserializeSeed<'de> for Pair<'_> {
    type Value = (Value, Value);

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Pair<'_> {
    type Value = (Value, Value);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to be {{ID: WEIGHT}}, or a list of [ID, WEIGHT]", self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<Self::Value, A::Error> {
        let id = pair.next_element_seed(Item(self.0, &mut self.1.values))?;
        let weight =
            pair.next_element_seed(Item(self.0, self.1.weights.get_or_insert_default()))?;
        match (id.zip(weight), pair.next_element::<IgnoredAny>()?) {
            (Some(entry), None) => Ok(entry),
            _ => Err(self.0.mistyped("an entry that is not [id, weight]")),
        }
    }
}
