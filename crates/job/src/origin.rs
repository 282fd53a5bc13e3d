//! `--init-from`: the checkpoint that a warm start begins with.

use std::collections::HashMap;

use xdl_checkpoint::{Checkpoint, Folder, Manifest, Origin, RunFolder};
use xdl_inference::Network;
use xdl_model_server::Inheritance;
use xdl_spec::Model;

use crate::error::Error;
use crate::job::{Job, StoredColumn};
use crate::summary::stored_summary;

/// The number of the batch that the checkpoint's run would have gone on with.
fn next_batch(Manifest { cursor, origin, followed, .. }: &Manifest) -> u64 {
    let before = origin.as_ref().map_or(0, |origin| origin.next_batch);
    let end_of_epoch = cursor.epoch.wrapping_add(1).wrapping_mul(cursor.batches_per_epoch);
    let lengths = cursor.remaining.iter().map(|run| run.end.saturating_sub(run.start));
    let remaining = if followed.is_some() { 0 } else { lengths.fold(0, u64::wrapping_add) };
    before.wrapping_add(end_of_epoch).wrapping_sub(remaining)
}

/// A frozen table that `is_new` and has no first values would read as zeros for ever.
fn refuse_frozen_and_empty(model: &Model, is_new: impl Fn(&str) -> bool) -> Result<(), Error> {
    for feature in model.all_sparse() {
        let table = &model.tables[feature.table];
        let is_empty = table.optimizer.is_none() && table.pretrained.is_none();
        if is_empty && table.tower.is_none() && is_new(&table.name) {
            let message = format!("the table `{}` is frozen, and has no rows", table.name);
            let help = "give it `pretrained` values, or pass --init-from a run that has it";
            return Err(model.error(&feature.key, message).help(help).into());
        }
    }
    Ok(())
}

/// A run's folder stands for a checkpoint only once the run has finished, or if it follows its data.
fn refuse_unfinished(model: &Model, path: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
    let folder = Folder::open(path.as_ref())?;
    let is_run = Checkpoint::open(folder.clone())?.is_none();
    let manifest = &checkpoint.manifest;
    let has_finished = manifest.finished
        || stored_summary(&RunFolder::new(folder))?.is_some_and(|summary| summary.is_finished());
    if is_run && !has_finished && manifest.followed.is_none() {
        let error = model.error("train.init_from", format!("the run in {path} has not finished"));
        let help = format!("resume it first, or name its checkpoint {}", checkpoint.folder);
        return Err(error.help(help).into());
    }
    Ok(())
}

impl Job {
    /// Finds the checkpoint that `train.init_from` names, and what becomes of its weights.
    pub fn with_origin(self) -> Result<Job, Error> {
        let model = self.model();
        let Some(path) = &model.train.init_from else {
            refuse_frozen_and_empty(model, |_| true)?;
            return Ok(self);
        };
        if self.origin.is_some() {
            return Ok(self);
        }
        let checkpoint = Checkpoint::load(path.as_ref(), Ok, Error::is_damage)
            .map_err(|error| Error::Other(format!("train.init_from: {error}")))?;
        refuse_unfinished(model, path, &checkpoint)?;
        checkpoint.log_what_is_held_back(path.as_ref());
        let Inheritance { kept, added, dropped, starts, .. } =
            Inheritance::new(model, &checkpoint)?;
        for table in model.tables.iter().filter(|table| table.pretrained.is_some()) {
            if kept.contains(&format!("table {}", table.name)) {
                tracing::info!(
                    "`{0}` keeps its stored rows; to read its `pretrained` file again, pass --reset {0}",
                    table.name
                );
            }
        }
        refuse_frozen_and_empty(model, |table| added.contains(&format!("table {table}")))?;
        let mut origin = Origin::default();
        origin.checkpoint = checkpoint.folder.to_string();
        origin.step = checkpoint.manifest.step;
        origin.fingerprint = checkpoint.manifest.fingerprint();
        origin.next_batch = next_batch(&checkpoint.manifest);
        origin.kept = kept;
        origin.added = added;
        origin.dropped = dropped;
        origin.starts = starts;
        let job = self.with_inherited_spellings(&checkpoint, &origin)?;
        Ok(Job { origin: Some(origin), ..job })
    }

    /// A table that keeps its rows goes on with the ids that they have.
    fn with_inherited_spellings(self, from: &Checkpoint, origin: &Origin) -> Result<Job, Error> {
        let model = self.network.model.clone();
        let stored = Network::stored_model(from)?;
        let before: HashMap<_, _> = stored.sparse.iter().map(|own| (&own.name, own)).collect();
        let mut columns = Vec::new();
        for feature in &model.sparse {
            if origin.added.contains(&format!("table {}", model.tables[feature.table].name)) {
                continue;
            }
            // Its column may have been renamed.
            let theirs = before.get(&feature.name).copied().unwrap_or(feature);
            let pairs = feature.columns.iter().zip(&theirs.columns);
            columns.extend(pairs.map(|(ours, theirs)| StoredColumn {
                name: &ours.name,
                stored_name: &theirs.name,
            }));
        }
        Ok(self.with_spellings_of(&from.manifest, columns.into_iter()))
    }
}

/// What was kept, added and dropped, in a few lines.
pub fn describe_origin(origin: &Origin) -> String {
    const MOST_NAMES: usize = 12;
    let line = |what: &str, names: &[String]| match names.len() {
        0 => format!("{what}: nothing"),
        1..=MOST_NAMES => format!("{what}: {}", names.join("; ")),
        all => format!("{what}: {}; and {} more", names[..MOST_NAMES].join("; "), all - MOST_NAMES),
    };
    let Origin { checkpoint, step, kept, added, dropped, .. } = origin;
    let lines = [line("kept", kept), line("added", added), line("dropped", dropped)];
    format!("starting at step {step} from {checkpoint}\n  {}", lines.join("\n  "))
}
