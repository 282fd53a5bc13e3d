//! The JSON predict route: `{"instances": [...], "shared": {...}}` in, `{"predictions": [...]}` out.
//!
//! Values go straight from the parser into their columns, so limits hold as they are read.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use arrow_array::BooleanArray;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use xdl_data::BadRequest;
use xdl_data::json::{Cell, Column, Name, NotStructs, field_of};

use crate::refusal::Refusal;
use crate::signature::{Key, Signature, Table};
use crate::{limits, misspelt};

/// Of the keys that are no input, this many are kept to explain a missing one.
const REMEMBERED_KEYS: usize = 64;

pub(crate) fn decode<'a>(signature: &'a Signature, body: &[u8]) -> Result<Table<'a>, Refusal> {
    let mut rows = Body::new(signature, &[]);
    parse(body, &mut rows)?;
    rows.into_table()
}

pub(crate) fn parse<'de>(
    body: &'de [u8],
    visitor: impl Visitor<'de, Value = ()>,
) -> Result<(), Refusal> {
    let mut parser = serde_json::Deserializer::from_slice(body);
    parser.deserialize_map(visitor).and_then(|()| parser.end()).map_err(not_json)
}

impl<'a> Body<'a> {
    /// The `misplaced` keys belong beside `instances`, so a row may not have them.
    pub fn new(signature: &'a Signature, misplaced: &'a [&'a str]) -> Body<'a> {
        let part = |is_shared| Part {
            is_shared,
            columns: signature.inputs.iter().map(|_| Column::default()).collect(),
            rows: 0,
            gaps: Vec::new(),
            suspects: Vec::new(),
            misspelt: BTreeMap::new(),
        };
        let common = Common { signature, misplaced, values: 0, others: Vec::new(), new_keys: 0 };
        Body { own: part(false), shared: part(true), common }
    }

    pub fn instances(&mut self) -> Instances<'_, 'a> {
        Instances(&mut self.own, &mut self.common)
    }

    /// The instance that has not ended yet.
    pub fn open_row(&mut self) -> Row<'_, 'a> {
        Row(&mut self.own, &mut self.common)
    }

    pub fn shared(&mut self) -> Row<'_, 'a> {
        Row(&mut self.shared, &mut self.common)
    }

    pub fn into_table(self) -> Result<Table<'a>, Refusal> {
        let Body { own, shared, common } = self;
        let signature = common.signature;
        let mut table = Table { rows: own.rows, ..Table::default() };
        let both = own.columns.into_iter().zip(shared.columns);
        for (at, (input, (mut in_rows, in_shared))) in signature.inputs.iter().zip(both).enumerate()
        {
            let missing =
                || BadRequest::missing(&input.name, common.others.iter().map(String::as_str));
            let inner_gaps = own.gaps.get(at).map_or(&[][..], Vec::as_slice);
            let gaps =
                inner_gaps.iter().cloned().chain(std::iter::once(in_rows.ends.len()..own.rows));
            let gap = gaps.clone().find(|rows| !rows.is_empty()).map(|rows| rows.start);
            let (list, column) = match (in_rows.ends.is_empty(), in_shared.ends.is_empty(), gap) {
                (false, false, _) => return Err(BadRequest::twice(&input.name).into()),
                (true, false, _) => (&mut table.shared, in_shared),
                (_, _, Some(row)) if !input.may_be_absent() => {
                    return Err(Refusal::bad(format!("row {row}: {}", missing())));
                }
                _ if let Some((row, key)) = own.misspelt.get(&at) => {
                    return Err(Refusal::bad(format!(
                        "row {row}: {}",
                        misspelt::message(key, &input.name)
                    )));
                }
                (_, _, Some(_)) if let Some((_, key)) = shared.misspelt.get(&at) => {
                    return Err(Refusal::bad(misspelt::message(key, &input.name)));
                }
                (true, true, _) => continue,
                (false, true, _) => {
                    (in_rows.ends.len()..own.rows).for_each(|_| in_rows.end_row());
                    if gap.is_some() && (input.made_by.is_some() || input.is_only_for_joins) {
                        table.gaps.push((input.name.clone(), rows_outside(gaps, own.rows)));
                    }
                    (&mut table.own, in_rows)
                }
            };
            list.push((&input.name, column.into_array(input).map_err(Refusal::bad)?));
        }
        Ok(table)
    }
}

/// For each of so many rows, whether it is in none of the `gaps`.
fn rows_outside(gaps: impl Iterator<Item = Range<usize>>, rows: usize) -> BooleanArray {
    let mut is_outside = vec![true; rows];
    for gap in gaps {
        is_outside[gap].fill(false);
    }
    is_outside.into()
}

pub(crate) fn not_json(error: serde_json::Error) -> Refusal {
    if error.is_data() {
        return Refusal::bad(error);
    }
    let is_bare_word = error.to_string().starts_with("expected value") && error.column() > 1;
    let hint =
        if is_bare_word { "; JSON has no NaN or Infinity, so write null for those" } else { "" };
    Refusal::bad(format!("the body is not JSON: {error}{hint}"))
}

pub(crate) fn put(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain data, written to memory");
}

/// `scores` has each task's for these rows.
pub(crate) fn answer(signature: &Signature, rows: usize, scores: &[&[f32]]) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 + 24 * rows * scores.len());
    out.extend(b"{\"predictions\":[");
    for row in 0..rows {
        for (task, ((name, width), scores)) in signature.outputs.iter().zip(scores).enumerate() {
            let opening = if row > 0 { ",{" } else { "{" };
            out.extend(if task > 0 { "," } else { opening }.bytes());
            put(&mut out, name);
            out.push(b':');
            match &scores[row * width..][..*width] {
                [score] => put(&mut out, score),
                several => put(&mut out, several),
            }
        }
        out.push(b'}');
    }
    out.extend(b"],\"model_version\":");
    put(&mut out, &signature.version);
    out.extend(b"}\n");
    out
}

