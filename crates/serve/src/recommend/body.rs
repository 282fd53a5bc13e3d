//! A request's JSON. Its rows are read as those of `:predict` are.

use std::fmt;

use arrow_array::ArrayRef;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use xdl_data::RequestRows;
use xdl_inference::{Filter, MOST_ITEMS, Wishes};
use xdl_spec::nearest;

use super::version::EXCLUDE;
use crate::instances::{self, not_json};
use crate::limits;
use crate::refusal::Refusal;
use crate::signature::Signature;

/// The keys that hold for the whole request, and that no row may have.
const WISHES: [&str; 3] = ["top", "filter", "keep_seen"];
const OTHER_KEYS: [&str; 3] = ["instances", "shared", EXCLUDE];

/// An object's entries, with their values unparsed.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Entries<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object such as {\"instances\": [{...}], \"top\": 10}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Entries<'de>, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            if self.0.len() == limits::OTHER_KEYS || key.len() > limits::KEY_BYTES {
                return Err(Error::custom("the body has too many keys, or too long a one"));
            } else if self.0.iter().any(|(known, _)| *known == key) {
                return Err(Error::custom(format!("{key:?} is given twice")));
            }
            self.0.push((key, value));
        }
        Ok(self)
    }
}

impl<'a> Entries<'a> {
    fn of(body: &'a [u8]) -> Result<Entries<'a>, Refusal> {
        let mut parser = serde_json::Deserializer::from_slice(body);
        let entries = parser.deserialize_map(Entries(Vec::new())).map_err(not_json)?;
        parser.end().map_err(not_json)?;
        Ok(entries)
    }

    /// Takes a key's value out. A null is as good as none.
    fn take(&mut self, key: &str) -> Option<&'a str> {
        let at = self.0.iter().position(|(own, _)| own == key)?;
        Some(self.0.remove(at).1.get()).filter(|text| *text != "null")
    }
}

pub(super) fn decode(signature: &Signature, body: &[u8]) -> Result<(RequestRows, Wishes), Refusal> {
    let mut entries = Entries::of(body)?;
    let mut wishes = Wishes::default();
    if let Some(text) = entries.take("top") {
        wishes.top = top(text)?;
    }
    if let Some(text) = entries.take("keep_seen") {
        let wrong = |_| Refusal::bad("\"keep_seen\" must be true or false");
        wishes.keep_seen = Some(text.parse().map_err(wrong)?);
    }
    if let Some(text) = entries.take("filter") {
        wishes.filters = filters(text)?;
    }
    if let Some(text) = entries.take(EXCLUDE) {
        wishes.exclude = Some(excluded(signature, text)?);
    }
    let body = rows_body(signature, entries)?;
    let table = instances::decode_refusing(signature, body.as_bytes(), &WISHES)?;
    Ok((table.into_arrow(), wishes))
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

fn excluded(signature: &Signature, text: &str) -> Result<ArrayRef, Refusal> {
    let body = format!("{{\"instances\":[{{}}],\"shared\":{{\"{EXCLUDE}\":{text}}}}}");
    let rows = instances::decode(signature, body.as_bytes())?.into_arrow().rows;
    Ok(rows[EXCLUDE].clone())
}

/// The body that `:predict` would take. The keys that are left are those of a single row.
fn rows_body(signature: &Signature, mut entries: Entries) -> Result<String, Refusal> {
    let instances = entries.take("instances");
    let shared = entries.take("shared").unwrap_or("null");
    let inputs = || signature.inputs.iter().map(|input| input.name.as_str());
    for (key, _) in &entries.0 {
        if signature.key(key).is_none() {
            let known = WISHES.into_iter().chain(OTHER_KEYS).chain(inputs());
            let near = nearest(key, known).map(|near| format!("did you mean \"{near}\"? "));
            let inputs: Vec<_> = inputs().filter(|name| *name != EXCLUDE).take(20).collect();
            return Err(Refusal::bad(format!(
                "the key {key:?} is unknown; {}The keys are {:?} and, for a single query, {inputs:?}",
                near.unwrap_or_default(),
                [OTHER_KEYS, WISHES].concat()
            )));
        } else if instances.is_some() {
            return Err(Refusal::bad(format!(
                "{key:?} stands beside \"instances\"; put it in each instance, or in \"shared\""
            )));
        }
    }
    let rows = match instances {
        Some(one) if one.starts_with('{') => format!("[{one}]"),
        Some(list) => list.to_owned(),
        None => {
            let entry = |(key, value): (String, &RawValue)| format!("{}:{value}", Value::from(key));
            format!("[{{{}}}]", entries.0.into_iter().map(entry).collect::<Vec<_>>().join(","))
        }
    };
    Ok(format!("{{\"instances\":{rows},\"shared\":{shared}}}"))
}
