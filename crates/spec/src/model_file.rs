//! A model file's text and its `--set` flags, as one TOML table that knows where each key is from.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use toml::de::DeTable;
use toml::{Table, Value};

use crate::error::{Error, Result};
use crate::overrides::apply_override;

#[derive(Clone, Debug)]
pub(crate) struct ModelFile {
    pub path: PathBuf,
    /// The line of each dotted key in the text.
    lines: HashMap<String, usize>,
    /// The dotted keys that flags have set.
    overridden: Vec<String>,
    stated: Arc<Table>,
}

impl ModelFile {
    pub fn parse(text: &str, path: &Path, overrides: &[String]) -> Result<ModelFile> {
        let newlines: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line_at = |offset: usize| 1 + newlines.partition_point(|&newline| newline < offset);
        let invalid = |error: toml::de::Error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let quoted: String =
                text.lines().nth(line - 1).unwrap_or("").chars().take(120).collect();
            let place = format!("{}:{line}: {}", path.display(), quoted.trim());
            Error::at(place, format!("not valid TOML: {}", error.message()))
        };

        let with_offsets = DeTable::parse(text).map_err(invalid)?;
        let mut lines = HashMap::new();
        record_lines(&mut lines, "", with_offsets.get_ref(), &line_at);

        let mut table = text.parse().map_err(invalid)?;
        let mut overridden = Vec::new();
        for flag in overrides {
            let key = apply_override(&mut table, flag, &overridden)?;
            overridden.push(key);
        }
        Ok(ModelFile { path: path.to_owned(), lines, overridden, stated: Arc::new(table) })
    }

    /// All that the text and the flags say, with no default filled in.
    pub fn stated(&self) -> &Table {
        &self.stated
    }

    /// The value that the text or a flag gives a key, which is named by its parts.
    pub fn stated_value(&self, key: &[&str]) -> Option<&Value> {
        let mut value = self.stated.get(key[0])?;
        for name in &key[1..] {
            value = value.get(name)?;
        }
        Some(value)
    }

    pub fn states(&self, key: &[&str]) -> bool {
        self.stated_value(key).is_some()
    }

    /// An error about a dotted key, placed at the flag or the line that gave it.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        let place = if let Some(flag) = self.flag_for(key) {
            format!("--set {flag}")
        } else if let Some(line) = self.line_for(key) {
            format!("{}:{line}", self.path.display())
        } else {
            self.path.display().to_string()
        };
        Error { key: key.to_owned(), message: message.into(), place, help: None }
    }

    /// The key of the last flag that set `key`, or that made the table `key` by setting one in it.
    fn flag_for(&self, key: &str) -> Option<&String> {
        let is_in_text = self.lines.contains_key(key);
        self.overridden.iter().rfind(|flag| within(key, flag) || (within(flag, key) && !is_in_text))
    }

    /// The line of `key`, or else of the nearest table around it.
    fn line_for(&self, mut key: &str) -> Option<usize> {
        loop {
            if let Some(&line) = self.lines.get(key) {
                return Some(line);
            }
            let (parent, _) = key.rsplit_once('.')?;
            key = parent;
        }
    }

    /// Makes absolute the path that `key` gave. A path in the text starts at the model file's
    /// folder, and one in a flag starts at the working directory.
    pub fn absolute(&self, key: &str, path: &str) -> Result<String> {
        if Path::new(path).is_absolute() || path.contains("://") {
            return Ok(path.to_owned());
        }
        let mut start = PathBuf::from(".");
        if self.flag_for(key).is_none()
            && let Some(folder) = self.path.parent()
        {
            start.push(folder);
        }
        let mut absolute = start
            .canonicalize()
            .map_err(|error| self.error(key, format!("cannot resolve \"{path}\": {error}")))?;
        let mut parts =
            Path::new(path).components().filter(|part| *part != Component::CurDir).peekable();
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            absolute.pop();
        }
        absolute.extend(parts);
        Ok(absolute.to_string_lossy().into_owned())
    }
}

fn record_lines(
    lines: &mut HashMap<String, usize>,
    prefix: &str,
    table: &DeTable,
    line_at: &dyn Fn(usize) -> usize,
) {
    for (name, value) in table {
        let key = join(prefix, name.get_ref());
        if let Some(inner) = value.get_ref().as_table() {
            record_lines(lines, &key, inner, line_at);
        }
        lines.insert(key, line_at(name.span().start));
    }
}

/// The dotted key of `name` in the table `prefix`.
pub(crate) fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}.{name}") }
}

/// Whether `key` is `parent` or lies inside it.
pub(crate) fn within(key: &str, parent: &str) -> bool {
    key.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
