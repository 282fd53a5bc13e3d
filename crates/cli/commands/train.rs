//! `xdl-train`, in each of its three ways to start.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use xdl_checkpoint::{Folder, RunFolder};
use xdl_cluster::{Cluster, Exit, Listener, Security, Sources, Wish, Wishes};
use xdl_kernels::Pool;
use xdl_spec::{Float, Model};
use xdl_worker::{
    Ending, Error, Job, LocalRun, Opened, Summary, begin_job, close, new_run_folder,
    refuse_inside_data,
};

use crate::children::{self, Family};
use crate::flags::Train;
use crate::logging;
use crate::progress::Progress;
use crate::roles::{JobName, Member, Start};
use crate::signals::Signals;
use crate::text::{self, count};

/// What all three have in common.
struct Launch {
    flags: Train,
    signals: Arc<Signals>,
    security: Security,
    pool: Arc<Pool>,
}

pub fn train(flags: Train) -> Result<ExitCode, Error> {
    // Each worker keeps a few dozen data files open.
    xdl_net::raise_open_file_limit();
    let (signals, model) = (Signals::catch()?, flags.model.load()?);
    flags.output.as_deref().map(|output| refuse_inside_data(&model, output)).transpose()?;
    let start = flags.cluster.start(model.train.mode, |name| std::env::var(name).ok())?;
    let launch =
        Launch { signals, security: flags.cluster.security()?, pool: flags.compute.pool()?, flags };
    if !matches!(start, Start::Member(Member { job: JobName::Server, .. })) {
        xdl_worker::check_cpu(&model, launch.pool.isa())?;
    }
    let (workers, servers) = match start {
        Start::Member(member) => {
            xdl_storage::wait_for_stores();
            return launch.member(model, member);
        }
        Start::OneProcess { workers } => (workers, None),
        Start::Children { workers, servers } => (workers, Some(servers)),
    };

    xdl_worker::wait_for_files(&model);
    let folder = launch.flags.output.as_deref().and_then(|output| Folder::open(output).ok());
    let mut job = Job::for_run(model, &launch.pool, folder.clone())?;
    if folder.is_none() {
        // Before a folder is made for it.
        job = job.with_origin()?;
    }
    job.config(workers, job.model().train.lease)?;
    let metrics = launch.metrics(0)?.filter(|_| servers.is_none());
    let output =
        launch.flags.output.clone().map_or_else(|| new_run_folder(&job.model().name), Ok)?;
    let opened = Opened::with(
        job,
        RunFolder::new(Folder::create(&output)?),
        None,
        launch.flags.lock_timeout.unwrap_or_default(),
    )?;
    if let Some(summary) = opened.finished.clone() {
        return print_result(&output, &close(&opened.job, &opened.run, summary, &launch.pool)?);
    }
    let summary = match servers {
        None => launch.one_process(opened, workers, metrics)?,
        Some(servers) => match launch.children(opened, &output, workers, servers)? {
            Ok(summary) => summary,
            Err(code) => return Ok(code),
        },
    };
    match launch.signals.exit_code() {
        Some(code) if summary.status != "finished" => {
            let chosen = launch.flags.output.is_none().then_some(&*output);
            tracing::info!(
                "stopped at step {}; to resume, run:\n  {}",
                summary.steps,
                resume_command(chosen)
            );
            Ok(ExitCode::from(code))
        }
        _ => print_result(&output, &summary),
    }
}

fn announce(opened: &Opened, how: String) {
    let Opened { job, run, .. } = opened;
    let data = if job.model().data.follow {
        "each new file".into()
    } else if job.model().data.command.is_some() {
        "its command's rows".into()
    } else {
        format!("{} rows", count(job.train.rows()))
    };
    let rounding = if job.model().train.precision == Float::F32 { "" } else { ", bf16" };
    tracing::info!("training {} on {data} into {} ({how}{rounding})", job.model().name, run.root);
}

