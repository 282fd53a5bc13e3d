//! Reads one TOML table key by key. What it was asked for is what the table may hold, and what it
//! answered, defaults included, is the resolved file.

use std::ops::RangeInclusive;

use toml::{Table, Value};

use crate::Error;
use crate::error::{nearest, suggest};
use crate::source::{Source, join};

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Section<'a> {
    pub key: String,
    pub source: &'a Source,
    unread: Table,
    resolved: Table,
    known: Vec<&'static str>,
}

/// A kind of value, and the values of it that a key allows.
pub(crate) trait Kind {
    type Parsed: Clone;
    fn expected(&self) -> String;
    fn parse(&self, value: &Value) -> Option<Self::Parsed>;
    fn write(&self, parsed: &Self::Parsed) -> Value;
    fn help(&self, _found: &Value) -> Option<String> {
        None
    }
}

pub(crate) struct Flag;
pub(crate) struct Text;
/// A number, 0 or more; or `true` for 1 and `false` for 0.
pub(crate) struct Weight;
pub(crate) struct Count(pub RangeInclusive<usize>);
/// A finite number that passes a test, with that test in words.
pub(crate) struct Number(pub &'static str, pub fn(f64) -> bool);
/// One of some words, in any letter case.
pub(crate) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);
/// A lone value counts as a list of one.
pub(crate) struct List<K>(pub K);

pub(crate) const POSITIVE_COUNT: Count = Count(1..=i64::MAX as usize);
pub(crate) const ANY_NUMBER: Number = Number("a number", |_| true);
pub(crate) const POSITIVE: Number = Number("a number above 0", |x| x as f32 > 0.0);
pub(crate) const NOT_NEGATIVE: Number = Number("a number, 0 or more", |x| x >= 0.0);
pub(crate) const FRACTION: Number =
    Number("a number from 0 up to but not including 1", |x| x >= 0.0 && (x as f32) < 1.0);

impl Kind for Flag {
    type Parsed = bool;
    fn expected(&self) -> String {
        "true or false".into()
    }
    fn parse(&self, value: &Value) -> Option<bool> {
        value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok())
    }
    fn write(&self, flag: &bool) -> Value {
        (*flag).into()
    }
}

impl Kind for Weight {
    type Parsed = f64;
    fn expected(&self) -> String {
        NOT_NEGATIVE.expected()
    }
    fn parse(&self, value: &Value) -> Option<f64> {
        NOT_NEGATIVE.parse(value).or(Flag.parse(value).map(f64::from))
    }
    fn write(&self, weight: &f64) -> Value {
        (*weight).into()
    }
}

impl Kind for Text {
    type Parsed = String;
    fn expected(&self) -> String {
        "a string that is not empty".into()
    }
    fn parse(&self, value: &Value) -> Option<String> {
        // `--set name=2024` cannot say that it means a string.
        let number = || value.as_integer().map(|number| number.to_string());
        value.as_str().filter(|text| !text.is_empty()).map(str::to_owned).or_else(number)
    }
    fn write(&self, text: &String) -> Value {
        text.as_str().into()
    }
}

impl Kind for Count {
    type Parsed = usize;
    fn expected(&self) -> String {
        match *self.0.end() as i64 {
            i64::MAX => format!("a whole number, {} or more", self.0.start()),
            limit => format!("a whole number from {} to the limit of {limit}", self.0.start()),
        }
    }
    fn parse(&self, value: &Value) -> Option<usize> {
        let whole =
            || value.as_float().filter(|x| x.fract() == 0.0 && x.abs() < 1e15).map(|x| x as i64);
        usize::try_from(value.as_integer().or_else(whole)?)
            .ok()
            .filter(|count| self.0.contains(count))
    }
    fn write(&self, count: &usize) -> Value {
        (*count as i64).into()
    }
}

impl Kind for Number {
    type Parsed = f64;
    fn expected(&self) -> String {
        self.0.into()
    }
    fn parse(&self, value: &Value) -> Option<f64> {
        let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        number.filter(|&x| (x as f32).is_finite() && self.1(x))
    }
    fn write(&self, number: &f64) -> Value {
        (*number).into()
    }
}

impl<T: Copy + PartialEq> Kind for Choice<T> {
    type Parsed = T;
    fn expected(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|(word, _)| format!("\"{word}\"")).collect();
        if let [only] = &words[..] { only.clone() } else { format!("one of {}", words.join(", ")) }
    }
    fn parse(&self, value: &Value) -> Option<T> {
        let word = value.as_str()?;
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, choice)| *choice)
    }
    fn write(&self, choice: &T) -> Value {
        self.0.iter().find(|(_, other)| other == choice).expect("a listed choice").0.into()
    }
    fn help(&self, found: &Value) -> Option<String> {
        let near = nearest(found.as_str()?, self.0.iter().map(|(word, _)| *word))?;
        Some(format!("did you mean \"{near}\"?"))
    }
}

impl<K: Kind> Kind for List<K> {
    type Parsed = Vec<K::Parsed>;
    fn expected(&self) -> String {
        format!("a list in which each item is {}", self.0.expected())
    }
    fn parse(&self, value: &Value) -> Option<Self::Parsed> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| self.0.parse(item)).collect()
    }
    fn write(&self, items: &Self::Parsed) -> Value {
        Value::Array(items.iter().map(|item| self.0.write(item)).collect())
    }
}

