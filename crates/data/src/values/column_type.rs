//! A column's type, as a plan stores it and a request must give it.

use std::collections::BTreeMap;
use std::fmt;

use arrow_schema::DataType;

use super::cells::Cells;

/// Where files give a column two of these, the one that is declared later holds both.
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
    /// A map of id to weight.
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
    pub(crate) fn parse(text: &str) -> Option<ColumnType> {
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
