//! Between the scheduler's progress and a checkpoint's manifest.

use std::time::Duration;

use xdl_checkpoint::{Checked, Checkpoint, Cursor, FORMAT_VERSION, Manifest};
use xdl_job::{Error, Job};
use xdl_protocol::{Batches, Ending, EpochShape, Progress, streams_among};

use crate::config::Config;
use crate::scheduler::Scheduler;

/// Where a run stands at a checkpoint or, without one, at its start.
pub fn initial_progress(
    job: &Job,
    config: &Config,
    checkpoint: Option<&Checkpoint>,
) -> Result<Progress, Error> {
    let tasks = &job.model().tasks;
    let Some(checkpoint) = checkpoint else {
        return Ok(Progress {
            step: job.first_step(),
            epoch: 0,
            remaining: config.epoch.new_epoch(),
            samples: 0,
            null_labels: vec![0; tasks.len()],
            skipped_rows: 0,
            train_time: Duration::ZERO,
        });
    };
    let manifest = &checkpoint.manifest;
    let null_labels = tasks.iter().map(|task| manifest.null_labels.get(&task.name).copied());
    let progress = Progress {
        step: manifest.step,
        epoch: manifest.cursor.epoch,
        remaining: remaining_batches(checkpoint, config.epoch)?,
        samples: manifest.samples,
        null_labels: null_labels.map(Option::unwrap_or_default).collect(),
        skipped_rows: manifest.skipped_rows,
        train_time: Duration::try_from_secs_f64(manifest.train_seconds).unwrap_or_default(),
    };
    refuse_passed_limits(job, config, &progress)?;
    Ok(progress)
}

fn remaining_batches(checkpoint: &Checkpoint, shape: EpochShape) -> Result<Batches, Error> {
    let Cursor { remaining, batches_per_epoch, .. } = &checkpoint.manifest.cursor;
    let has_same_numbers = *batches_per_epoch == shape.batch_numbers();
    if shape.has_streams() {
        let is_between_epochs = matches!(&remaining[..], [all] if *all == (0..*batches_per_epoch));
        if is_between_epochs {
            return Ok(shape.new_epoch());
        }
        if !has_same_numbers {
            let workers = streams_among(*batches_per_epoch);
            return Err(Error::Usage(format!(
                "the run is in the middle of its command's rows for {workers} worker(s)\n  help: pass --workers {workers}; the number may change between epochs"
            )));
        }
    }
    let fits = |batches: &Batches| match batches.runs().last() {
        Some(last) => last.end <= *batches_per_epoch,
        None => shape == EpochShape::Rounds,
    };
    match Batches::from_runs(remaining.clone()) {
        Some(batches) if has_same_numbers && fits(&batches) => Ok(batches),
        _ => {
            let problem = "its cursor does not fit the run's data.json";
            Err(checkpoint.folder.damaged("manifest.json", problem).into())
        }
    }
}

fn refuse_passed_limits(job: &Job, config: &Config, progress: &Progress) -> Result<(), Error> {
    let model = job.model();
    let is_within_epoch = progress.remaining.len() < config.epoch.batch_numbers();
    let epochs_begun = progress.epoch + u64::from(is_within_epoch);
    let steps_taken = progress.step.saturating_sub(job.first_step());
    for (key, limit, reached) in [
        ("train.epochs", config.epochs, epochs_begun),
        ("train.max_steps", model.train.max_steps, steps_taken),
    ] {
        if let Some(limit) = limit
            && limit < reached
        {
            let message = format!("is {limit}, and the stored run has already reached {reached}");
            return Err(model
                .error(key, message)
                .help("raise it, or choose a new --output")
                .into());
        }
    }
    Ok(())
}

/// The part of a manifest that the job and its progress give.
pub(super) fn manifest_of(job: &Job, scheduler: &Scheduler, ending: Option<&Ending>) -> Manifest {
    let model = job.model();
    let progress = scheduler.progress();
    let task_names = model.tasks.iter().map(|task| task.name.clone());
    Manifest {
        format_version: FORMAT_VERSION,
        step: progress.step,
        generation: scheduler.generation(),
        finished: matches!(ending, Some(Ending::Finished | Ending::StoppedEarly)),
        stopped_early: ending == Some(&Ending::StoppedEarly),
        samples: progress.samples,
        train_seconds: progress.train_time.as_secs_f64(),
        null_labels: task_names.zip(progress.null_labels.iter().copied()).collect(),
        skipped_rows: progress.skipped_rows,
        cursor: Cursor {
            epoch: progress.epoch,
            remaining: progress.remaining.runs().to_vec(),
            batches_per_epoch: scheduler.config().epoch.batch_numbers(),
            batches_per_step: scheduler.config().rule.batches_per_step(),
        },
        origin: job.origin.clone(),
        model: model.to_toml(),
        inputs: job.train.columns.clone(),
        spellings: model.spellings(),
        features: job.features.clone(),
        lookups: job.stored_tables.clone(),
        catalogue: job.stored_catalogue.clone(),
        ..Manifest::default()
    }
}
