//! What follows a finished run, with the checkpoint that it stands for: its test rows are scored, once,
//! and its features are ranked for the report.
//!
//! That happens after the summary is written and the workers have gone, so a failure here costs no
//! training, and the same command takes it up again.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, Manifest, Metrics, RunFolder};
use xdl_data::Plan;
use xdl_inference::{ImportanceBudget, Predictor};
use xdl_kernels::Pool;

use crate::importance::{store_importance, stored_importance};
use crate::{Error, Job, Summary};

const TEST: &str = "test.json";
/// Of the checkpoint's tables, in memory at a time. The servers may still hold theirs.
const MOST_TABLE_BYTES: u64 = 256 << 20;
/// Features are ranked only where the tables load in a moment, and on so many rows.
const MOST_RANKED_BYTES: u64 = 64 << 20;
const LEAST_RANKED_ROWS: u64 = 200;
const MOST_RANKED_ROWS: u64 = 10_000;
/// Scoring a row is about a third of training on it, so this adds a few percent to a run.
const SAMPLES_FOR_A_SCORED_ROW: u64 = 10;
const LEAST_RANKING_WORK: u64 = 200_000;

/// `test.json`.
#[derive(Serialize, Deserialize)]
struct Tested {
    /// Its fingerprint.
    checkpoint: String,
    rows: TestRows,
    metrics: Metrics,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct TestRows {
    /// Each one's path and fingerprint.
    files: Vec<(PathBuf, String)>,
    negatives_kept: Option<f64>,
}

/// One that does not read is scored again.
fn stored(run: &RunFolder, manifest: &Manifest) -> Option<Tested> {
    let tested: Tested = run.root.read_json(TEST).ok()??;
    (tested.checkpoint == manifest.fingerprint()).then_some(tested)
}

/// Those of this checkpoint, if it has been tested.
pub(crate) fn test_metrics(run: &RunFolder, manifest: &Manifest) -> Metrics {
    stored(run, manifest).map(|tested| tested.metrics).unwrap_or_default()
}

fn test(
    job: &Job,
    plan: &Plan,
    run: &RunFolder,
    checkpoint: &Checkpoint,
    pool: &Arc<Pool>,
) -> Result<Metrics, Error> {
    let rows = TestRows {
        files: plan
            .files
            .iter()
            .map(|file| (file.path.clone(), file.stamp.fingerprint.clone()))
            .collect(),
        negatives_kept: job.model().data.negatives_kept.as_ref().and_then(|kept| kept.test),
    };
    if let Some(tested) = stored(run, &checkpoint.manifest).filter(|tested| tested.rows == rows) {
        return Ok(tested.metrics);
    }
    tracing::info!("scoring the {} rows of data.test", plan.rows());
    let files = plan.all_listed();
    let mut predictor = Predictor::for_files(checkpoint.clone(), &files, MOST_TABLE_BYTES, pool)?;
    if let Some(share) = rows.negatives_kept {
        predictor.set_negatives_kept(share)?;
    }
    let metrics = predictor.evaluate(&files, &|_, _| ())?.metrics(&job.model().tasks);
    let tested = Tested { checkpoint: checkpoint.manifest.fingerprint(), rows, metrics };
    run.root.write_json(TEST, &tested)?;
    Ok(tested.metrics)
}

/// A first look at the importances, where that costs little beside the training.
fn rank_features(
    job: &Job,
    run: &RunFolder,
    checkpoint: Checkpoint,
    pool: &Arc<Pool>,
) -> Result<(), Error> {
    let manifest = &checkpoint.manifest;
    let Some(plan) = job.eval.clone().filter(|plan| plan.rows() >= LEAST_RANKED_ROWS) else {
        return Ok(());
    };
    let model = job.model();
    let is_small = manifest.tables.values().map(|size| size.bytes).sum::<u64>()
        <= MOST_RANKED_BYTES
        && model.server_towers.is_empty();
    if !is_small || stored_importance(run)?["step"] == manifest.step {
        return Ok(());
    }
    let features = (model.sparse.len() + model.dense.len()) as u64;
    let most_rows =
        (manifest.samples.max(LEAST_RANKING_WORK) / SAMPLES_FOR_A_SCORED_ROW / features)
            .min(MOST_RANKED_ROWS);
    if most_rows < LEAST_RANKED_ROWS {
        return Ok(());
    }
    let budget = ImportanceBudget { most_rows, most_scored_rows: u64::MAX, seed: model.seed };
    let mut predictor = Predictor::for_files(checkpoint, &[], u64::MAX, pool)?;
    // These rows are weighted as in the run's own evaluations.
    Arc::make_mut(&mut predictor.network.model).data = model.data.clone();
    let data =
        if model.data.eval.is_empty() { &["the holdout".to_owned()][..] } else { &model.data.eval };
    store_importance(run, &predictor.importance_on(plan, data, budget, &|_, _| ())?)
}

/// Completes the `summary` of a run that has ended. The caller holds the run's lock.
pub fn close(
    job: &Job,
    run: &RunFolder,
    summary: Summary,
    pool: &Arc<Pool>,
) -> Result<Summary, Error> {
    if summary.status != "finished" {
        return Ok(summary);
    }
    let checkpoint = run.required(summary.best_step.unwrap_or(summary.steps))?;
    let mut closed = summary.clone();
    if let Some(plan) = &job.test {
        closed.test = test(job, plan, run, &checkpoint, pool).map_err(|error| {
            let note =
                "the run has finished and is saved; the same command scores the test rows again";
            Error::Other(format!("data.test: {error}\n  note: {note}"))
        })?;
    } else if !closed.test.is_empty() {
        run.root.remove(TEST)?;
        closed.test.clear();
    }
    if closed != summary {
        closed.write(run)?;
    }
    if let Err(error) = rank_features(job, run, checkpoint, pool) {
        tracing::warn!("the report has no importances: {error}");
    }
    Ok(closed)
}
