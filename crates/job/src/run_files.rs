//! The files at the top of a run's folder: their names, and how they are read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xdl_checkpoint::{
    Checked, FeatureStats, Folder, Manifest, Metrics, Origin, RunFolder, SideTableCopies,
    SideTableCopy,
};
use xdl_data::Plan;
use xdl_spec::Model;

use crate::error::Error;

pub(crate) const MODEL: &str = "model.toml";
pub(crate) const PLANS: &str = "data.json";
pub(crate) const TEST: &str = "test.json";
pub(crate) const IMPORTANCE: &str = "importance.json";
pub(crate) const REPORT: &str = "report.html";
pub const METRICS: &str = "metrics.jsonl";

/// The model file that the run's coordinator has stored.
pub(crate) fn stored_model_file(run: &RunFolder) -> Result<Model, Error> {
    let bytes =
        run.root.read(MODEL)?.ok_or_else(|| run.root.damaged(MODEL, "the file is missing"))?;
    Ok(Model::parse_stored(&String::from_utf8_lossy(&bytes), &run.root.path(MODEL))?)
}

/// `data.json`: the data that the run began with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plans {
    pub train: Plan,
    pub eval: Option<Plan>,
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub features: BTreeMap<String, FeatureStats>,
    #[serde(default)]
    pub lookups: SideTableCopies,
    #[serde(default)]
    pub catalogue: Option<SideTableCopy>,
}

pub(crate) fn stored_plans(run: &RunFolder) -> Result<Plans, xdl_checkpoint::Error> {
    let plans: Plans =
        run.root.read_json(PLANS)?.ok_or_else(|| run.root.damaged(PLANS, "the file is missing"))?;
    let has_its_rows = plans.train.rows() > 0 || plans.train.files.is_empty();
    if !has_its_rows || !plans.eval.iter().chain([&plans.train]).all(Plan::is_consistent) {
        return Err(run.root.damaged(PLANS, "its rows lie outside its files"));
    }
    Ok(plans)
}

/// Fails if the list of the run's data, which a resume needs, does not read.
pub fn verify_plans(run: &RunFolder) -> Result<(), xdl_checkpoint::Error> {
    stored_plans(run).map(drop)
}

/// `test.json`: one checkpoint's metrics on the test rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct TestResult {
    /// The checkpoint's fingerprint.
    pub checkpoint: String,
    pub rows: TestRows,
    pub metrics: Metrics,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct TestRows {
    /// Each file's path and fingerprint.
    pub files: Vec<(PathBuf, String)>,
    pub negatives_kept: Option<f64>,
}

/// `None` if this checkpoint has not been tested, or the file does not read.
pub(crate) fn stored_test(run: &RunFolder, manifest: &Manifest) -> Option<TestResult> {
    let result: TestResult = run.root.read_json(TEST).ok()??;
    (result.checkpoint == manifest.fingerprint()).then_some(result)
}

/// `importance.json`, or null if there is none that can be read.
pub(crate) fn stored_importance(run: &RunFolder) -> Result<Value, Error> {
    let bytes = run.root.read(IMPORTANCE)?.unwrap_or_default();
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}

/// The points of `metrics.jsonl`, without a line that a crash has cut short. Each is parsed only when
/// it is reached, since a run that learns all day has very many.
pub fn stored_points(
    folder: &Folder,
) -> Result<impl Iterator<Item = Value> + use<>, xdl_storage::Error> {
    let mut rest = folder.read(METRICS)?.unwrap_or_default();
    let lines = std::iter::from_fn(move || {
        let end = rest.iter().position(|&byte| byte == b'\n')?;
        Some(rest.split_to(end + 1))
    });
    Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
}
