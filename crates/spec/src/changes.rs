//! How two model files differ, key by key.

use std::fmt;

use toml::{Table, Value};

use crate::Model;
use crate::source::{join, within};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub key: String,
    before: Option<Value>,
    after: Option<Value>,
}

impl Change {
    /// Whether the key is `parent` or lies inside it.
    pub fn is_within(&self, parent: &str) -> bool {
        within(&self.key, parent)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [before, after] = [&self.before, &self.after]
            .map(|value| value.as_ref().map_or("not set".into(), Value::to_string));
        write!(f, "was {before} and is now {after}")
    }
}

impl Model {
    /// Compares the resolved files, so that order, comments and spelt-out defaults do not count.
    pub fn changes_since(&self, earlier: &Model) -> Vec<Change> {
        let mut changes = Vec::new();
        compare("", &earlier.resolved, &self.resolved, &mut changes);
        changes
    }
}

fn compare(prefix: &str, before: &Table, after: &Table, changes: &mut Vec<Change>) {
    for name in after.keys().chain(before.keys().filter(|name| !after.contains_key(*name))) {
        let key = join(prefix, name);
        match (before.get(name), after.get(name)) {
            (Some(Value::Table(before)), Some(Value::Table(after))) => {
                compare(&key, before, after, changes)
            }
            (before, after) if before == after => {}
            (before, after) => {
                changes.push(Change { key, before: before.cloned(), after: after.cloned() })
            }
        }
    }
}
