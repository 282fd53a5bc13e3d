//! Reads the manifests of earlier formats as today's.

use serde_json::{Map, Value, json};

/// Format 1 hashed a UUID as its bytes and a folder's `07` as text, and only its columns' types show
/// where that may have happened. Its half-learnt files went by the manifest's own model and cursor.
pub(crate) fn from_format_1(manifest: &mut Value) {
    // The types are those of its first files. Later ones, or an earlier run's, may have had a `07`.
    let is_partial =
        manifest["model"].as_str().is_some_and(|model| model.contains("\nfollow = true"))
            || !manifest["origin"].is_null();
    let spelling = |(column, kind): (&String, &Value)| {
        let kind = kind.as_str()?;
        let mut spellings = [("binary", "bytes"), ("string", "text")]
            .into_iter()
            .chain(is_partial.then_some(("int64", "text")));
        let (_, spelling) = spellings.find(|(value, _)| kind.contains(value))?;
        Some((column.clone(), spelling.into()))
    };
    let inputs = manifest["inputs"].as_object().into_iter().flatten();
    manifest["spellings"] = inputs.filter_map(spelling).collect::<Map<_, _>>().into();

    let remaining = manifest["cursor"]["remaining"].clone();
    if let Some(round) = manifest.pointer_mut("/followed/round").filter(|round| !round.is_null()) {
        *round = json!({ "plan": round.take(), "order": null, "remaining": remaining });
    }
}