impl Launch {
    /// The listener of `--metrics`, `later` ports on.
    fn metrics(&self, later: usize) -> Result<Option<Listener>, Error> {
        let Some(address) = &self.flags.cluster.metrics else { return Ok(None) };
        let parts = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, usize::from(port.parse::<u16>().ok()?))));
        let (host, port) = parts
            .ok_or_else(|| Error::Usage(format!("--metrics: \"{address}\" is not HOST:PORT")))?;
        let listener = Listener::bind(
            &format!("{host}:{}", if port == 0 { 0 } else { port + later }),
            &self.security,
        );
        listener
            .map_err(|error| {
                if let Error::Other(why) = error {
                    Error::Other(format!("--metrics: {why}"))
                } else {
                    error
                }
            })?
            .for_metrics()
            .map(Some)
    }

    fn one_process(
        &self,
        opened: Opened,
        workers: usize,
        metrics: Option<Listener>,
    ) -> Result<Summary, Error> {
        announce(
            &opened,
            format!("workers: {workers}, threads: {}, {}", self.pool.threads(), self.pool.isa()),
        );
        if opened.job.model().train.wire_precision != Float::F32 {
            tracing::warn!(
                "train.wire_precision has no effect in one process; it applies with --servers"
            );
        }
        let progress = Progress::new(opened.job.model());
        let run = Arc::new(LocalRun::new(opened, self.pool.clone(), workers)?);
        let sources = Sources {
            workers: Some(run.stats.clone()),
            shard: Some(run.shard.clone()),
            conductor: Some(run.conductor.clone()),
        };
        metrics.map(|metrics| metrics.serve_metrics(sources)).transpose()?;
        let interrupted = run.clone();
        self.signals.on_first(move || {
            tracing::info!("stopping after a checkpoint; Ctrl-C again quits at once");
            interrupted.interrupt();
        });
        let summary = run.train(vec![Box::new(progress)]);
        // The signals' thread keeps the run from being dropped.
        run.conductor.lock().iter_mut().for_each(|conductor| conductor.unlock());
        summary
    }

    /// The summary or, if a child has failed and said why, its exit code.
    fn children(
        &self,
        opened: Opened,
        output: &Path,
        workers: usize,
        servers: usize,
    ) -> Result<Result<Summary, ExitCode>, Error> {
        let threads =
            self.flags.compute.threads.map_or((self.pool.threads() / workers).max(1), usize::from);
        announce(
            &opened,
            format!(
                "servers: {servers}, workers: {workers}, threads in each: {threads}, {}",
                self.pool.isa()
            ),
        );
        let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
        let defaults = [
            (self.flags.output.is_none(), "--output", output.into()),
            (self.flags.compute.threads.is_none(), "--threads", threads.to_string().into()),
            (!self.flags.cluster.has_workers(), "--workers", workers.to_string().into()),
        ];
        arguments.extend(
            defaults
                .into_iter()
                .filter(|(is_unset, ..)| *is_unset)
                .flat_map(|(_, flag, value)| [flag.into(), value]),
        );
        let run = opened.run.clone();
        let has_test = opened.job.test.is_some();
        begin_job(opened)?;
        let code = Family { arguments, servers, workers }.run(&self.signals);
        let code = code.map_err(|error| {
            Error::Other(format!("cannot run the cluster's processes: {error}"))
        })?;
        let lacks_test = |summary: &Summary| has_test && summary.status == "finished" && code != 0;
        Ok(xdl_worker::stored_summary(&run)?
            .filter(|summary| summary.error.is_none() && !lacks_test(summary))
            .ok_or(ExitCode::from(code.max(1) as u8)))
    }

    fn member(
        self,
        model: Model,
        Member { job, index, addresses, workers }: Member,
    ) -> Result<ExitCode, Error> {
        let (flags, is_first) = (&self.flags.cluster, (job, index) == (JobName::Server, 0));
        logging::set_prefix(format!(
            "{} {index}: ",
            if job == JobName::Server { "server" } else { "worker" }
        ));
        let needs_output = || {
            Error::Usage(
                "a process of a cluster needs --output\n  help: give all of them the same folder"
                    .into(),
            )
        };
        let output: PathBuf = self.flags.output.clone().ok_or_else(needs_output)?;
        let (wishes, inherit) = (Wishes::default(), |error| {
            Error::Other(format!("cannot reach the parent process: {error}"))
        });
        let (leave, interrupt) = (wishes.sender(), wishes.sender());
        self.signals.on_first(move || leave(Wish::Leave));
        if flags.supervised {
            children::follow_parent(move || interrupt(Wish::Interrupt)).map_err(inherit)?;
        }
        let listener = match job {
            JobName::Worker => None,
            JobName::Server if flags.supervised => Some(Listener::from_socket(
                children::inherited_listener().map_err(inherit)?,
                &self.security,
            )),
            JobName::Server => Some(Listener::bind(
                flags.listen.as_ref().unwrap_or(&addresses[index]),
                &self.security,
            )?),
        };
        let place = index + if job == JobName::Worker { addresses.len() } else { 0 };
        let metrics = self.metrics(if flags.supervised { place } else { 0 })?;
        let (run, progress) = (RunFolder::new(Folder::create(&output)?), Progress::new(&model));
        let cluster = Cluster {
            model,
            run: run.clone(),
            addresses,
            workers,
            security: self.security.clone(),
            pool: self.pool.clone(),
            metrics,
            wishes,
            lock_timeout: self.flags.lock_timeout.unwrap_or_default(),
        };
        let exit = match listener {
            Some(listener) if is_first => cluster.first_server(listener),
            Some(listener) => cluster.other_server(index, listener),
            None => cluster.worker(index, flags.listen.clone(), vec![Box::new(progress)]),
        };

        let summary = || xdl_worker::stored_summary(&run).ok().flatten();
        match exit {
            // Server 0 tells the terminal that all children share.
            Err(error)
                if flags.supervised
                    && !is_first
                    && summary().and_then(|summary| summary.error) == Some(error.to_string()) =>
            {
                Ok(ExitCode::FAILURE)
            }
            Err(error) => Err(error),
            Ok(Exit::Left) => {
                let advice = if flags.supervised {
                    ""
                } else {
                    "; to rejoin or resume it, run the same command again"
                };
                tracing::info!("has left the run{advice}");
                Ok(ExitCode::from(self.signals.exit_code().unwrap_or(1)))
            }
            Ok(Exit::Ended(_)) if flags.supervised => Ok(ExitCode::SUCCESS),
            Ok(Exit::Ended(Ending::Interrupted)) => {
                Err(Error::Other("the run was interrupted; the same command resumes it".into()))
            }
            Ok(Exit::Ended(_)) => {
                tracing::info!("the run in {} is finished", output.display());
                summary()
                    .filter(|_| is_first)
                    .map_or(Ok(ExitCode::SUCCESS), |summary| print_result(&output, &summary))
            }
        }
    }
}

