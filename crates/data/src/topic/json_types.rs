//! The types of JSON messages' columns, which the run stores and its requests must have.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow_cast::parse::string_to_timestamp_nanos;
use serde_json::{Map, Value};
use xdl_spec::Model;

use crate::json::field_of;
use crate::requests::Input;
use crate::values::{ColumnType, Form, ValueType};

pub(super) type Object = Map<String, Value>;

/// A key's value, or for `a.b` a field of an object.
pub(super) fn value_of<'a>(object: &'a Object, column: &str) -> Option<Cow<'a, Value>> {
    if let Some(value) = object.get(column) {
        return Some(Cow::Borrowed(value));
    }
    let (parent, path) = column.split_once('.')?;
    field_of(object.get(parent)?, path).ok()?.map(Cow::Owned)
}

/// What the values of one column have shown.
#[derive(Default)]
struct Evidence {
    singles: usize,
    lists: usize,
    maps: usize,
    /// An empty array may be a list or a map.
    empties: usize,
    numbers: usize,
    texts: usize,
    widest: Option<ValueType>,
    /// Whether some string is not a time.
    has_other_text: bool,
}

impl Evidence {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => self.empties += 1,
            Value::Array(items) if items.first().is_some_and(Value::is_array) => {
                self.maps += 1;
                for id in items.iter().filter_map(|pair| pair.get(0)) {
                    self.add_item(id);
                }
            }
            Value::Array(items) => {
                self.lists += 1;
                for item in items {
                    self.add_item(item);
                }
            }
            Value::Object(fields) if !fields.contains_key("b64") => {
                self.maps += 1;
                self.widest = self.widest.max(Some(ValueType::String));
            }
            single => {
                self.singles += 1;
                self.add_item(single);
            }
        }
    }

    fn add_item(&mut self, item: &Value) {
        let kind = match item {
            Value::Null | Value::Array(_) => return,
            Value::Bool(_) => ValueType::Bool,
            Value::Number(number) if number.is_i64() => ValueType::Int64,
            Value::Number(number) if number.is_u64() => ValueType::Uint64,
            Value::Number(_) => ValueType::Float64,
            Value::String(text) if text.is_empty() => return,
            Value::String(text) => {
                self.has_other_text |= string_to_timestamp_nanos(text).is_err();
                ValueType::String
            }
            Value::Object(_) => ValueType::Binary,
        };
        self.numbers += usize::from(item.is_number());
        self.texts += usize::from(item.is_string());
        self.widest = self.widest.max(Some(kind));
    }

    /// `None` where the values leave it open. Any value then fits.
    fn column_type(&self, is_number: bool) -> Option<ColumnType> {
        let form = match (self.singles, self.lists + self.empties) {
            _ if self.maps > self.singles + self.lists => Form::Map,
            (_, 0) => Form::Single,
            (0, _) => Form::List,
            _ => return None,
        };
        let value = match self.widest? {
            // JSON does not tell a whole number from one that is whole so far.
            ValueType::Int64 | ValueType::Uint64 if is_number => ValueType::Float64,
            ValueType::String if is_number && !self.has_other_text => ValueType::Timestamp,
            value => value,
        };
        Some(ColumnType { value, form })
    }
}

/// Whether values of the type that is `seen` can stand for those that a model was trained on. JSON has
/// no dates and no 32-bit floats of its own.
fn stands_for(seen: ColumnType, trained: ColumnType) -> bool {
    use ValueType::{Binary, Date, Float32, Float64, String, Timestamp};
    let fits = match trained.value {
        Float32 => seen.value <= Float64,
        Timestamp => seen.value <= Timestamp,
        Date => matches!(seen.value, Timestamp | String),
        Binary => true,
        _ => false,
    };
    fits && seen.form == trained.form
}

/// The types of these `columns`. `trained` are those of the checkpoint that the run begins with.
pub(super) fn types_of(
    model: &Model,
    objects: &[Object],
    columns: &[&str],
    trained: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut numbers = Input::of(model, &BTreeMap::new());
    numbers.retain(|input| !input.is_id && !input.is_time);
    let mut types = BTreeMap::new();
    for &column in columns {
        let mut evidence = Evidence::default();
        for value in objects.iter().filter_map(|object| value_of(object, column)) {
            evidence.add(&value);
        }
        let seen = evidence.column_type(numbers.iter().any(|input| input.name == column));
        let trained = trained.get(column).and_then(|text| ColumnType::parse(text));
        let kept = trained.filter(|&trained| match seen {
            // A few numbers in quotes, or a bad message, do not change what the others are.
            Some(seen)
                if trained.value == ValueType::Float32 && evidence.numbers > evidence.texts =>
            {
                seen.form == trained.form
            }
            Some(seen) => stands_for(seen, trained),
            None => evidence.widest.is_none(),
        });
        if let Some(kind) = kept.or(seen) {
            types.insert(column.to_owned(), kind.to_string());
        }
    }
    types
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn type_of(values: &[Value], trained: Option<&str>) -> String {
        let text = r#"
            data.train = "rows"
            sparse.x = { dim = 1 }
            layers.out = { type = "mlp", inputs = ["x"], output_units = 1 }
            tasks.click = {}
        "#;
        let model = Model::parse(text, "model.toml".as_ref(), &[]).unwrap();
        let object = |value: &Value| Object::from_iter([("x".into(), value.clone())]);
        let objects: Vec<_> = values.iter().map(object).collect();
        let trained = trained.map(|kind| ("x".into(), kind.into())).into_iter().collect();
        types_of(&model, &objects, &["x"], &trained).remove("x").unwrap()
    }

    #[test]
    fn empty_arrays_do_not_outvote_pairs() {
        let pairs = json!([[3, 0.5]]);
        let alone = type_of(std::slice::from_ref(&pairs), None);
        assert_eq!(type_of(&[json!([]), json!([]), pairs], None), alone);
        assert_eq!(type_of(&[json!([]), json!([]), json!([3])], None), "list<int64>");
    }

    #[test]
    fn one_string_does_not_widen_a_trained_float() {
        assert_eq!(type_of(&[json!(0.1), json!(2), json!("4.5")], Some("float32")), "float32");
    }
}
