//! Between the coordinator's progress and a manifest.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_checkpoint::{
    Calibrations, Checked, Checkpoint, Cursor, Curves, FORMAT_VERSION, Manifest, Metrics,
};
use xdl_coordinator::{Batches, Config, Coordinator, Ending, Progress, STREAM_BATCHES};
use xdl_inference::{Tally, calibrate};
use xdl_model_server::Saved;
use xdl_spec::Model;

use crate::{Error, Job};

/// Where a run stands at a checkpoint or, without one, at its start.
pub(crate) fn progress(
    job: &Job,
    config: &Config,
    checkpoint: Option<&Checkpoint>,
) -> Result<Progress, Error> {
    let model = job.model();
    let Some(Checkpoint { manifest, folder }) = checkpoint else {
        let (remaining, null_labels) = (config.new_epoch(), vec![0; model.tasks.len()]);
        return Ok(Progress {
            step: job.first_step(),
            epoch: 0,
            remaining,
            samples: 0,
            null_labels,
            train_time: Duration::ZERO,
        });
    };
    let Cursor { epoch, remaining, batches_per_epoch, .. } = &manifest.cursor;
    let is_between_epochs = matches!(&remaining[..], [all] if *all == (0..*batches_per_epoch));
    let (remaining, batches_per_epoch) = match config.streams {
        true if is_between_epochs => {
            (&config.new_epoch().runs().to_vec(), &config.batches_per_epoch)
        }
        true if *batches_per_epoch != config.batches_per_epoch => {
            return Err(Error::Usage(format!(
                "the run is in the middle of its command's rows for {0} worker(s)\n  help: pass --workers {0}; the number may change between epochs",
                batches_per_epoch / STREAM_BATCHES
            )));
        }
        _ => (remaining, batches_per_epoch),
    };
    let fits = |batches: &Batches| {
        *batches_per_epoch == config.batches_per_epoch
            && batches.runs().last().map_or(config.follows, |run| run.end <= *batches_per_epoch)
    };
    let remaining = Batches::from_runs(remaining.clone()).filter(fits);
    let progress = Progress {
        step: manifest.step,
        epoch: *epoch,
        remaining: remaining.ok_or_else(|| {
            folder.damaged("manifest.json", "its cursor does not fit the run's data.json")
        })?,
        samples: manifest.samples,
        null_labels: model
            .tasks
            .iter()
            .map(|task| manifest.null_labels.get(&task.name).copied().unwrap_or(0))
            .collect(),
        train_time: Duration::try_from_secs_f64(manifest.train_seconds).unwrap_or_default(),
    };
    let epochs_begun =
        progress.epoch + u64::from(progress.remaining.len() < config.batches_per_epoch);
    for (key, limit, reached) in [
        ("train.epochs", config.epochs, epochs_begun),
        ("train.max_steps", model.train.max_steps, progress.step.saturating_sub(job.first_step())),
    ] {
        if let Some(limit) = limit.filter(|limit| *limit < reached) {
            let error = model.error(
                key,
                format!("is {limit}, and the stored run has already reached {reached}"),
            );
            return Err(error.help("raise it, or choose a new --output").into());
        }
    }
    Ok(progress)
}

/// What the progress says of a manifest.
pub(crate) fn manifest(job: &Job, coordinator: &Coordinator, ending: Option<&Ending>) -> Manifest {
    let (model, config, progress) = (job.model(), coordinator.config(), coordinator.progress());

    Manifest {
        format_version: FORMAT_VERSION,
        step: progress.step,
        generation: coordinator.version().generation,
        finished: matches!(ending, Some(Ending::Finished | Ending::StoppedEarly)),
        stopped_early: ending == Some(&Ending::StoppedEarly),
        samples: progress.samples,
        train_seconds: progress.train_time.as_secs_f64(),
        null_labels: model
            .tasks
            .iter()
            .map(|task| task.name.clone())
            .zip(progress.null_labels.iter().copied())
            .collect(),
        cursor: Cursor {
            epoch: progress.epoch,
            remaining: progress.remaining.runs().to_vec(),
            batches_per_epoch: config.batches_per_epoch,
            batches_per_step: config.batches_per_step(),
        },
        origin: job.origin.clone(),
        model: model.to_toml(),
        inputs: job.train.columns.clone(),
        spellings: model.spellings(),
        features: job.features.clone(),
        ..Manifest::default()
    }
}

/// What an evaluation has found.
pub(crate) struct Findings {
    pub step: u64,
    pub metrics: Metrics,
    curves: BTreeMap<String, Curves>,
    calibration: Calibrations,
    ids: Vec<[u64; 2]>,
}

impl Findings {
    /// The metrics are of the calibrated scores, as users will get them.
    pub fn new(step: u64, mut tally: Tally, model: &Model) -> Findings {
        let tasks = &model.tasks;
        let mut calibration = Calibrations::new();
        if model.data.calibrate {
            calibration = tally.fit_calibrations(tasks);
            calibrate(&calibration, tasks, &mut tally.rows.dense);
        }
        Findings {
            step,
            metrics: tally.metrics(tasks),
            curves: tally.curves(tasks),
            calibration,
            ids: tally.ids,
        }
    }

    pub fn add_to(&self, manifest: &mut Manifest, model: &Model) {
        (manifest.eval, manifest.curves) = (Some(self.metrics.clone()), self.curves.clone());
        manifest.calibration.clone_from(&self.calibration);
        for (feature, &[all, unseen]) in model.sparse.iter().zip(&self.ids) {
            if let Some(stats) = manifest.features.get_mut(&feature.name) {
                stats.unseen_share = (all > 0).then(|| unseen as f64 / all as f64);
            }
        }
    }
}

/// Adds what the servers have written.
pub(crate) fn complete(job: &Job, manifest: Manifest, saved: Saved) -> Manifest {
    let model = job.model();
    let tables = model.tables.iter().zip(saved.tables).filter(|(table, _)| table.tower.is_none());
    let towers = model.server_towers.iter().map(|tower| tower.name.clone());
    Manifest {
        tables: tables.map(|(table, size)| (table.name.clone(), size)).collect(),
        server_towers: towers.zip(saved.towers).collect(),
        files: saved.files,
        ..manifest
    }
}
