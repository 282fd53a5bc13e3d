//! `--set KEY=VALUE`, which overrides a key of the model file.

use toml::{Table, Value};

use crate::error::{Error, Result};
use crate::mode_names::{is_mode_setting, stated_mode};

/// A file gives only one key of each pair, so a flag that sets one drops the file's other.
const ALTERNATIVES: [Alternatives; 3] = [
    Alternatives { section: "data", keys: ["eval", "holdout"] },
    Alternatives { section: "train", keys: ["epochs", "max_steps"] },
    Alternatives { section: "checkpoint", keys: ["every_steps", "every_seconds"] },
];

struct Alternatives {
    section: &'static str,
    keys: [&'static str; 2],
}

/// Applies one flag to the file's table, and returns the dotted key that it set.
///
/// `earlier` are the dotted keys that the flags before it have set, which it never drops.
pub(crate) fn apply_override(root: &mut Table, flag: &str, earlier: &[String]) -> Result<String> {
    let (key, text) = flag.split_once('=').ok_or_else(|| usage(flag))?;
    let path = parse_path(key).ok_or_else(|| usage(flag))?;
    let value = parse_value(flag, text.trim())?;

    let (name, parents) = path.split_last().ok_or_else(|| usage(flag))?;
    let mut table = root;
    for parent in parents {
        let Value::Table(inner) = table.entry(parent).or_insert_with(|| Table::new().into()) else {
            let message = format!("`{parent}` has no keys inside it");
            return Err(error(flag, message).help("set it as a whole"));
        };
        table = inner;
    }
    if let [section] = parents {
        drop_replaced_keys(table, section, name, &value, earlier);
    }
    table.insert(name.clone(), value);
    Ok(path.join("."))
}

/// Drops from `table`, which is the file's `[section]`, what `name = value` makes wrong.
fn drop_replaced_keys(
    table: &mut Table,
    section: &str,
    name: &str,
    value: &Value,
    earlier: &[String],
) {
    let is_from_file = |key: &str| !earlier.contains(&format!("{section}.{key}"));
    for alternatives in ALTERNATIVES {
        if alternatives.section != section || !alternatives.keys.contains(&name) {
            continue;
        }
        for other in alternatives.keys {
            if other != name && is_from_file(other) {
                table.remove(other);
            }
        }
    }
    if section == "data" && name == "eval" && !table.contains_key("holdout") {
        table.remove("holdout_parts");
    }
    if section == "train"
        && name == "mode"
        && stated_mode(table.get("mode")) != stated_mode(Some(value))
    {
        table.retain(|key, _| !(is_mode_setting(key) && is_from_file(key)));
    }
}

/// Splits a dotted key by TOML's rules, under which a quoted name may hold a dot.
fn parse_path(key: &str) -> Option<Vec<String>> {
    let mut path = Vec::new();
    let mut nested = Value::Table(format!("{key} = 0").parse().ok()?);
    while let Value::Table(table) = nested {
        let (name, inner) = table.into_iter().next()?;
        path.push(name);
        nested = inner;
    }
    Some(path)
}

/// Text that is not a TOML value is a string, and so is a date.
fn parse_value(flag: &str, text: &str) -> Result<Value> {
    let is_bracketed = text.starts_with(['[', '{']) && text.ends_with([']', '}']);
    match text.parse::<Value>() {
        Ok(Value::Datetime(_)) => Ok(text.into()),
        Ok(value) => Ok(value),
        Err(invalid) if is_bracketed => {
            let help =
                "quote it for the shell, and its strings too: --set 'layers.logit.inputs=[\"a\"]'";
            Err(error(flag, format!("not a TOML value: {}", invalid.message())).help(help))
        }
        Err(_) => Ok(text.into()),
    }
}

fn usage(flag: &str) -> Error {
    error(flag, "not KEY=VALUE with a dotted key").help("for example, --set train.epochs=3")
}

fn error(flag: &str, message: impl Into<String>) -> Error {
    Error::at(format!("--set {flag}"), message)
}
