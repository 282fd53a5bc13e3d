//! A request's JSON. Its rows are read as those of `:predict` are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use arrow_array::ArrayRef;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;
use serde_json::value::RawValue;
use xdl_data::RequestRows;
use xdl_data::json::{Cell, Column};
use xdl_inference::{Filter, MOST_ITEMS, Wishes};
use xdl_spec::nearest;

use super::version::EXCLUDE;
use crate::instances::{self, Body, not_json};
use crate::limits;
use crate::refusal::Refusal;
use crate::signature::Signature;

/// The keys that hold for the whole request, and that no row may have.
const WISHES: [&str; 3] = ["top", "filter", "keep_seen"];
const OTHER_KEYS: [&str; 3] = ["instances", "shared", EXCLUDE];

/// The body while it is being parsed.
struct Asking<'a, 'de> {
    signature: &'a Signature,
    rows: Body<'a>,
    /// The unparsed values of `WISHES` and `exclude`. A null is as good as none.
    wishes: BTreeMap<String, &'de RawValue>,
}

impl Asking<'_, '_> {
    fn unknown(&self, key: &str) -> String {
        if key.len() > limits::KEY_BYTES {
            return "the body has too long a key".into();
        }
        let inputs = || self.signature.inputs.iter().map(|input| input.name.as_str());
        let known = WISHES.into_iter().chain(OTHER_KEYS).chain(inputs());
        let near = nearest(key, known).map(|near| format!("did you mean \"{near}\"? "));
        let inputs: Vec<_> = inputs().filter(|name| *name != EXCLUDE).take(20).collect();
        format!(
            "the key {key:?} is unknown; {}The keys are {:?} and, for a single query, {inputs:?}",
            near.unwrap_or_default(),
            [OTHER_KEYS, WISHES].concat()
        )
    }
}

impl<'de> Visitor<'de> for &mut Asking<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object such as {\"instances\": [{...}], \"top\": 10}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut keys = BTreeSet::new();
        let mut has_instances = false;
        // An input that stands by itself is one of a single query.
        let mut loose_input = None;
        while let Some(key) = map.next_key::<String>()? {
            if !keys.insert(key.clone()) {
                return Err(Error::custom(format!("{key:?} is given twice")));
            }
            if key == "instances" {
                let instances =
                    OneOrMore { rows: &mut self.rows, is_allowed: loose_input.is_none() };
                has_instances = map.next_value_seed(instances)?;
            } else if key == "shared" {
                map.next_value_seed(self.rows.shared())?;
            } else if key == EXCLUDE || WISHES.contains(&key.as_str()) {
                let value: Option<&RawValue> = map.next_value()?;
                self.wishes.extend(value.map(|value| (key, value)));
            } else if self.signature.key(&key).is_some() {
                self.rows.open_row().entry(&key, &mut map)?;
                loose_input.get_or_insert(key);
            } else {
                return Err(Error::custom(self.unknown(&key)));
            }
            if let Some(key) = loose_input.as_ref().filter(|_| has_instances) {
                return Err(Error::custom(format!(
                    "{key:?} stands beside \"instances\"; put it in each instance, or in \"shared\""
                )));
            }
        }
        if !has_instances {
            self.rows.open_row().end();
        }
        Ok(())
    }
}

/// The value of `instances`: a list, one object or null. It gives whether there was any.
struct OneOrMore<'a, 'b> {
    rows: &'a mut Body<'b>,
    /// If not, the value is passed over.
    is_allowed: bool,
}

impl<'de> DeserializeSeed<'de> for OneOrMore<'_, '_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<bool, D::Error> {
        if self.is_allowed {
            return parser.deserialize_any(self);
        }
        Ok(Option::<IgnoredAny>::deserialize(parser)?.is_some())
    }
}

impl<'de> Visitor<'de> for OneOrMore<'_, '_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("\"instances\" to be a list of objects")
    }

    fn visit_unit<E: Error>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<bool, A::Error> {
        self.rows.instances().visit_seq(list).map(|()| true)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<bool, A::Error> {
        self.rows.open_row().visit_map(map).map(|()| true)
    }
}

pub(super) fn decode(signature: &Signature, body: &[u8]) -> Result<(RequestRows, Wishes), Refusal> {
    let rows = Body::new(signature, &WISHES);
    let mut asking = Asking { signature, rows, wishes: BTreeMap::new() };
    instances::parse(body, &mut asking)?;
    let given = |key: &str| asking.wishes.get(key).copied();
    let mut wishes = Wishes::default();
    if let Some(value) = given("top") {
        wishes.top = top(value.get())?;
    }
    if let Some(value) = given("keep_seen") {
        let wrong = |_| Refusal::bad("\"keep_seen\" must be true or false");
        wishes.keep_seen = Some(value.get().parse().map_err(wrong)?);
    }
    if let Some(value) = given("filter") {
        wishes.filters = filters(value.get())?;
    }
    if let Some(value) = given(EXCLUDE) {
        wishes.exclude = Some(excluded(signature, value)?);
    }
    Ok((asking.rows.into_table()?.into_arrow(), wishes))
}

fn top(text: &str) -> Result<usize, Refusal> {
    let number = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
    let top = number.filter(|number| (1.0..=MOST_ITEMS as f64).contains(number));
    let wrong = || Refusal::bad(format!("\"top\" must be a whole number from 1 to {MOST_ITEMS}"));
    top.map(|top| top as usize).ok_or_else(wrong)
}

fn filters(text: &str) -> Result<Vec<Filter>, Refusal> {
    let wrong = || {
        Refusal::bad(
            "\"filter\" must give each column a value or a list of values, as in {\"category\": [\"a\", \"b\"]}",
        )
    };
    if text.len() > limits::STRUCT_BYTES {
        let limit = limits::STRUCT_BYTES >> 20;
        return Err(Refusal::bad(format!("\"filter\" is longer than the limit of {limit} MiB")));
    }
    let as_text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(wrong()),
    };
    let Ok(Value::Object(columns)) = serde_json::from_str(text) else { return Err(wrong()) };
    let mut filters = Vec::new();
    for (column, values) in columns {
        let values = if let Value::Array(values) = values { values } else { vec![values] };
        let values = values.into_iter().map(as_text).collect::<Result<_, _>>()?;
        filters.push(Filter { column, values });
    }
    Ok(filters)
}

fn excluded(signature: &Signature, value: &RawValue) -> Result<ArrayRef, Refusal> {
    let input = signature.inputs.iter().find(|input| input.name == EXCLUDE);
    let input = input.expect("a recommender's signature has it");
    let mut column = Column::default();
    let cell = Cell { input, row: None, column: &mut column, values: &mut 0 };
    cell.deserialize(value).map_err(not_json)?;
    column.into_array(input).map_err(Refusal::bad)
}
