//! The keys of JSON objects, and the objects within them.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

/// A key, which is copied only if it has escapes.
#[derive(Deserialize)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A value is neither a struct nor a list of them.
pub struct NotStructs;

/// The field at a dotted `path` of a struct, or of each of a list of them. `None` if no struct has the field.
pub fn field_of(value: &Value, path: &str) -> Result<Option<Value>, NotStructs> {
    match value {
        Value::Null => Ok(Some(Value::Null)),
        Value::Array(items) => {
            let picked =
                items.iter().map(|item| field_of(item, path)).collect::<Result<Vec<_>, _>>()?;
            let is_there = picked.is_empty() || picked.iter().any(Option::is_some);
            Ok(is_there.then(|| picked.into_iter().map(Option::unwrap_or_default).collect()))
        }
        Value::Object(fields) => match (fields.get(path), path.split_once('.')) {
            (None, Some((field, rest))) => {
                fields.get(field).map_or(Ok(None), |inner| field_of(inner, rest))
            }
            (found, _) => Ok(found.cloned()),
        },
        _ => Err(NotStructs),
    }
}