/// What `GET /v1/models/NAME` says.
pub(crate) fn metadata(signature: &Signature) -> Value {
    let inputs = signature.inputs.iter().map(|input| {
        let optional = input.may_be_left_out();
        let mut described =
            json!({ "name": input.name, "type": input.kind.to_string(), "optional": optional });
        if let Some(entry) = &input.made_by {
            described["from"] = entry.as_str().into();
        }
        described
    });
    let outputs =
        signature.outputs.iter().map(|(name, width)| json!({ "name": name, "width": width }));
    json!({
        "name": signature.name,
        "model_version": signature.version,
        "inputs": inputs.collect::<Vec<_>>(),
        "outputs": outputs.collect::<Vec<_>>(),
    })
}

pub(crate) struct Body<'a> {
    own: Part,
    shared: Part,
    common: Common<'a>,
}

struct Common<'a> {
    signature: &'a Signature,
    misplaced: &'a [&'a str],
    values: usize,
    others: Vec<String>,
    /// How many of the keys that are no input had not been seen before.
    new_keys: usize,
}

/// The instances, or the one object that they share.
struct Part {
    is_shared: bool,
    /// By input.
    columns: Vec<Column>,
    rows: usize,
    /// By input, the runs of rows that lack it although a later one has it.
    gaps: Vec<Vec<Range<usize>>>,
    /// The optional inputs that a key of the open row may have been meant as, each with that key.
    suspects: Vec<(usize, String)>,
    /// By input, the first row that has such a key and lacks the input, and the key.
    misspelt: BTreeMap<usize, (usize, String)>,
}

impl<'de> Visitor<'de> for &mut Body<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object such as {\"instances\": [{...}, {...}]}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut has_instances = false;
        let mut has_shared = false;
        while let Some(Name(key)) = map.next_key()? {
            match &*key {
                "instances" if !std::mem::replace(&mut has_instances, true) => {
                    map.next_value_seed(self.instances())?
                }
                "shared" if !std::mem::replace(&mut has_shared, true) => {
                    map.next_value_seed(self.shared())?
                }
                "instances" | "shared" => {
                    return Err(Error::custom(format!("{key:?} is given twice")));
                }
                _ => {
                    return Err(Error::custom(format!(
                        "the keys are \"instances\" and \"shared\", not {key:?}"
                    )));
                }
            }
        }
        has_instances
            .then_some(())
            .ok_or_else(|| Error::custom("\"instances\" is missing; give a list of objects"))
    }
}

pub(crate) struct Instances<'a, 'b>(&'a mut Part, &'a mut Common<'b>);

impl<'de> DeserializeSeed<'de> for Instances<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Instances<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("\"instances\" to be a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Row(self.0, self.1))?.is_some() {
            // Every row takes room in every column, whether or not it names that input.
            if self.0.rows > limits::ROWS.min(limits::VALUES / self.0.columns.len()) {
                let limit = self.0.rows - 1;
                return Err(Error::custom(format!("more than the limit of {limit} rows")));
            }
        }
        Ok(())
    }
}

