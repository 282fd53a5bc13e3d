//! A command that is a whole run: in its own process, or as the parent of a cluster's processes.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use xdl_cluster::ProcessMetrics;
use xdl_job::{LockedRun, OpenOptions, OpenedRun, Summary, open_run, stored_summary};
use xdl_spec::{Backend, Device, Float, Model};
use xdl_trainer::LocalRun;

use super::launch::Launch;
use super::result::print_result;
use crate::children::Children;
use crate::error::Error;
use crate::progress::ProgressHook;
use crate::text::count;

fn open(launch: &Launch, model: Model, workers: usize) -> Result<OpenedRun, Error> {
    let options = OpenOptions {
        output: launch.flags.output.clone(),
        workers,
        address: None,
        lock_timeout: launch.flags.lock_timeout.unwrap_or_default(),
    };
    Ok(open_run(model, &launch.pool, &options)?)
}

pub fn in_one_process(launch: &Launch, model: Model, workers: usize) -> Result<ExitCode, Error> {
    let metrics_port = launch.metrics_port(0)?.map(|port| port.serve_health()).transpose()?;
    let OpenedRun { output, locked, finished } = open(launch, model, workers)?;
    if let Some(summary) = finished {
        return print_result(&output, &summary);
    }
    let pool = &launch.pool;
    announce(&locked, &format!("workers: {workers}, threads: {}, {}", pool.threads(), pool.isa()));
    if locked.job.model().train.wire_precision != Float::F32 {
        tracing::warn!(
            "train.wire_precision has no effect in one process; it applies with --servers"
        );
    }
    let progress = ProgressHook::new(locked.job.model());
    let run = Arc::new(LocalRun::new(locked, pool.clone(), workers)?);
    if let Some(port) = metrics_port {
        let metrics = ProcessMetrics {
            workers: Some(run.stats.clone()),
            shard: Some(run.shard.clone()),
            coordinator: Some(run.coordinator.clone()),
        };
        port.show(Arc::new(metrics));
    }
    let interrupted = run.clone();
    launch.signals.on_first(move || {
        tracing::info!("stopping after a checkpoint; Ctrl-C again quits at once");
        interrupted.interrupt();
    });
    let summary = run.train(vec![Box::new(progress)])?;
    conclude(launch, &output, &summary)
}

pub fn as_children(
    launch: &Launch,
    model: Model,
    workers: usize,
    servers: usize,
) -> Result<ExitCode, Error> {
    // A port that a child could not have is refused before a folder is made.
    drop(launch.metrics_port(0)?);
    let OpenedRun { output, locked, finished } = open(launch, model, workers)?;
    if let Some(summary) = finished {
        return print_result(&output, &summary);
    }
    let Launch { flags, host, pool, signals, .. } = launch;
    let threads = flags.compute.threads.map_or((pool.threads() / workers).max(1), usize::from);
    let isa = pool.isa();
    announce(
        &locked,
        &format!("servers: {servers}, workers: {workers}, threads in each: {threads}, {isa}"),
    );

    // The children get this process's flags, and what it has chosen for those that were left out.
    let mut arguments = host.arguments[1..].to_vec();
    if flags.output.is_none() {
        arguments.extend(["--output".into(), output.clone().into()]);
    }
    if flags.compute.threads.is_none() {
        arguments.extend(["--threads".into(), threads.to_string().into()]);
    }
    if !flags.cluster.has_workers() {
        arguments.extend(["--workers".into(), workers.to_string().into()]);
    }
    let run = locked.run.clone();
    let has_test = locked.job.test.is_some();
    xdl_coordinator::begin_job(locked)?;
    let code = Children { launcher: host.launcher.clone(), arguments, servers, workers }
        .run(signals)
        .map_err(|error| Error::Failed(format!("cannot run the cluster's processes: {error}")))?;

    // The test rows are scored after the summary is written, so only the exit code shows that they failed.
    let has_test_failed = |summary: &Summary| has_test && summary.is_finished() && code != 0;
    match stored_summary(&run)? {
        Some(summary) if summary.error.is_none() && !has_test_failed(&summary) => {
            conclude(launch, &output, &summary)
        }
        // A child has said why.
        _ => Ok(ExitCode::from(code.max(1) as u8)),
    }
}

fn announce(LockedRun { job, run, .. }: &LockedRun, how: &str) {
    let model = job.model();
    let rows = job.source.describe_rows(&count(job.train.rows()));
    let rounding = if model.train.precision == Float::F32 { "" } else { ", bf16" };
    let backend = match model.train.backend {
        Backend::Native => "",
        torch if torch.device() == Device::Cuda => ", PyTorch on CUDA",
        _ => ", PyTorch",
    };
    let name = &model.name;
    tracing::info!("training {name} on {rows} into {} ({how}{backend}{rounding})", run.root);
}

/// Prints the result or, after a signal, the command that resumes.
fn conclude(launch: &Launch, output: &Path, summary: &Summary) -> Result<ExitCode, Error> {
    let Some(code) = launch.signals.exit_code().filter(|_| !summary.is_finished()) else {
        return print_result(output, summary);
    };
    let mut words = launch.host.arguments.clone();
    if launch.flags.output.is_none() {
        words.extend(["--output".into(), output.into()]);
    }
    let command = shell_words::join(words.iter().map(|word| word.to_string_lossy()));
    tracing::info!("stopped at step {}; to resume, run:\n  {command}", summary.steps);
    Ok(ExitCode::from(code))
}
