//! The lists as JSON, and what a model's metadata says of its recommendations.

use arrow_array::cast::AsArray;
use arrow_array::{Array, UInt32Array};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use xdl_inference::{Recommendation, SearchMethod};

use super::version::{EXCLUDE, RecommenderVersion};
use crate::instances::put;
use crate::refusal::Refusal;

/// Writes items as a request would give them, with commas between them.
fn put_items(out: &mut Vec<u8>, items: &dyn Array) -> Result<(), ArrowError> {
    if let DataType::Dictionary(_, kind) = items.data_type() {
        return put_items(out, &cast(items, kind)?);
    }
    let kind = items.data_type();
    let is_bytes = kind.is_binary() || matches!(kind, DataType::FixedSizeBinary(_));
    let is_bare = kind.is_numeric() || *kind == DataType::Boolean;
    let bytes = match is_bytes {
        true => cast(items, &DataType::Binary)?,
        false => cast(&cast(items, &DataType::Utf8)?, &DataType::Binary)?,
    };
    for (at, item) in bytes.as_binary::<i32>().iter().flatten().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        match str::from_utf8(item) {
            Ok(_) if is_bare => out.extend(item),
            Ok(text) => put(out, text),
            Err(_) => put(out, &json!({ "b64": BASE64_STANDARD.encode(item) })),
        }
    }
    Ok(())
}

fn rank_version(version: &RecommenderVersion) -> Option<String> {
    version.recommender.ranking().map(|ranking| ranking.checkpoint.manifest.step.to_string())
}

pub(super) fn write(
    version: &RecommenderVersion,
    lists: &[Recommendation],
) -> Result<Vec<u8>, Refusal> {
    let all_items = version.recommender.offer().items();
    let mut out = b"{\"recommendations\":[".to_vec();
    for (row, list) in lists.iter().enumerate() {
        out.extend(if row > 0 { ",{\"items\":[" } else { "{\"items\":[" }.bytes());
        let items = take(all_items, &UInt32Array::from(list.places.clone()), None);
        items.and_then(|items| put_items(&mut out, &items)).map_err(Refusal::unavailable)?;
        out.extend(b"],\"scores\":");
        put(&mut out, &list.scores);
        out.extend(b",\"cold\":");
        put(&mut out, &list.is_cold);
        out.push(b'}');
    }
    out.extend(b"],\"model_version\":");
    put(&mut out, &version.signature.version);
    if let Some(step) = rank_version(version) {
        out.extend(b",\"rank_version\":");
        put(&mut out, &step);
    }
    out.extend(b"}\n");
    Ok(out)
}

/// The key `recommend` of `GET /v1/models/NAME`.
pub(crate) fn metadata(version: &RecommenderVersion) -> Value {
    let recommender = &version.recommender;
    let offer = recommender.offer();
    let inputs = version.signature.inputs.iter().filter(|input| input.name != EXCLUDE);
    let inputs = inputs.map(|input| json!({ "name": input.name, "type": input.kind.to_string() }));
    let mut described = json!({
        "items": offer.offered_items(),
        "inputs": inputs.collect::<Vec<_>>(),
        "needs_one_of": recommender.subjects(),
        "filter_columns": offer.column_names(),
    });
    let method = offer.search_method();
    described["search"] = match method {
        SearchMethod::Exact => "exact",
        SearchMethod::Building => "building",
        SearchMethod::Index { .. } => "index",
    }
    .into();
    described["recall"] = method.recall().into();
    if let Some(ranking) = recommender.ranking() {
        described["rank"] =
            json!({ "name": ranking.network.model.name, "model_version": rank_version(version) });
    }
    described
}
