//! Reads one TOML table key by key. The table may hold only the keys that its reader asks for.
//!
//! The answers, defaults included, make up the resolved file, in the order in which they were asked
//! for. Checkpoints store and hash that text, so the order of a reader's calls must not change.

use std::marker::PhantomData;

use toml::{Table, Value};

use crate::error::{Error, Result, nearest, suggest};
use crate::keys::{Entries, Includes, Key, Keys, Nested, Subtable, ValueForm, ValueOrSubtable};
use crate::kinds::Kind;
use crate::model_file::{ModelFile, join};

/// A table that is being read, whose keys are declared by `T`.
pub(crate) struct Section<'a, T> {
    reader: Reader<'a>,
    keys: PhantomData<T>,
}

/// What a [`ValueOrSubtable`] key held.
pub(crate) enum Given<V, R> {
    Value(V),
    Table(R),
}

/// What a reader made of a table, and the table with its defaults filled in.
pub(crate) struct Read<R> {
    pub parsed: R,
    pub resolved: Table,
}

impl<'a, T: Keys> Section<'a, T> {
    /// Reads a whole file.
    pub fn read_file<R>(
        file: &'a ModelFile,
        read: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<Read<R>> {
        Section::read(Reader::new(file, String::new(), file.stated().clone()), read)
    }

    fn read<R>(reader: Reader<'a>, read: impl FnOnce(&mut Self) -> Result<R>) -> Result<Read<R>> {
        let mut section = Section { reader, keys: PhantomData };
        let parsed = read(&mut section)?;
        section.refuse_unread()?;
        Ok(Read { parsed, resolved: section.reader.resolved })
    }

    /// Fails on a key that is not declared, before the reading can trip on the one that was meant.
    pub fn refuse_undeclared(&self) -> Result<()> {
        let declared = T::names();
        match self.reader.unread.keys().find(|name| !declared.contains(&name.as_str())) {
            Some(name) => Err(self.reader.unknown(name, &declared)),
            None => Ok(()),
        }
    }
}

impl<'a, T> Section<'a, T> {
    pub fn file(&self) -> &'a ModelFile {
        self.reader.file
    }

    /// The table's place in the file, such as `sparse.history`.
    pub fn dotted_key(&self) -> &str {
        &self.reader.dotted_key
    }

    /// An error about a key of this table, or about the table itself if `name` is empty.
    pub fn error(&self, name: &str, message: impl Into<String>) -> Error {
        self.reader.error(name, message.into())
    }

    /// Fails on the first key that nothing has asked for.
    pub fn refuse_unread(&self) -> Result<()> {
        match self.reader.unread.keys().next() {
            Some(name) => Err(self.reader.unknown(name, &self.reader.asked_for)),
            None => Ok(()),
        }
    }

    /// Whether the table has this key, and nothing has read it yet.
    pub fn has(&self, name: &str) -> bool {
        self.reader.unread.contains_key(name)
    }

