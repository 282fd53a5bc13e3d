//! The numbers of a point in `metrics.jsonl`, by tag.

use serde_json::Value;

/// A point's key, and the tag of its number or the start of those of the numbers within it.
const TAGS: [(&str, &str); 11] = [
    ("loss", "train/loss"),
    ("losses", "losses"),
    ("eval", "eval"),
    ("running", "running"),
    ("learning_rate", "learning_rate"),
    ("gradient_norm", "train/gradient_norm"),
    ("samples_per_second", "train/samples_per_second"),
    ("table_rows", "table_rows"),
    ("lag_messages", "kafka/lag_messages"),
    ("skipped_rows", "kafka/skipped_rows"),
    ("held_back", "gate/held_back"),
];

pub(crate) fn scalars(point: &Value) -> Vec<(String, f64)> {
    fn add(all: &mut Vec<(String, f64)>, tag: String, value: &Value) {
        if let Some(inner) = value.as_object() {
            for (key, value) in inner {
                add(all, format!("{tag}/{key}"), value);
            }
        } else if let Some(number) = value.as_f64() {
            all.push((tag, number));
        }
    }
    let mut all = Vec::new();
    for (key, tag) in TAGS {
        add(&mut all, tag.into(), &point[key]);
    }
    all
}

/// The step and the number of each point that has one under these keys.
pub(crate) fn series(points: &[Value], keys: &[&str]) -> Vec<[f64; 2]> {
    let pair = |point: &Value| {
        Some([point["step"].as_f64()?, keys.iter().fold(point, |value, key| &value[key]).as_f64()?])
    };
    points.iter().filter_map(pair).collect()
}