pub(crate) struct Row<'a, 'b>(&'a mut Part, &'a mut Common<'b>);

impl Row<'_, '_> {
    fn cell<E: Error>(&mut self, at: usize) -> Result<Cell<'_>, E> {
        let Part { is_shared, columns, rows, gaps, .. } = self.0;
        let (input, inputs) = (&self.1.signature.inputs[at], columns.len());
        let column = &mut columns[at];
        if column.ends.len() > *rows {
            return Err(E::custom(format!(
                "input \"{}\" is given twice in one object",
                input.name
            )));
        } else if column.ends.len() < *rows {
            gaps.resize(inputs, Vec::new());
            gaps[at].push(column.ends.len()..*rows);
            (column.ends.len()..*rows).for_each(|_| column.end_row());
        }
        Ok(Cell { input, row: (!*is_shared).then_some(*rows), column, values: &mut self.1.values })
    }

    /// Notes a key that is no input.
    fn pass_over<E: Error>(&mut self, key: &str) -> Result<(), E> {
        let Common { signature, misplaced, others, new_keys, .. } = self.1;
        if misplaced.contains(&key) {
            return Err(E::custom(format!(
                "{key:?} holds for the whole request; put it beside \"instances\""
            )));
        }
        let meant = signature.misspellings.meant_by(key, new_keys).map_err(E::custom)?;
        for &at in meant.iter().flat_map(|inputs| inputs.iter()) {
            if self.0.suspects.iter().all(|(other, _)| *other != at) {
                self.0.suspects.push((at, key.to_owned()));
            }
        }
        if others.len() < REMEMBERED_KEYS && key.len() <= limits::KEY_BYTES {
            others.push(key.to_owned());
        }
        Ok(())
    }

    /// Notes the fields within a struct, or a list of them, that are no input.
    fn pass_over_fields<E: Error>(&mut self, path: &str, value: &Value) -> Result<(), E> {
        match value {
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.pass_over_fields(path, item))
            }
            Value::Object(fields) => fields.iter().try_for_each(|(field, inner)| {
                let path = format!("{path}.{field}");
                if self.1.signature.key(&path).is_some() || path.len() > limits::KEY_BYTES {
                    return Ok(());
                }
                self.pass_over::<E>(&path)?;
                self.pass_over_fields(&path, inner)
            }),
            _ => Ok(()),
        }
    }

    /// Reads the value of the key `name`.
    pub fn entry<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        map: &mut A,
    ) -> Result<(), A::Error> {
        match self.1.signature.key(name) {
            Some(&Key::Input(at)) => map.next_value_seed(self.cell::<A::Error>(at)?),
            Some(Key::Struct(fields)) => self.unpack(name, fields, map.next_value()?),
            None => {
                map.next_value::<IgnoredAny>()?;
                self.pass_over(name)
            }
        }
    }

    pub fn end(self) {
        let Part { columns, rows, suspects, misspelt, .. } = self.0;
        for (at, key) in suspects.drain(..) {
            if columns[at].ends.len() <= *rows {
                misspelt.entry(at).or_insert((*rows, key));
            }
        }
        *rows += 1;
    }

    /// Gives each of the `fields` its part of a struct, or of each of a list of structs.
    fn unpack<E: Error>(&mut self, name: &str, fields: &[usize], text: &RawValue) -> Result<(), E> {
        if text.get().len() > limits::STRUCT_BYTES {
            let limit = limits::STRUCT_BYTES >> 20;
            return Err(E::custom(format!(
                "\"{name}\" is longer than the limit of {limit} MiB for a struct"
            )));
        }
        let value = serde_json::from_str(text.get())
            .map_err(|error| E::custom(format!("\"{name}\": {error}")))?;
        let mut lacks_a_field = false;
        for &at in fields {
            let path = &self.1.signature.inputs[at].name[name.len() + 1..];
            let mistyped = |NotStructs| {
                E::custom(format!("input \"{name}\": expected objects with the field \"{path}\""))
            };
            if let Some(field) = field_of(&value, path).map_err(mistyped)? {
                self.cell::<E>(at)?.deserialize(field).map_err(E::custom)?;
            } else {
                lacks_a_field = true;
            }
        }
        if lacks_a_field { self.pass_over_fields(name, &value) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Row<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Row<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.is_shared {
            true => f.write_str("\"shared\" to be an object of inputs by name"),
            false => write!(f, "row {} to be an object of inputs by name", self.0.rows),
        }
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.0
            .is_shared
            .then_some(())
            .ok_or_else(|| E::invalid_type(serde::de::Unexpected::Unit, &self))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = map.next_key()? {
            self.entry(&name, &mut map)?;
        }
        self.end();
        Ok(())
    }
}