    /// The first of `names` that the table has.
    pub fn first_of<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| self.has(name))
    }

    /// Reads a key's value.
    pub fn get<G, F: ValueForm>(&mut self, key: Key<G, F>) -> Result<F::Output>
    where
        T: Includes<G>,
    {
        self.reader.get(key.name, &key.form)
    }

    /// Replaces the value of a key that has been read, in the resolved file.
    pub fn record(&mut self, name: &str, value: impl Into<Value>) {
        self.reader.resolved[name] = value.into();
    }

    /// Makes the path that a key gave absolute, in the resolved file too.
    pub fn absolute_path(&mut self, name: &str, path: &str) -> Result<String> {
        let path = self.file().absolute(&join(self.dotted_key(), name), path)?;
        self.record(name, path.as_str());
        Ok(path)
    }

    /// Makes the paths that a key gave absolute, in the resolved file too.
    pub fn absolute_paths(&mut self, name: &str, paths: &[String]) -> Result<Vec<String>> {
        let key = join(self.dotted_key(), name);
        let mut absolute = Vec::new();
        for path in paths {
            absolute.push(self.file().absolute(&key, path)?);
        }
        self.record(name, absolute.clone());
        Ok(absolute)
    }

    /// Reads a subtable, which is empty if it is absent.
    pub fn table<G, I: Keys, R>(
        &mut self,
        key: Key<G, Subtable<I>>,
        read: impl FnOnce(&mut Section<'a, I>) -> Result<R>,
    ) -> Result<R>
    where
        T: Includes<G>,
    {
        self.reader.asked_for.push(key.name);
        self.reader.subtable(key.name, read)
    }

    /// Reads a subtable if it is there.
    pub fn optional_table<G, I: Keys, R, const IS_OPTIONAL: bool>(
        &mut self,
        key: Key<G, Nested<I, IS_OPTIONAL>>,
        read: impl FnOnce(&mut Section<'a, I>) -> Result<R>,
    ) -> Result<Option<R>>
    where
        T: Includes<G>,
    {
        self.reader.asked_for.push(key.name);
        if !self.has(key.name) {
            return Ok(None);
        }
        self.reader.subtable(key.name, read).map(Some)
    }

    pub fn value_or_table<V, I: Keys, R>(
        &mut self,
        key: Key<T, ValueOrSubtable<V, I>>,
        read: impl FnOnce(&mut Section<'a, I>) -> Result<R>,
    ) -> Result<Given<V, R>> {
        if self.reader.unread.get(key.name).is_some_and(Value::is_table) {
            self.reader.asked_for.push(key.name);
            self.reader.subtable(key.name, read).map(Given::Table)
        } else {
            self.reader.get(key.name, &key.form.value).map(Given::Value)
        }
    }

    /// Reads each entry of a table of tables. `read` gets the entry's name too.
    pub fn entries<I: Keys, R, const IS_REQUIRED: bool>(
        &mut self,
        key: Key<T, Entries<I, IS_REQUIRED>>,
        mut read: impl FnMut(&str, &mut Section<'a, I>) -> Result<R>,
    ) -> Result<Vec<R>> {
        self.column_entries(key, |name, entry| {
            if name.is_empty() || name.len() > 200 || name.contains(char::is_control) {
                return Err(entry.error("", "a name needs 1 to 200 bytes and no control character"));
            }
            read(name, entry)
        })
    }

    /// The same where the entries are named after columns, which may have any name.
    pub fn column_entries<I: Keys, R, const IS_REQUIRED: bool>(
        &mut self,
        key: Key<T, Entries<I, IS_REQUIRED>>,
        mut read: impl FnMut(&str, &mut Section<'a, I>) -> Result<R>,
    ) -> Result<Vec<R>> {
        self.reader.asked_for.push(key.name);
        let mut entries = self.reader.take_table(key.name, None)?;
        let names: Vec<String> = entries.unread.keys().cloned().collect();
        let mut parsed = Vec::new();
        for name in &names {
            parsed.push(entries.subtable(name, |entry| read(name, entry))?);
        }
        self.reader.resolved.insert(key.name.to_owned(), entries.resolved.into());
        Ok(parsed)
    }

    /// The names in a table of tables that has not been read yet.
    pub fn entry_names<I, const IS_REQUIRED: bool>(
        &self,
        key: Key<T, Entries<I, IS_REQUIRED>>,
    ) -> Vec<String> {
        match self.reader.unread.get(key.name) {
            Some(Value::Table(entries)) => entries.keys().cloned().collect(),
            _ => Vec::new(),
        }
    }
}

/// The part of a section that takes keys by name. It is private so that no key is read without its
/// declaration.
struct Reader<'a> {
    file: &'a ModelFile,
    dotted_key: String,
    unread: Table,
    resolved: Table,
    asked_for: Vec<&'static str>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a ModelFile, dotted_key: String, unread: Table) -> Self {
        Reader { file, dotted_key, unread, resolved: Table::new(), asked_for: Vec::new() }
    }

    fn get<F: ValueForm>(&mut self, name: &'static str, form: &F) -> Result<F::Output> {
        self.asked_for.push(name);
        let kind = form.kind();
        let value = match self.unread.remove(name) {
            Some(given) => Some(self.parse(name, kind, &given)?),
            None => form.default(),
        };
        if let Some(value) = &value {
            self.resolved.insert(name.to_owned(), kind.write(value));
        }
        F::output(value).ok_or_else(|| self.missing(name, &kind.expected()))
    }

    fn parse<V>(&self, name: &str, kind: &dyn Kind<Parsed = V>, value: &Value) -> Result<V> {
        let Some(parsed) = kind.parse(value) else {
            let found: String = value.to_string().chars().take(80).collect();
            let error = self.error(name, format!("expected {}, found {found}", kind.expected()));
            return Err(Error { help: kind.help(value), ..error });
        };
        if let Some(refusal) = kind.refusal(&parsed) {
            let error = self.error(name, refusal.message.clone());
            return Err(Error { help: refusal.help.clone(), ..error });
        }
        Ok(parsed)
    }

    fn subtable<I: Keys, R>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Section<'a, I>) -> Result<R>,
    ) -> Result<R> {
        let reader = self.take_table(name, I::shorthand())?;
        let Read { parsed, resolved } = Section::read(reader, read)?;
        self.resolved.insert(name.to_owned(), resolved.into());
        Ok(parsed)
    }

    /// With a `shorthand`, `name = value` stands for `name = { shorthand = value }`.
    fn take_table(&mut self, name: &str, shorthand: Option<&str>) -> Result<Reader<'a>> {
        let table = match (self.unread.remove(name), shorthand) {
            (None, _) => Table::new(),
            (Some(Value::Table(table)), _) => table,
            (Some(value), Some(inner)) => Table::from_iter([(inner.to_owned(), value)]),
            (Some(value), None) => {
                let message = format!("expected a table, found {}", value.type_str());
                let help = format!("write `{name} = {{ KEY = VALUE }}`");
                return Err(self.error(name, message).help(help));
            }
        };
        Ok(Reader::new(self.file, join(&self.dotted_key, name), table))
    }

    fn error(&self, name: &str, message: String) -> Error {
        if name.is_empty() {
            self.file.error(&self.dotted_key, message)
        } else {
            self.file.error(&join(&self.dotted_key, name), message)
        }
    }

    fn missing(&self, name: &str, expected: &str) -> Error {
        match nearest(name, self.unread.keys().map(String::as_str)) {
            Some(typo) => {
                self.error(typo, "unknown key".into()).help(format!("did you mean `{name}`?"))
            }
            None => self.error(name, "missing".into()).help(format!("add `{name}`: {expected}")),
        }
    }

    fn unknown(&self, name: &str, known: &[&str]) -> Error {
        // Other trainers have these names for our keys.
        let meant = match name {
            "learning_rate" => "lr",
            "weight_decay" => "l2",
            "embedding_dim" => "dim",
            "hidden_units" => "units",
            other => other,
        };
        self.error(name, "unknown key".into()).help(suggest(meant, "keys here", known))
    }
}