impl<'a> Section<'a> {
    /// Reads a whole file, and gives it back resolved.
    pub fn root<T>(
        source: &'a Source,
        table: Table,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Table)> {
        Section::read(source, String::new(), table, read)
    }

    fn read<T>(
        source: &'a Source,
        key: String,
        unread: Table,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Table)> {
        let mut section =
            Section { key, source, unread, resolved: Table::new(), known: Vec::new() };
        let parsed = read(&mut section)?;
        section.refuse_unread()?;
        Ok((parsed, section.resolved))
    }

    /// Fails on the first key that nothing has asked for.
    pub fn refuse_unread(&self) -> Result<()> {
        self.unread.keys().next().map_or(Ok(()), |unknown| Err(self.unknown(unknown, &self.known)))
    }

    /// Fails on a key outside `known`, for where the reading would otherwise trip on its absence.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        let unknown = self.unread.keys().find(|name| !known.contains(&name.as_str()));
        unknown.map_or(Ok(()), |unknown| Err(self.unknown(unknown, known)))
    }

    fn unknown(&self, name: &str, known: &[&str]) -> Error {
        // What other trainers call them.
        let meant = match name {
            "learning_rate" => "lr",
            "weight_decay" => "l2",
            "embedding_dim" => "dim",
            "hidden_units" => "units",
            other => other,
        };
        self.error(name, "unknown key").help(suggest(meant, "keys here", known))
    }

    pub fn error(&self, name: &str, message: impl Into<String>) -> Error {
        let key = if name.is_empty() { self.key.clone() } else { join(&self.key, name) };
        self.source.error(&key, message)
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.unread.get(name).is_some_and(Value::is_table)
    }

    /// Replaces a value in the resolved file.
    pub fn record<K: Kind>(&mut self, name: &str, kind: K, parsed: &K::Parsed) {
        self.resolved.insert(name.to_owned(), kind.write(parsed));
    }

    pub fn optional<K: Kind>(&mut self, name: &'static str, kind: K) -> Result<Option<K::Parsed>> {
        self.known.push(name);
        let Some(value) = self.unread.remove(name) else { return Ok(None) };
        let Some(parsed) = kind.parse(&value) else {
            let found: String = value.to_string().chars().take(80).collect();
            let error = self.error(name, format!("expected {}, found {found}", kind.expected()));
            return Err(Error { help: kind.help(&value), ..error });
        };
        self.record(name, kind, &parsed);
        Ok(Some(parsed))
    }

    pub fn or<K: Kind>(
        &mut self,
        name: &'static str,
        kind: K,
        default: K::Parsed,
    ) -> Result<K::Parsed> {
        self.resolved.insert(name.to_owned(), kind.write(&default));
        Ok(self.optional(name, kind)?.unwrap_or(default))
    }

    pub fn required<K: Kind>(&mut self, name: &'static str, kind: K) -> Result<K::Parsed> {
        let expected = kind.expected();
        self.optional(name, kind)?.ok_or_else(|| {
            match nearest(name, self.unread.keys().map(String::as_str)) {
                Some(typo) => {
                    self.error(typo, "unknown key").help(format!("did you mean `{name}`?"))
                }
                None => self.error(name, "missing").help(format!("add `{name}`: {expected}")),
            }
        })
    }

    /// Lets `name = value` stand for `name = { inner = value }`.
    pub fn shorthand(&mut self, name: &str, inner: &str) {
        if let Some(value) = self.unread.get_mut(name).filter(|value| !value.is_table()) {
            *value = Table::from_iter([(inner.to_owned(), value.clone())]).into();
        }
    }

    /// Reads an inner table, which is empty if it is absent.
    pub fn table<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.known.push(name);
        self.inner(name, read)
    }

    pub fn optional_table<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.known.push(name);
        self.has(name).then(|| self.inner(name, read)).transpose()
    }

    /// Reads a table of tables that the user names.
    pub fn entries<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(&str, &mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.table(name, |section| {
            let names: Vec<String> = section.unread.keys().cloned().collect();
            let entry = |name: &String| {
                if name.is_empty() || name.len() > 200 || name.contains(char::is_control) {
                    return Err(
                        section.error(name, "a name needs 1 to 200 bytes and no control character")
                    );
                }
                section.inner(name, |entry| read(name, entry))
            };
            names.iter().map(entry).collect()
        })
    }

    /// The names in a table of tables that has not been read yet.
    pub fn entry_names(&self, name: &str) -> Vec<String> {
        self.unread
            .get(name)
            .and_then(Value::as_table)
            .map_or(Vec::new(), |table| table.keys().cloned().collect())
    }

    /// One key of an entry in such a table, if it is of this kind.
    pub fn peek<K: Kind>(&self, [table, entry, key]: [&str; 3], kind: K) -> Option<K::Parsed> {
        kind.parse(self.unread.get(table)?.get(entry)?.get(key)?)
    }

    fn inner<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let table = match self.unread.remove(name) {
            None => Table::new(),
            Some(Value::Table(table)) => table,
            Some(other) => {
                let error =
                    self.error(name, format!("expected a table, found {}", other.type_str()));
                return Err(error.help(format!("write `{name} = {{ KEY = VALUE }}`")));
            }
        };
        let (parsed, resolved) = Section::read(self.source, join(&self.key, name), table, read)?;
        self.resolved.insert(name.to_owned(), resolved.into());
        Ok(parsed)
    }
}
