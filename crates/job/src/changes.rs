//! Which changes to the model file a stored run can follow, and whether they give it more to do.

use xdl_checkpoint::{Checkpoint, RunFolder};
use xdl_inference::Network;
use xdl_protocol::Ending;
use xdl_spec::{Change, Model};

use crate::error::Error;
use crate::run_files::stored_model_file;
use crate::source::source_of;
use crate::stored_job::complete_from_stored;
use crate::summary::stored_summary;

/// Keys that say how long a run goes on.
const LENGTH_KEYS: [&str; 4] = [
    "train.epochs",
    "train.max_steps",
    "train.early_stopping.patience",
    "train.early_stopping.min_delta",
];
/// Keys that leave the weights alone, but for rounding. `data.train` may name the same files in a new place.
const HARMLESS_KEYS: [&str; 14] = [
    "train.backend",
    "train.device",
    "train.compile",
    "data.test",
    "data.negatives_kept.test",
    "train.max_idle_seconds",
    "train.memory_limit_mib",
    "name",
    "checkpoint",
    "gate",
    "data.train",
    "train.log_every_steps",
    "train.lease_seconds",
    "train.peer_timeout_seconds",
];
/// Keys that the steps still to come can follow.
const TUNING_KEYS: [&str; 18] = [
    "data.calibrate",
    "optimizer.average_steps",
    "train.precision",
    "train.wire_precision",
    "train.mode",
    "train.max_staleness",
    "train.overlap",
    "train.merge_every",
    "train.ako_partitions",
    "train.replicas_to_aggregate",
    "optimizer.clip_norm",
    "optimizer.dense.lr",
    "optimizer.dense.l2",
    "optimizer.dense.schedule",
    "optimizer.sparse.lr",
    "optimizer.sparse.l2",
    "optimizer.sparse.schedule",
    "train.eval_every_steps",
];

/// The same among the keys of a table.
const TABLE_TUNING_KEYS: [&str; 4] = ["l2", "admit_after", "expire_after_steps", "max_rows"];

const TABLE_OPTIMIZER_TUNING_KEYS: [&str; 3] = ["lr", "l2", "schedule"];

fn is_any(change: &Change, keys: &[&str]) -> bool {
    keys.iter().any(|key| change.is_within(key))
}

fn is_harmless(change: &Change) -> bool {
    // Where a run began matters only while it has no checkpoint.
    let drops_origin = is_any(change, &["train.init_from", "train.reset"]) && change.is_removal();
    is_any(change, &HARMLESS_KEYS) || drops_origin || change.moves_lookup()
}

fn is_tuning(change: &Change, model: &Model) -> bool {
    let tunes_table = change.table_setting().is_some_and(|keys| match keys {
        [key, inner, ..] if key == "optimizer" => TABLE_OPTIMIZER_TUNING_KEYS.contains(&&**inner),
        [key, ..] => TABLE_TUNING_KEYS.contains(&&**key),
        [] => false,
    });
    // Early stopping compares evaluations, which must then be of the same rows.
    let moves_eval = change.is_within("data.eval") && model.train.early_stopping.is_none();
    is_any(change, &TUNING_KEYS) || tunes_table || moves_eval
}

/// Why a run whose newest checkpoint is `last` has nothing left to do, or `None` if it goes on.
pub(crate) fn why_finished(
    model: &Model,
    changes: &[Change],
    last: &Checkpoint,
) -> Result<Option<String>, Error> {
    let source = source_of(model);
    source.check_changes(model, changes, last)?;
    if !last.manifest.finished || changes.iter().any(|change| is_any(change, &LENGTH_KEYS)) {
        return Ok(None);
    }
    source.why_finished(model, last)
}

/// Refuses the first change that could not take effect in a run that `goes_on`, or does not.
pub(crate) fn check_changes(
    model: &Model,
    changes: &[Change],
    goes_on: bool,
    run: &RunFolder,
) -> Result<(), Error> {
    let changes_device = changes.iter().any(|change| change.is_within("train.device"));
    for change in changes {
        // The default precision goes with the device.
        if changes_device && change.is_within("train.precision") {
            continue;
        }
        let is_tuning = is_tuning(change, model);
        if is_any(change, &LENGTH_KEYS) || is_harmless(change) || (goes_on && is_tuning) {
            continue;
        }
        if let Some(key) = change.edited_code() {
            let cause = format!("its code computes other values than for the run in {}", run.root);
            let help = "put the code back, or choose a new --output";
            return Err(model.error(&key, cause).help(help).into());
        }
        let why = if is_tuning { "has finished" } else { "cannot follow that" };
        let mend = if is_tuning { "raise `train.epochs` too" } else { "put it back" };
        let error =
            model.error(&change.key, format!("{change}, and the run in {} {why}", run.root));
        return Err(error.help(format!("{mend}, or choose a new --output")).into());
    }
    Ok(())
}

/// The changes, for a process that has not looked at the data.
fn changes_without_data(model: &Model, stored: &Model) -> Vec<Change> {
    let mut model = model.clone();
    complete_from_stored(&mut model, stored);
    model.changes_since(stored)
}

/// How `model` differs from the one that the run's coordinator has, in words.
pub fn first_difference(run: &RunFolder, model: &Model) -> Option<String> {
    let change = changes_without_data(model, &stored_model_file(run).ok()?).into_iter().next()?;
    Some(format!("against server 0's model, {} {change}", change.key))
}

/// How the run ended, for a process that cannot ask the coordinator. `generation` is the last that
/// it took part in, or 0: an earlier job's end counts only if it leaves this `model` nothing to do.
pub fn stored_ending(
    run: &RunFolder,
    model: &Model,
    generation: u64,
) -> Result<Option<Ending>, Error> {
    let Some(summary) = stored_summary(run)? else { return Ok(None) };
    if generation > 0 && summary.generation >= generation {
        return Ok(Some(summary.ending()));
    }
    if !summary.is_finished() {
        return Ok(None);
    }
    // Server 0 goes back to an earlier checkpoint if this one has gone.
    let Some(last) = run.checkpoint(summary.steps)? else { return Ok(None) };
    let changes = changes_without_data(model, &Network::stored_model(&last)?);
    let goes_on = why_finished(model, &changes, &last)?.is_none();
    check_changes(model, &changes, goes_on, run)?;
    Ok((!goes_on).then(|| summary.ending()))
}
