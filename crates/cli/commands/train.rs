//! `xdl-train`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use xdl_checkpoint::{Folder, RunFolder};
use xdl_worker::{Error, Job, LocalRun, Opened, Summary, new_run_folder};

use crate::flags::Train;
use crate::progress::Progress;
use crate::signals::Signals;
use crate::text::{self, count};

pub fn train(flags: Train) -> Result<ExitCode, Error> {
    let signals = Signals::catch()?;
    let pool = flags.compute.pool()?;
    let job = Job::new(flags.model.load()?, &pool)?;
    let output = flags.output.clone().map_or_else(|| new_run_folder(&job.model().name), Ok)?;
    let opened = Opened::new(job, RunFolder::new(Folder::create(&output)?))?;
    if let Some(summary) = &opened.finished {
        tracing::info!(
            "the run in {} is already finished; raise `train.epochs` to go on",
            output.display()
        );
        return print_result(&output, summary);
    }

    let (job, progress) = (opened.job.clone(), Progress::new(opened.job.model()));
    let run = Arc::new(LocalRun::new(opened, 1)?);
    let (name, rows) = (&job.model().name, count(job.train.rows()));
    tracing::info!(
        "training {name} on {rows} rows into {} (threads: {}, {})",
        output.display(),
        pool.threads(),
        pool.isa()
    );
    let interrupted = run.clone();
    signals.on_first(move || {
        tracing::info!("stopping after a checkpoint; Ctrl-C again quits at once");
        interrupted.interrupt();
    });
    let summary = run.train(&pool, vec![Box::new(progress)])?;
    match signals.exit_code() {
        Some(code) if summary.status != "finished" => {
            tracing::info!(
                "stopped at step {}; to resume, run:\n  {}",
                summary.steps,
                resume_command(flags.output.is_none().then_some(&output))
            );
            Ok(ExitCode::from(code))
        }
        _ => print_result(&output, &summary),
    }
}

fn print_result(output: &Path, summary: &Summary) -> Result<ExitCode, Error> {
    let mut lines = vec![format!(
        "{} after {} steps: {} samples in {:.1} s, {} samples/s",
        if summary.stopped_early { "stopped early" } else { "finished" },
        count(summary.steps),
        count(summary.samples),
        summary.train_seconds,
        count(summary.samples_per_second as u64),
    )];
    let unlabelled = summary.null_labels.iter().filter(|(_, rows)| **rows > 0);
    lines.extend(unlabelled.map(|(task, rows)| {
        format!("{task}: {} rows had a null label and were left out", count(*rows))
    }));
    lines.extend(text::metrics(&summary.eval));
    let which = if summary.best_step.is_some() { "best checkpoint" } else { "checkpoint" };
    lines.extend(
        summary
            .checkpoint
            .iter()
            .map(|checkpoint| format!("{which}: {}", output.join(checkpoint).display())),
    );
    text::print(lines.join("\n")).map(|()| ExitCode::SUCCESS)
}

/// This process's own command line, with the `--output` that it chose for itself.
fn resume_command(chosen: Option<&Path>) -> String {
    let words = std::env::args_os()
        .chain(chosen.into_iter().flat_map(|output| ["--output".into(), output.into()]));
    shell_words::join(words.map(|word| word.to_string_lossy().into_owned()))
}