fn print_result(output: &Path, summary: &Summary) -> Result<ExitCode, Error> {
    crate::progress::warn_of_idle_features(&summary.features);
    crate::progress::warn_of_empty_tables(&summary.tables);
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
    let lacking = summary.server_towers.iter().filter(|(_, counts)| counts.ids_without_content > 0);
    lines.extend(lacking.map(|(tower, counts)| {
        format!(
            "{tower}: {} times an id had no content, and read as zeros",
            count(counts.ids_without_content)
        )
    }));
    lines.extend(text::metrics(&summary.eval));
    lines.extend(text::metrics(&summary.test).iter().map(|line| format!("test {line}")));
    let which = if summary.best_step.is_some() { "best checkpoint" } else { "checkpoint" };
    lines.extend(
        summary
            .checkpoint
            .iter()
            .map(|checkpoint| format!("{which}: {}", output.join(checkpoint).display())),
    );
    lines.extend(
        summary
            .checkpoint
            .iter()
            .map(|_| format!("report: {}", output.join("report.html").display())),
    );
    text::print(lines.join("\n")).map(|()| ExitCode::SUCCESS)
}

/// This process's own command line, with the `--output` that it chose for itself.
fn resume_command(chosen: Option<&Path>) -> String {
    let words = std::env::args_os()
        .chain(chosen.into_iter().flat_map(|output| ["--output".into(), output.into()]));
    shell_words::join(words.map(|word| word.to_string_lossy().into_owned()))
}
