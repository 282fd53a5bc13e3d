//! How a column's lists are written: `padding`, `padding_column` and `text_lists`.

use std::collections::BTreeMap;

use toml::{Table, Value};

use crate::section::*;
use crate::{IdColumn, Model};

/// What is `None` the model file leaves to the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists {
    /// The entry that holds these keys, such as `sparse.history`.
    pub entry: String,
    /// Whether a string such as "[1, 2]" is a list.
    pub are_text: Option<bool>,
    /// The values that are dropped from both ends, as text. With any, nulls are dropped there too.
    pub padding: Option<Vec<String>>,
    /// The column in which to look for them, if it is another.
    pub padding_column: Option<String>,
}

impl Lists {
    pub fn is_padded(&self) -> bool {
        self.padding.as_ref().is_some_and(|values| !values.is_empty())
    }
}

impl IdColumn {
    /// Whether a string may give several ids.
    pub fn is_cut(&self) -> bool {
        self.separator.is_some() || self.lists.are_text == Some(true)
    }

    /// Its own name, and those of the columns that are read with it.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.weight_column).chain(&self.lists.padding_column)
    }
}

struct PaddingValues;

impl Kind for PaddingValues {
    type Parsed = Vec<String>;
    fn expected(&self) -> String {
        "an integer or a string, a list of those, or false for no padding".into()
    }
    fn parse(&self, value: &Value) -> Option<Vec<String>> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Integer(number) => Some(number.to_string()),
            Value::Float(number) if number.fract() == 0.0 => Some((*number as i64).to_string()),
            _ => None,
        };
        match value {
            Value::Boolean(false) => Some(Vec::new()),
            Value::Array(values) => values.iter().map(text).collect(),
            value => Some(vec![text(value)?]),
        }
    }
    fn write(&self, values: &Vec<String>) -> Value {
        match &values[..] {
            [] => false.into(),
            [only] => integer_or_string(only),
            _ => Value::Array(values.iter().map(|text| integer_or_string(text)).collect()),
        }
    }
}

pub(crate) fn integer_or_string(text: &str) -> Value {
    match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

/// `padding`'s value in a model file.
pub fn padding_to_toml(values: &[String]) -> String {
    PaddingValues.write(&values.to_vec()).to_string()
}

/// One value for all of an entry's columns, or a table with one for each column that it names.
struct ByColumn<K>(K);

#[derive(Clone)]
enum Setting<T> {
    All(T),
    Each(BTreeMap<String, T>),
}

impl<K: Kind> Kind for ByColumn<K> {
    type Parsed = Setting<K::Parsed>;
    fn expected(&self) -> String {
        self.0.expected()
    }
    fn parse(&self, value: &Value) -> Option<Self::Parsed> {
        let Some(table) = value.as_table() else { return self.0.parse(value).map(Setting::All) };
        let each = table.iter().map(|(column, value)| Some((column.clone(), self.0.parse(value)?)));
        each.collect::<Option<_>>().map(Setting::Each)
    }
    fn write(&self, setting: &Self::Parsed) -> Value {
        match setting {
            Setting::All(value) => self.0.write(value),
            Setting::Each(values) => {
                let each = values.iter().map(|(name, value)| (name.clone(), self.0.write(value)));
                Value::Table(each.collect())
            }
        }
    }
}

/// Reads a key's value for each of `columns`.
fn read_each<K: Kind>(
    section: &mut Section,
    key: &'static str,
    kind: K,
    columns: &[&str],
    is_cross: bool,
) -> Result<Vec<Option<K::Parsed>>> {
    match section.optional(key, ByColumn(kind))? {
        None => Ok(vec![None; columns.len()]),
        Some(Setting::All(_)) if is_cross => Err(section
            .error(key, "does not say which column of the cross it is for")
            .help(format!("write `{key} = {{ COLUMN = VALUE }}`"))),
        Some(Setting::All(value)) => Ok(vec![Some(value); columns.len()]),
        Some(Setting::Each(values)) => {
            if let Some(other) = values.keys().find(|name| !columns.contains(&name.as_str())) {
                let error = section.error(key, format!("this entry has no column \"{other}\""));
                return Err(error.help(crate::error::suggest(other, "columns", columns)));
            }
            Ok(columns.iter().map(|column| values.get(*column).cloned()).collect())
        }
    }
}

/// For each of an entry's `columns`.
pub(crate) fn read_lists(
    section: &mut Section,
    columns: &[&str],
    is_cross: bool,
) -> Result<Vec<Lists>> {
    let are_text = read_each(section, "text_lists", Flag, columns, is_cross)?;
    let padding = read_each(section, "padding", PaddingValues, columns, is_cross)?;
    let guides = read_each(section, "padding_column", Text, columns, is_cross)?;
    let mut all = Vec::new();
    for ((are_text, padding), padding_column) in are_text.into_iter().zip(padding).zip(guides) {
        let lists = Lists { entry: section.key.clone(), are_text, padding, padding_column };
        if lists.padding_column.is_some() && !lists.is_padded() {
            let error = section.error("padding_column", "needs the value to look for there");
            return Err(error.help("add it, such as `padding = 0`"));
        }
        all.push(lists);
    }
    Ok(all)
}

impl Model {
    /// Settles what the model file has left open about a column of the entry `found.entry`. The
    /// resolved file gains only what differs from a plain list, which is what no key means there.
    pub fn settle_lists(&mut self, column: &str, found: &Lists) {
        let mut keys = Vec::new();
        for own in self.sparse.iter_mut().flat_map(|feature| &mut feature.columns) {
            if own.name != column || own.lists.entry != found.entry {
                continue;
            }
            if own.lists.are_text.is_none() {
                own.lists.are_text = found.are_text;
                if found.are_text == Some(true) {
                    keys.push(("text_lists", Value::from(true)));
                }
            }
            if own.lists.padding.is_none() {
                own.lists.padding.clone_from(&found.padding);
                own.lists.padding_column.clone_from(&found.padding_column);
                if let Some(values) = found.padding.as_ref().filter(|_| found.is_padded()) {
                    keys.push(("padding", PaddingValues.write(values)));
                }
                if let Some(guide) = &found.padding_column {
                    keys.push(("padding_column", guide.as_str().into()));
                }
            }
        }
        let (section, name) = found.entry.split_once('.').expect("a key within a section");
        let entry = self.resolved[section][name].as_table_mut().expect("an entry is a table");
        let has_several = entry.contains_key("columns") || entry.contains_key("cross");
        for (key, value) in keys {
            if !has_several {
                entry.insert(key.into(), value);
            } else if let Some(each) =
                entry.entry(key).or_insert(Table::new().into()).as_table_mut()
            {
                each.insert(column.into(), value);
            }
        }
    }
}
