//! JSON messages as Arrow rows. Each value goes into its column as a request's does.

use std::collections::BTreeMap;
use std::fmt;

use ahash::AHashMap;
use arrow_array::RecordBatch;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use xdl_spec::Model;

use super::message::Row;
use crate::error::Fault;
use crate::json::{Cell, Column, Name, NotStructs, field_of};
use crate::requests::Input;
use crate::values::{ColumnType, Form, ValueType};

/// A column's offsets have 32 bits.
const MOST_BYTES: usize = 1 << 30;
const ONE_OBJECT: &str = "send one JSON object in each message, with values as in a request";

/// How a message gives each of these columns. `types` are those of [`crate::Plan::columns`].
pub(super) fn inputs_for<'a>(
    model: &Model,
    types: &BTreeMap<String, String>,
    columns: impl IntoIterator<Item = &'a str>,
) -> Vec<Input> {
    let of_requests = Input::of(model, types).into_iter();
    let mut of_requests: AHashMap<_, _> = of_requests.map(|own| (own.name.clone(), own)).collect();
    // No request has a label, for example. The encoder says what such values mean.
    let of_any_kind = |name: &str| Input {
        name: name.to_owned(),
        kind: ColumnType { value: ValueType::String, form: Form::Single },
        optional: false,
        is_id: false,
        takes_any_form: true,
        width: None,
        made_by: None,
        is_only_for_joins: false,
        is_time: false,
    };
    let input = |name| of_requests.remove(name).unwrap_or_else(|| of_any_kind(name));
    columns.into_iter().map(input).collect()
}

pub(super) struct JsonRows {
    inputs: Vec<Input>,
    keys: AHashMap<String, Key>,
}

/// What a key of a message stands for.
enum Key {
    Input(usize),
    /// An object, with the inputs that are its fields.
    Struct(Vec<usize>),
}

impl JsonRows {
    pub fn new(inputs: Vec<Input>) -> JsonRows {
        let named = inputs.iter().enumerate();
        let mut keys: AHashMap<_, _> =
            named.map(|(at, input)| (input.name.clone(), Key::Input(at))).collect();
        for (at, input) in inputs.iter().enumerate() {
            let Some((parent, _)) = input.name.split_once('.') else { continue };
            if let Key::Struct(fields) = keys.entry(parent.into()).or_insert(Key::Struct(vec![])) {
                fields.push(at);
            }
        }
        JsonRows { inputs, keys }
    }

    pub fn decode(&self, rows: &[Row]) -> Result<RecordBatch, Fault> {
        if rows.iter().map(|row| row.message.value.len()).sum::<usize>() > MOST_BYTES {
            return Err(Fault::new("it is longer than the limit of 1 GiB", ONE_OBJECT));
        }
        let mut table = Table {
            json: self,
            columns: self.inputs.iter().map(|_| Column::with_capacity(rows.len())).collect(),
            rows: 0,
            values: 0,
            usual_order: Vec::new(),
        };
        for row in rows {
            table.add(&row.message.value)?;
        }
        let mut columns = Vec::with_capacity(self.inputs.len());
        for (input, column) in self.inputs.iter().zip(table.columns) {
            let array = column.into_array(input).map_err(|why| Fault::new(why, ONE_OBJECT))?;
            columns.push((&input.name, array, true));
        }
        RecordBatch::try_from_iter_with_nullable(columns)
            .map_err(|_| Fault::new("it has none of the model's columns", ONE_OBJECT))
    }
}

/// The columns of the messages so far.
struct Table<'a> {
    json: &'a JsonRows,
    columns: Vec<Column>,
    rows: usize,
    /// The values of the open message.
    values: usize,
    /// The input that each of a message's keys has last been. A producer keeps its order, as a rule.
    usual_order: Vec<Option<usize>>,
}

impl Table<'_> {
    fn add(&mut self, message: &[u8]) -> Result<(), Fault> {
        self.values = 0;
        // Checking all of it at once is quicker than each of its strings.
        let text = str::from_utf8(message).map_err(|_| not_json(message, "it is not UTF-8"))?;
        let mut parser = serde_json::Deserializer::from_str(text);
        if let Err(error) = parser.deserialize_map(&mut *self).and_then(|()| parser.end()) {
            let is_json = error.is_data();
            return Err(if is_json {
                Fault::new(error.to_string(), ONE_OBJECT)
            } else {
                not_json(message, error)
            });
        }
        self.rows += 1;
        for (input, column) in self.json.inputs.iter().zip(&mut self.columns) {
            if column.ends.len() == self.rows {
                continue;
            } else if !input.optional {
                let help =
                    "write null where there is no value, or give the feature `optional = true`";
                return Err(Fault::new(format!("it has no key \"{}\"", input.name), help));
            }
            column.end_row();
        }
        Ok(())
    }

    fn cell<E: Error>(&mut self, at: usize) -> Result<Cell<'_>, E> {
        let input = &self.json.inputs[at];
        let column = &mut self.columns[at];
        if column.ends.len() > self.rows {
            return Err(E::custom(format!("the key \"{}\" is given twice", input.name)));
        }
        Ok(Cell { input, row: None, column, values: &mut self.values })
    }

    /// Gives each of the `fields` its part of the object under the key `name`.
    fn unpack<E: Error>(&mut self, name: &str, fields: &[usize], value: &Value) -> Result<(), E> {
        for &at in fields {
            let path = &self.json.inputs[at].name[name.len() + 1..];
            let mistyped =
                |NotStructs| E::custom(format!("\"{name}\" should have the field \"{path}\""));
            if let Some(field) = field_of(value, path).map_err(mistyped)? {
                self.cell::<E>(at)?.deserialize(field).map_err(E::custom)?;
            }
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Table<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let json = self.json;
        for place in 0.. {
            let Some(Name(name)) = map.next_key()? else { break };
            if self.usual_order.len() <= place {
                self.usual_order.push(None);
            }
            let usual = self.usual_order[place].filter(|&at| json.inputs[at].name == name);
            match usual.map(Key::Input).as_ref().or_else(|| json.keys.get(&*name)) {
                Some(&Key::Input(at)) => {
                    self.usual_order[place] = Some(at);
                    map.next_value_seed(self.cell::<A::Error>(at)?)?;
                }
                Some(Key::Struct(fields)) => {
                    self.unpack::<A::Error>(&name, fields, &map.next_value()?)?;
                }
                None => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}

#[cold]
fn not_json(message: &[u8], why: impl fmt::Display) -> Fault {
    let help = match message {
        [0xff, 0xff, 0xff, 0xff, ..] => "for Arrow IPC, set `data.train.format = \"arrow\"`",
        [0, ..] => "a schema registry's framing is not read; send plain JSON",
        _ => "send one JSON object in each message, with null for NaN",
    };
    Fault::new(format!("it is not JSON: {why}"), help)
}
