//! A model file's text and its `--set` flags, as one TOML table that knows where each key is from.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use toml::de::DeTable;
use toml::{Table, Value};

use crate::Error;

/// Keys of which a file gives one or the other, so that setting one drops the file's other.
const ALTERNATIVES: [(&str, &str, &str); 3] = [
    ("data", "eval", "holdout"),
    ("train", "epochs", "max_steps"),
    ("checkpoint", "every_steps", "every_seconds"),
];

/// Setting another `train.mode` drops these from the file.
const MODE_SETTINGS: [&str; 4] =
    ["replicas_to_aggregate", "max_staleness", "merge_every", "ako_partitions"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    pub file: PathBuf,
    lines: HashMap<String, usize>,
    /// The dotted keys that flags have set.
    flags: Vec<String>,
    /// All that the file and the flags say, with no default filled in.
    stated: Arc<Table>,
}

impl Source {
    pub fn parse(text: &str, file: &Path, flags: &[String]) -> Result<(Source, Table), Error> {
        let mut source = Source { file: file.to_owned(), ..Source::default() };
        let newlines: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |offset: usize| 1 + newlines.partition_point(|&newline| newline < offset);
        let invalid = |error: toml::de::Error| {
            let line = line(error.span().map_or(0, |span| span.start));
            let quoted: String =
                text.lines().nth(line - 1).unwrap_or("").chars().take(120).collect();
            Error {
                key: String::new(),
                message: format!("not valid TOML: {}", error.message()),
                place: format!("{}:{line}: {}", file.display(), quoted.trim()),
                help: None,
            }
        };
        source.record_lines("", DeTable::parse(text).map_err(invalid)?.get_ref(), &line);
        let mut table = text.parse().map_err(invalid)?;
        flags.iter().try_for_each(|flag| source.set(&mut table, flag))?;
        source.stated = Arc::new(table.clone());
        Ok((source, table))
    }

    fn record_lines(&mut self, prefix: &str, table: &DeTable, line: &dyn Fn(usize) -> usize) {
        for (name, value) in table {
            let key = join(prefix, name.get_ref());
            if let Some(table) = value.get_ref().as_table() {
                self.record_lines(&key, table, line);
            }
            self.lines.insert(key, line(name.span().start));
        }
    }

    fn set(&mut self, root: &mut Table, flag: &str) -> Result<(), Error> {
        let wrong = |message: &str, help: &str| Error {
            key: String::new(),
            message: message.to_owned(),
            place: format!("--set {flag}"),
            help: Some(help.to_owned()),
        };
        let usage =
            || wrong("not KEY=VALUE with a dotted key", "for example, --set train.epochs=3");
        let (key, text) = flag.split_once('=').ok_or_else(usage)?;
        let mut path = Vec::new();
        let mut nested = Value::Table(format!("{key} = 0").parse().map_err(|_| usage())?);
        while let Value::Table(table) = nested {
            let (name, inner) = table.into_iter().next().ok_or_else(usage)?;
            path.push(name);
            nested = inner;
        }
        let text = text.trim();
        let value = match text.parse::<Value>() {
            Ok(Value::Datetime(_)) => text.into(),
            Ok(value) => value,
            Err(error) if text.starts_with(['[', '{']) && text.ends_with([']', '}']) => {
                let help = "quote it for the shell, and its strings too: --set 'layers.logit.inputs=[\"a\"]'";
                return Err(wrong(&format!("not a TOML value: {}", error.message()), help));
            }
            Err(_) => text.into(),
        };

        let (name, parents) = path.split_last().ok_or_else(usage)?;
        let mut table = root;
        for parent in parents {
            let entry = table.entry(parent).or_insert_with(|| Table::new().into());
            let not_a_table =
                || wrong(&format!("`{parent}` has no keys inside it"), "set it as a whole");
            table = entry.as_table_mut().ok_or_else(not_a_table)?;
        }
        for (section, a, b) in
            ALTERNATIVES.into_iter().filter(|(section, ..)| parents == [*section])
        {
            for (_, other) in [(a, b), (b, a)].into_iter().filter(|(this, _)| this == name) {
                if !self.flags.contains(&join(section, other)) {
                    table.remove(other);
                }
            }
        }
        if path == ["data", "eval"] && !table.contains_key("holdout") {
            table.remove("holdout_parts");
        }
        if path == ["train", "mode"] && table.get("mode") != Some(&value) {
            let is_the_files = |key: &str| !self.flags.contains(&join("train", key));
            table.retain(|key, _| !(MODE_SETTINGS.contains(&key) && is_the_files(key)));
        }
        table.insert(name.clone(), value);
        self.flags.push(path.join("."));
        Ok(())
    }

    /// Whether the file or a flag gives this key a value.
    pub fn states(&self, path: &[&str]) -> bool {
        let first = self.stated.get(path[0]);
        path[1..].iter().fold(first, |value, name| value?.get(name)).is_some()
    }

    fn flag_for(&self, key: &str) -> Option<&String> {
        let is_new_parent = |flag: &str| within(flag, key) && !self.lines.contains_key(key);
        self.flags.iter().rfind(|flag| within(key, flag) || is_new_parent(flag))
    }

    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        let mut prefixes = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        let place = match (self.flag_for(key), prefixes.find_map(|key| self.lines.get(key))) {
            (Some(flag), _) => format!("--set {flag}"),
            (None, Some(line)) => format!("{}:{line}", self.file.display()),
            (None, None) => self.file.display().to_string(),
        };
        Error { key: key.to_owned(), message: message.into(), place, help: None }
    }

    /// A path of the file starts at the file, and one of a flag at the working directory.
    pub fn absolute(&self, key: &str, path: &str) -> Result<String, Error> {
        if Path::new(path).is_absolute() || path.contains("://") {
            return Ok(path.to_owned());
        }
        let folder = self.file.parent().filter(|_| self.flag_for(key).is_none());
        let base = Path::new(".").join(folder.unwrap_or(Path::new(""))).canonicalize();
        let mut base =
            base.map_err(|error| self.error(key, format!("cannot resolve \"{path}\": {error}")))?;
        let mut parts =
            Path::new(path).components().filter(|part| *part != Component::CurDir).peekable();
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            base.pop();
        }
        base.extend(parts);
        Ok(base.to_string_lossy().into_owned())
    }
}

pub(crate) fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}.{name}") }
}

/// Whether `key` is `parent` or lies inside it.
pub(crate) fn within(key: &str, parent: &str) -> bool {
    key.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
