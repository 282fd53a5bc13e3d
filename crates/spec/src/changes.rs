//! How two model files differ, key by key.

use std::fmt;

use toml::{Table, Value};

use crate::model::Model;
use crate::model_file::within;
use crate::modules::are_alike_probes;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub key: String,
    path: Vec<String>,
    before: Option<Value>,
    after: Option<Value>,
}

impl Change {
    pub fn is_removal(&self) -> bool {
        self.after.is_none()
    }

    /// The keys within `[tables]` or a `[sparse]` entry, if that is where it lies.
    pub fn table_setting(&self) -> Option<&[String]> {
        match self.path[0].as_str() {
            "tables" => self.path.get(1..),
            "sparse" => self.path.get(2..),
            _ => None,
        }
    }

    /// Whether it is the `path` of a lookup.
    pub fn moves_lookup(&self) -> bool {
        matches!(&self.path[..], [section, _, key] if section == "lookups" && key == "path")
    }

    /// If it is a probe that has changed: the key that names its code.
    pub fn edited_code(&self) -> Option<String> {
        match self.path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["layers", layer, "trace", "probe"] => Some(format!("layers.{layer}.module")),
            ["tasks", task, "loss_probe"] => Some(format!("tasks.{task}.loss_function")),
            _ => None,
        }
    }

    fn is_rounding(&self) -> bool {
        let Some(before) = &self.before else { return false };
        let Some(after) = &self.after else { return false };
        self.edited_code().is_some() && are_alike_probes(before, after)
    }

    /// Whether the key is `parent` or lies inside it.
    pub fn is_within(&self, parent: &str) -> bool {
        within(&self.key, parent)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show = |value: &Option<Value>| match value {
            Some(value) => value.to_string(),
            None => "not set".to_owned(),
        };
        write!(f, "was {} and is now {}", show(&self.before), show(&self.after))
    }
}

impl Model {
    /// Compares the resolved files, so that order, comments and spelt-out defaults do not count.
    pub fn changes_since(&self, earlier: &Model) -> Vec<Change> {
        let mut changes = Vec::new();
        compare(&[], &earlier.resolved, &self.resolved, &mut changes);
        changes.retain(|change| !change.is_rounding());
        changes
    }
}

fn compare(parents: &[String], before: &Table, after: &Table, changes: &mut Vec<Change>) {
    let removed = before.keys().filter(|name| !after.contains_key(*name));
    for name in after.keys().chain(removed) {
        let path = [parents, std::slice::from_ref(name)].concat();
        match (before.get(name), after.get(name)) {
            (Some(Value::Table(before)), Some(Value::Table(after))) => {
                compare(&path, before, after, changes)
            }
            (before, after) if before == after => {}
            (before, after) => changes.push(Change {
                key: path.join("."),
                path,
                before: before.cloned(),
                after: after.cloned(),
            }),
        }
    }
}
