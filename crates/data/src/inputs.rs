//! The columns that a model scores from, with the types that its training files gave them.

use std::collections::BTreeMap;
use std::fmt;

use ahash::AHashMap;
use arrow_schema::DataType;
use xdl_spec::Model;

use crate::cells::Cells;

/// Where files differ, the later of two holds both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueType {
    Bool,
    Int64,
    Uint64,
    Float32,
    Float64,
    Timestamp,
    Date,
    String,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Single,
    List,
    /// Of id to weight.
    Map,
}

/// Written as `int64`, `list<string>` or `map<int64>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    pub value: ValueType,
    pub form: Form,
}

const NAMES: [(ValueType, &str); 9] = [
    (ValueType::Bool, "bool"),
    (ValueType::Int64, "int64"),
    (ValueType::Uint64, "uint64"),
    (ValueType::Float32, "float32"),
    (ValueType::Float64, "float64"),
    (ValueType::Timestamp, "timestamp"),
    (ValueType::Date, "date"),
    (ValueType::String, "string"),
    (ValueType::Binary, "binary"),
];

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = NAMES[self.value as usize].1;
        match self.form {
            Form::Single => f.write_str(name),
            Form::List => write!(f, "list<{name}>"),
            Form::Map => write!(f, "map<{name}>"),
        }
    }
}

impl ColumnType {
    fn parse(text: &str) -> Option<ColumnType> {
        let forms = [Form::Single, Form::List, Form::Map];
        let mut all =
            NAMES.iter().flat_map(|&(value, _)| forms.map(|form| ColumnType { value, form }));
        all.find(|kind| kind.to_string() == text)
    }

    pub(crate) fn of(cells: &Cells) -> Option<ColumnType> {
        let kind = match cells.values.data_type() {
            DataType::Dictionary(_, kind) => kind,
            kind => kind,
        };
        let value = match kind {
            DataType::Null => return None,
            _ if cells.is_uuid() => ValueType::String,
            DataType::Boolean => ValueType::Bool,
            DataType::UInt64 => ValueType::Uint64,
            DataType::Float32 => ValueType::Float32,
            DataType::Date32 | DataType::Date64 => ValueType::Date,
            DataType::Timestamp(..) => ValueType::Timestamp,
            kind if kind.is_integer() => ValueType::Int64,
            kind if kind.is_numeric() || kind.is_temporal() => ValueType::Float64,
            kind if kind.is_string() => ValueType::String,
            _ => ValueType::Binary,
        };
        let form = match (&cells.weights, cells.is_list()) {
            (Some(_), _) => Form::Map,
            (None, true) => Form::List,
            (None, false) => Form::Single,
        };
        Some(ColumnType { value, form })
    }

    /// Notes the type that `cells` give a column in `types`, unless they give it none.
    pub(crate) fn note(types: &mut BTreeMap<String, String>, column: &str, cells: &Cells) {
        let Some(ColumnType { value, form }) = ColumnType::of(cells) else { return };
        let both = match types.get(column).and_then(|text| ColumnType::parse(text)) {
            Some(other) => ColumnType { value: value.max(other.value), form: form.max(other.form) },
            None => ColumnType { value, form },
        };
        types.insert(column.to_owned(), both.to_string());
    }
}

/// A column that a request gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    pub kind: ColumnType,
    pub optional: bool,
    /// Whether some feature reads it as ids, not as numbers.
    pub is_id: bool,
    /// Whether one value and a list both fit: its strings may spell lists, or training never saw it.
    pub takes_any_form: bool,
    /// For a dense feature, the numbers in a row.
    pub width: Option<usize>,
}

impl Input {
    /// In the order in which the layers read them. `types` are those of [`crate::Plan::columns`].
    pub fn of(model: &Model, types: &BTreeMap<String, String>) -> Vec<Input> {
        let mut inputs: Vec<Input> = Vec::new();
        let mut places = AHashMap::new();
        let mut add = |name: &str, optional, is_id, is_cut: bool, width, is_list: bool| {
            let seen = types.get(name).and_then(|text| ColumnType::parse(text));
            let kind = seen.unwrap_or(ColumnType {
                value: if is_id { ValueType::String } else { ValueType::Float64 },
                form: if is_list { Form::List } else { Form::Single },
            });
            let takes_any_form =
                is_cut || seen.is_none() || (!is_id && kind.value == ValueType::String);
            let place = *places.entry(name.to_owned()).or_insert(inputs.len());
            match inputs.get_mut(place) {
                None => inputs.push(Input {
                    name: name.into(),
                    kind,
                    optional,
                    is_id,
                    takes_any_form,
                    width,
                }),
                Some(input) => {
                    input.optional &= optional;
                    input.is_id |= is_id;
                    input.takes_any_form |= takes_any_form;
                    input.width = input.width.or(width);
                }
            }
        };
        for feature in &model.sparse {
            for column in &feature.columns {
                let (is_cut, is_list) = (column.is_cut(), feature.pooling.is_none());
                add(
                    &column.name,
                    column.optional,
                    column.boundaries.is_none(),
                    is_cut,
                    None,
                    is_list,
                );
                if let Some(weights) = &column.weight_column {
                    add(weights, column.optional, false, is_cut, None, is_list);
                }
                if let Some(guide) = &column.lists.padding_column {
                    add(guide, column.optional, true, is_cut, None, true);
                }
            }
        }
        for dense in &model.dense {
            add(&dense.column, dense.optional, false, false, dense.width, dense.width > Some(1));
        }
        // Ids that pandas has made floats, for their nulls, are integers to whoever sends them.
        for input in inputs.iter_mut().filter(|input| input.is_id) {
            if matches!(input.kind.value, ValueType::Float32 | ValueType::Float64) {
                input.kind.value = ValueType::Int64;
            }
        }
        inputs
    }
}
