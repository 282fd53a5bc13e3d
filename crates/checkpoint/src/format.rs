//! The version of the stored format, and how the manifests of earlier ones are read as today's.

use serde_json::{Map, Value, json};

/// The version that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 6;

/// Format 1 hashed a UUID as its bytes and a folder's `07` as text, and only its columns' types show
/// where that may have happened. Its half-learnt files went by the manifest's own model and cursor.
pub(crate) fn from_format_1(manifest: &mut Value) {
    // The types are those of its first files. Later ones, or an earlier run's, may have had a `07`.
    let is_partial =
        manifest["model"].as_str().is_some_and(|model| model.contains("\nfollow = true"))
            || !manifest["origin"].is_null();
    let mut spellings = Map::new();
    for (column, kind) in manifest["inputs"].as_object().into_iter().flatten() {
        let kind = kind.as_str().unwrap_or_default();
        if kind.contains("binary") {
            spellings.insert(column.clone(), "bytes".into());
        } else if kind.contains("string") || (is_partial && kind.contains("int64")) {
            spellings.insert(column.clone(), "text".into());
        }
    }
    manifest["spellings"] = spellings.into();

    let remaining = manifest["cursor"]["remaining"].clone();
    if let Some(round) = manifest.pointer_mut("/followed/round").filter(|round| !round.is_null()) {
        *round = json!({ "plan": round.take(), "order": null, "remaining": remaining });
    }
}
