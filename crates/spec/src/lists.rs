//! How a column's lists are written: `padding`, `padding_column` and `text_lists`.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use toml::{Table, Value};

use crate::error::{Result, suggest};
use crate::keys::{Includes, Key, Optional, keys};
use crate::kinds::{Flag, Kind, Text, integer_or_string};
use crate::section::Section;

/// How one column's lists are written. What the model file leaves to the data is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The entry that holds these keys, such as `sparse.history`.
    pub entry: String,
    /// Whether a string such as "[1, 2]" is a list.
    pub are_text: Option<bool>,
    /// The values that are dropped from both ends, as text. With any, nulls are dropped there too.
    pub padding: Option<Vec<String>>,
    /// The column in which to look for those values, if it is another.
    pub padding_column: Option<String>,
}

impl Lists {
    pub fn is_padded(&self) -> bool {
        self.padding.as_ref().is_some_and(|values| !values.is_empty())
    }
}

keys! {
    /// The keys of a sparse entry that say how its lists are written.
    struct ListKeys {
        /// A string such as "[1, 2]" is a list; by default the training data decides
        text_lists: Optional<PerColumn<bool>> = ByColumn(Flag);
        /// Dropped from both ends of a list, before max_length; false for none; by default the
        /// training data decides
        padding: Optional<PerColumn<Vec<String>>> = ByColumn(Padding);
        /// The list whose padding shows where this one's is
        padding_column: Optional<PerColumn<String>> = ByColumn(Text);
    }
}

/// Reads how the lists are written for each of an entry's `columns`.
pub(crate) fn read_lists(
    section: &mut Section<impl Includes<ListKeys>>,
    columns: &[&str],
    is_cross: bool,
) -> Result<Vec<Lists>> {
    let are_text = read_per_column(section, ListKeys::text_lists(), columns, is_cross)?;
    let padding = read_per_column(section, ListKeys::padding(), columns, is_cross)?;
    let padding_column = read_per_column(section, ListKeys::padding_column(), columns, is_cross)?;
    let mut all = Vec::new();
    for column in columns {
        let lists = Lists {
            entry: section.dotted_key().to_owned(),
            are_text: are_text.of(column),
            padding: padding.of(column),
            padding_column: padding_column.of(column),
        };
        if lists.padding_column.is_some() && !lists.is_padded() {
            let error = section.error("padding_column", "needs the value to look for there");
            return Err(error.help("add it, such as `padding = 0`"));
        }
        all.push(lists);
    }
    Ok(all)
}

fn read_per_column<V>(
    section: &mut Section<impl Includes<ListKeys>>,
    key: Key<ListKeys, Optional<PerColumn<V>>>,
    columns: &[&str],
    is_cross: bool,
) -> Result<PerColumn<V>> {
    let name = key.name;
    let given = section.get(key)?.unwrap_or(PerColumn::Each(BTreeMap::new()));
    match &given {
        PerColumn::All(_) if is_cross => {
            let error = section.error(name, "does not say which column of the cross it is for");
            return Err(error.help(format!("write `{name} = {{ COLUMN = VALUE }}`")));
        }
        PerColumn::All(_) => {}
        PerColumn::Each(values) => {
            if let Some(other) = values.keys().find(|column| !columns.contains(&column.as_str())) {
                let error = section.error(name, format!("this entry has no column \"{other}\""));
                return Err(error.help(suggest(other, "columns", columns)));
            }
        }
    }
    Ok(given)
}

/// One value for all of an entry's columns, or one for each column that is named.
pub(crate) enum PerColumn<V> {
    All(V),
    Each(BTreeMap<String, V>),
}

impl<V: Clone> PerColumn<V> {
    fn of(&self, column: &str) -> Option<V> {
        match self {
            PerColumn::All(value) => Some(value.clone()),
            PerColumn::Each(values) => values.get(column).cloned(),
        }
    }
}

/// A value of the kind `K`, or a table of such values by column.
struct ByColumn<K>(K);

impl<K: Kind> Kind for ByColumn<K> {
    type Parsed = PerColumn<K::Parsed>;

    fn expected(&self) -> String {
        self.0.expected()
    }

    fn parse(&self, value: &Value) -> Option<Self::Parsed> {
        let Some(table) = value.as_table() else { return self.0.parse(value).map(PerColumn::All) };
        let mut values = BTreeMap::new();
        for (column, value) in table {
            values.insert(column.clone(), self.0.parse(value)?);
        }
        Some(PerColumn::Each(values))
    }

    fn write(&self, given: &Self::Parsed) -> Value {
        match given {
            PerColumn::All(value) => self.0.write(value),
            PerColumn::Each(values) => {
                let mut table = Table::new();
                for (column, value) in values {
                    table.insert(column.clone(), self.0.write(value));
                }
                table.into()
            }
        }
    }

    fn schema(&self) -> Json {
        let by_column = json!({ "type": "object", "additionalProperties": self.0.schema() });
        json!({ "anyOf": [self.0.schema(), by_column] })
    }
}

/// The values that pad a list, each as text.
struct Padding;

impl Kind for Padding {
    type Parsed = Vec<String>;

    fn expected(&self) -> String {
        "an integer or a string, a list of those, or false for no padding".into()
    }

    fn parse(&self, value: &Value) -> Option<Vec<String>> {
        let as_text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Integer(number) => Some(number.to_string()),
            Value::Float(number) if number.fract() == 0.0 => Some((*number as i64).to_string()),
            _ => None,
        };
        match value {
            Value::Boolean(false) => Some(Vec::new()),
            Value::Array(values) => values.iter().map(as_text).collect(),
            lone => Some(vec![as_text(lone)?]),
        }
    }

    fn write(&self, values: &Vec<String>) -> Value {
        padding_to_value(values)
    }

    fn schema(&self) -> Json {
        let lone = json!({ "type": ["integer", "string"] });
        json!({ "anyOf": [lone, { "type": "array", "items": lone }, { "const": false }] })
    }
}

pub(crate) fn padding_to_value(values: &[String]) -> Value {
    match values {
        [] => false.into(),
        [only] => integer_or_string(only),
        _ => Value::Array(values.iter().map(|text| integer_or_string(text)).collect()),
    }
}

/// The value of `padding` as a model file has it.
pub fn padding_to_toml(values: &[String]) -> String {
    padding_to_value(values).to_string()
}
