//! JSON Lines. An inner object's keys become columns named `outer.inner`.

use serde_json::{Map, Value};

use super::cell::{Cell, Shape};
use super::fault::Fault;
use super::options::Convert;
use super::rows::Rows;
use super::sink::Sink;

const UNREADABLE_HELP: &str = "leave the key out with --drop, or keep it as JSON with --text";

pub(super) fn read(
    line: &str,
    options: &Convert,
    rows: &mut Rows<impl Sink>,
) -> Result<bool, Fault> {
    let mut parsed = serde_json::from_str::<Map<String, Value>>(line);
    if parsed.is_err() && line.contains("NaN") {
        parsed = serde_json::from_str(&with_null_for_nan(line));
    }
    let object = parsed.map_err(|error| {
        let why = format!("it is not a JSON object: {}", error.to_string().replace("line 1 ", ""));
        Fault::new(why, "write one whole object on each line; `jq -c '.[]'` makes that of an array, and Infinity must be null")
    })?;
    for (name, value) in &object {
        put(line, name, &[value], Shape::Single, options, rows)?;
    }
    Ok(true)
}

/// Python's `json` writes a missing number as `NaN`, which JSON does not have.
fn with_null_for_nan(line: &str) -> String {
    let mut mended = String::new();
    let mut is_in_string = false;
    for part in line.split_inclusive('"') {
        if is_in_string {
            mended.push_str(part);
        } else {
            mended.push_str(&part.replace("NaN", "null"));
        }
        let backslashes = part.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes % 2 == 0;
    }
    mended
}

/// Whether it is more than a value or a flat list of values.
fn is_nested(value: &Value, shape: Shape) -> bool {
    match value {
        Value::Array(items) => {
            shape == Shape::List || items.iter().any(|item| is_nested(item, Shape::List))
        }
        _ => value.is_object(),
    }
}

/// Puts each value as its JSON.
fn put_whole(
    name: &str,
    values: &[&Value],
    shape: Shape,
    rows: &mut Rows<impl Sink>,
) -> Result<(), Fault> {
    if !rows.names.kept_whole.contains_key(name) {
        rows.names.kept_whole.insert(name.into(), shape);
    }
    let spelt = values.iter().map(|value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    });
    let spelt: Vec<_> = spelt.collect();
    let cells: Vec<_> = spelt.iter().map(|text| Cell::Text(text)).collect();
    rows.put_named(name, shape, &cells)
}

/// `values` are a key's one value, or those of a list.
fn put(
    line: &str,
    name: &str,
    values: &[&Value],
    shape: Shape,
    options: &Convert,
    rows: &mut Rows<impl Sink>,
) -> Result<(), Fault> {
    if rows.names.is_dropped(name) {
        return Ok(());
    }
    if options.text.iter().any(|text| text == name)
        && (rows.names.kept_whole.contains_key(name)
            || values.iter().any(|value| is_nested(value, shape)))
    {
        return put_whole(name, values, shape, rows);
    }
    if let ([Value::Array(items)], Shape::Single) = (values, shape) {
        return put(line, name, &Vec::from_iter(items), Shape::List, options, rows);
    } else if values.iter().any(|value| value.is_array()) {
        return Err(Fault::new(format!("\"{name}\" holds lists within a list"), UNREADABLE_HELP));
    } else if values.iter().any(|value| value.is_object()) {
        if values.iter().any(|value| !value.is_object() && !value.is_null()) {
            return Err(Fault::new(
                format!("\"{name}\" mixes objects with plain values"),
                UNREADABLE_HELP,
            ));
        }
        // Each key of a list of objects gives a list, and all of those line up.
        let mut seen = ahash::AHashSet::new();
        let keys = values.iter().filter_map(|value| value.as_object()).flat_map(Map::keys);
        for key in keys {
            if seen.insert(key) {
                let inner: Vec<_> = values.iter().map(|value| &value[key]).collect();
                put(line, &format!("{name}.{key}"), &inner, shape, options, rows)?;
            }
        }
        return Ok(());
    }
    // JSON's reader has made a float of it.
    let is_long = |number: &f64| {
        (*number >= u64::MAX as f64 || *number < i64::MIN as f64)
            && line.contains(&format!("{:.0}", number.abs())[..12])
    };
    let floats = values.iter().filter(|value| value.is_f64());
    if floats.filter_map(|value| value.as_f64()).any(|number| is_long(&number)) {
        return Err(Fault::new(
            format!("\"{name}\" holds an integer of more than 64 bits"),
            "write it as a string, or leave the key out with --drop",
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
    rows.put_named(name, shape, &cells.collect::<Vec<_>>())
}
