//! What follows a finished run, with the checkpoint that it stands for: its test rows are scored, once,
//! and its features are ranked for the report.
//!
//! That happens after the summary is written and the workers have gone, so a failure here costs no
//! training, and the same command takes it up again.

use std::sync::Arc;

use xdl_checkpoint::{Checked, Checkpoint, Metrics, RunFolder};
use xdl_data::{DataFile, Joins, Plan};
use xdl_inference::{Importance, ImportanceBudget, Network, Predictor};
use xdl_kernels::Pool;
use xdl_spec::Module;

use crate::error::Error;
use crate::job::Job;
use crate::run_files::{IMPORTANCE, TEST, TestResult, TestRows, stored_importance, stored_test};
use crate::summary::{Summary, stored_summary};

/// The most of the checkpoint's tables that is in memory at a time. The servers may still hold theirs.
const MOST_TABLE_BYTES: u64 = 256 << 20;
/// Features are ranked only where the tables load in a moment, and on so many rows.
const MOST_RANKED_BYTES: u64 = 64 << 20;
const LEAST_RANKED_ROWS: u64 = 200;
const MOST_RANKED_ROWS: u64 = 10_000;
/// Scoring a row is about a third of training on it, so this adds a few percent to a run.
const SAMPLES_FOR_A_SCORED_ROW: u64 = 10;
const LEAST_RANKING_WORK: u64 = 200_000;

/// Completes the `summary` of a run that has ended. The caller holds the run's lock.
pub fn close_run(
    job: &Job,
    run: &RunFolder,
    summary: Summary,
    pool: &Arc<Pool>,
) -> Result<Summary, Error> {
    if !summary.is_finished() {
        return Ok(summary);
    }
    let checkpoint = run.required(summary.reported_step())?;
    check_modules(job, &checkpoint)?;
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

/// Scoring imports the classes that the checkpoint names, and the user has asked only for the job's.
fn check_modules(job: &Job, checkpoint: &Checkpoint) -> Result<(), Error> {
    let stored = Network::for_scoring(checkpoint, None)?;
    for (layer, module) in stored.model.modules() {
        let is_same = |own: &Module| own.class == module.class && own.args == module.args;
        if !job.model().modules().any(|(_, own)| is_same(own)) {
            return Err(Error::Other(format!(
                "in the checkpoint of step {}, the layer `{layer}` is a call of {} that this model does not make\n  help: that checkpoint is from another run; train in a new folder",
                checkpoint.manifest.step, module.class
            )));
        }
    }
    Ok(())
}

/// Training's joins, with the side tables that the checkpoint has.
fn joins_of(job: &Job, run: &RunFolder, checkpoint: &Checkpoint) -> Result<Arc<Joins>, Error> {
    Ok(job.loaded_tables.load_copies(&job.network, run, &checkpoint.manifest.lookups)?.joins)
}

fn test(
    job: &Job,
    plan: &Plan,
    run: &RunFolder,
    checkpoint: &Checkpoint,
    pool: &Arc<Pool>,
) -> Result<Metrics, Error> {
    let identity = |file: &DataFile| (file.path.clone(), file.stamp.fingerprint.clone());
    let rows = TestRows {
        files: plan.files.iter().map(identity).collect(),
        negatives_kept: job.model().data.negatives_kept.as_ref().and_then(|kept| kept.test),
    };
    if let Some(result) = stored_test(run, &checkpoint.manifest)
        && result.rows == rows
    {
        return Ok(result.metrics);
    }
    tracing::info!("scoring the {} rows of data.test", plan.rows());
    let files = plan.all_listed();
    let joins = joins_of(job, run, checkpoint)?;
    let mut predictor =
        Predictor::for_files(checkpoint.clone(), &joins, &files, MOST_TABLE_BYTES, pool)?;
    if let Some(share) = rows.negatives_kept {
        predictor.set_negatives_kept(share)?;
    }
    let metrics = predictor.evaluate(&files, &|_, _| ())?.metrics(&job.model().tasks);
    let result = TestResult { checkpoint: checkpoint.manifest.fingerprint(), rows, metrics };
    run.root.write_json(TEST, &result)?;
    Ok(result.metrics)
}

/// A first look at the importances, where that costs little beside the training.
fn rank_features(
    job: &Job,
    run: &RunFolder,
    checkpoint: Checkpoint,
    pool: &Arc<Pool>,
) -> Result<(), Error> {
    let model = job.model();
    let manifest = &checkpoint.manifest;
    let Some(plan) = job.eval.clone().filter(|plan| plan.rows() >= LEAST_RANKED_ROWS) else {
        return Ok(());
    };
    if !model.has_importances() {
        return Ok(());
    }
    let table_bytes: u64 = manifest.tables.values().map(|size| size.bytes).sum();
    let is_small = table_bytes <= MOST_RANKED_BYTES && model.server_towers.is_empty();
    if !is_small || stored_importance(run)?["step"] == manifest.step {
        return Ok(());
    }
    let features = (model.sparse.len() + model.dense.len()) as u64;
    let scored_rows = manifest.samples.max(LEAST_RANKING_WORK) / SAMPLES_FOR_A_SCORED_ROW;
    let most_rows = (scored_rows / features).min(MOST_RANKED_ROWS);
    if most_rows < LEAST_RANKED_ROWS {
        return Ok(());
    }
    let budget = ImportanceBudget { most_rows, most_scored_rows: u64::MAX, seed: model.seed };
    let joins = joins_of(job, run, &checkpoint)?;
    let mut predictor = Predictor::for_files(checkpoint, &joins, &[], u64::MAX, pool)?;
    // These rows are weighted as in the run's own evaluations.
    Arc::make_mut(&mut predictor.network.model).data = model.data.clone();
    let holdout = ["the holdout".to_owned()];
    let data_names = if model.data.eval.is_empty() { &holdout[..] } else { &model.data.eval };
    store_importance(run, &predictor.importance_on(plan, data_names, budget, &|_, _| ())?)
}

/// Writes `importance.json`, and the report again if the run has ended.
pub fn store_importance(run: &RunFolder, importance: &Importance) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(importance).expect("plain data");
    run.root.write(IMPORTANCE, text + "\n")?;
    match stored_summary(run)? {
        Some(summary) => summary.write_report(run),
        None => Ok(()),
    }
}
