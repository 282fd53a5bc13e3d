//! JSON Lines. An inner object's keys become columns named `outer.inner`.

use serde_json::{Map, Value};

use super::{Cell, Fault, Names, Shape, Sink};

pub(super) fn read(line: &str, names: &mut Names, sink: &mut impl Sink) -> Result<bool, Fault> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        let why = format!("it is not a JSON object: {}", error.to_string().replace("line 1 ", ""));
        Fault(why, "write one whole object on each line; `jq -c '.[]'` makes that of an array, and NaN must be null")
    })?;
    object
        .iter()
        .try_for_each(|(name, value)| put(line, name, &[value], Shape::Single, names, sink))
        .map(|()| true)
}

/// `values` are a key's one value, or those of a list.
fn put(
    line: &str,
    name: &str,
    values: &[&Value],
    shape: Shape,
    names: &mut Names,
    sink: &mut impl Sink,
) -> Result<(), Fault> {
    if let ([Value::Array(items)], Shape::Single) = (values, shape) {
        return put(line, name, &Vec::from_iter(items), Shape::List, names, sink);
    } else if values.iter().any(|value| value.is_array()) {
        return Err(Fault(
            format!("\"{name}\" holds lists within a list"),
            "flatten them into one list",
        ));
    } else if values.iter().any(|value| value.is_object()) {
        if values.iter().any(|value| !value.is_object() && !value.is_null()) {
            return Err(Fault(
                format!("\"{name}\" mixes objects with plain values"),
                "keep to one of them",
            ));
        }
        // Each key of a list of objects gives a list, and all of those line up.
        let mut seen = ahash::AHashSet::new();
        let mut keys = values
            .iter()
            .filter_map(|value| value.as_object())
            .flat_map(Map::keys)
            .filter(|key| seen.insert(*key));
        return keys.try_for_each(|key| {
            let inner: Vec<_> = values.iter().map(|value| &value[key]).collect();
            put(line, &format!("{name}.{key}"), &inner, shape, names, sink)
        });
    }
    // JSON's reader has made a float of it.
    let is_long = |number: &f64| {
        (*number >= u64::MAX as f64 || *number < i64::MIN as f64)
            && line.contains(&format!("{:.0}", number.abs())[..12])
    };
    if values
        .iter()
        .filter(|value| value.is_f64())
        .filter_map(|value| value.as_f64())
        .any(|number| is_long(&number))
    {
        return Err(Fault(
            format!("\"{name}\" holds an integer of more than 64 bits"),
            "write it as a string",
        ));
    }
    let spelt: Vec<_> = values
        .iter()
        .map(|value| if value.is_string() { String::new() } else { value.to_string() })
        .collect();
    let cells = values.iter().zip(&spelt).map(|(value, spelt)| match value {
        Value::Null => Cell::Null,
        Value::String(text) => Cell::Quoted(text),
        _ => Cell::Plain(spelt),
    });
    sink.put(names.place(name)?, shape, &cells.collect::<Vec<_>>())
}
