//! A command that is one process of a cluster.

use std::path::Path;
use std::process::ExitCode;

use xdl_checkpoint::{Folder, RunFolder};
use xdl_cluster::{Cluster, Exit, StopRequest, StopRequests};
use xdl_job::{refuse_inside_data, stored_summary};
use xdl_protocol::Ending;
use xdl_rpc::Port;
use xdl_spec::Model;

use super::launch::Launch;
use super::result::print_result;
use crate::cluster_flags::{ClusterProcess, JobName};
use crate::error::Error;
use crate::progress::ProgressHook;
use crate::{children, logging};

fn parent_is_lost(error: std::io::Error) -> Error {
    Error::Failed(format!("cannot reach the parent process: {error}"))
}

pub fn run(launch: &Launch, model: Model, process: ClusterProcess) -> Result<ExitCode, Error> {
    let ClusterProcess { job, index, addresses, workers } = process;
    let flags = &launch.flags.cluster;
    let Some(output) = &launch.flags.output else {
        let help = "give all of them the same folder";
        return Err(Error::Usage(format!("a process of a cluster needs --output\n  help: {help}")));
    };
    refuse_inside_data(&model, output)?;
    xdl_storage::wait_for_stores();
    logging::set_prefix(format!("{} {index}: ", job.name()));
    let stop_requests = stop_requests(launch)?;
    let server_port = match job {
        JobName::Server => Some(server_port(launch, &addresses[index])?),
        JobName::Worker => None,
    };
    let child_number = if job == JobName::Worker { addresses.len() + index } else { index };
    let metrics = launch.metrics_port(if flags.supervised { child_number } else { 0 })?;
    let run = RunFolder::new(Folder::create(output)?);
    let progress = ProgressHook::new(&model);
    let cluster = Cluster {
        model,
        output: output.clone(),
        addresses,
        workers,
        security: launch.security.clone(),
        pool: launch.pool.clone(),
        metrics,
        stop_requests,
        lock_timeout: launch.flags.lock_timeout.unwrap_or_default(),
    };
    let is_first_server = job == JobName::Server && index == 0;
    let exit = match server_port {
        Some(port) if is_first_server => cluster.first_server(port),
        Some(port) => cluster.other_server(index, port),
        None => cluster.worker(index, flags.listen.clone(), vec![Box::new(progress)]),
    };
    // A process that leaves does not wait for the thread that holds them.
    xdl_data::kill_readers();
    match exit {
        Ok(exit) => conclude(launch, exit, output, is_first_server.then_some(&run)),
        // Server 0 tells the terminal that all children share.
        Err(error) if flags.supervised && !is_first_server && is_stored(&run, &error) => {
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error.into()),
    }
}

/// A signal makes the process leave, and a child's parent may interrupt the whole run.
fn stop_requests(launch: &Launch) -> Result<StopRequests, Error> {
    let requests = StopRequests::default();
    let request = requests.sender();
    launch.signals.on_first(move || request(StopRequest::Leave));
    if launch.flags.cluster.supervised {
        let request = requests.sender();
        children::follow_parent(move || request(StopRequest::Interrupt)).map_err(parent_is_lost)?;
    }
    Ok(requests)
}

fn server_port(launch: &Launch, own_address: &str) -> Result<Port, Error> {
    let flags = &launch.flags.cluster;
    if flags.supervised {
        let socket = children::inherited_listener().map_err(parent_is_lost)?;
        return Ok(Port::from_socket(socket, &launch.security));
    }
    Ok(Port::bind(flags.listen.as_deref().unwrap_or(own_address), &launch.security)?)
}

/// Whether the run's summary has this error.
fn is_stored(run: &RunFolder, error: &xdl_job::Error) -> bool {
    let summary = stored_summary(run).ok().flatten();
    summary.and_then(|summary| summary.error) == Some(error.to_string())
}

/// The process prints the result of `reported_run`, if it is given one.
fn conclude(
    launch: &Launch,
    exit: Exit,
    output: &Path,
    reported_run: Option<&RunFolder>,
) -> Result<ExitCode, Error> {
    let is_child = launch.flags.cluster.supervised;
    match exit {
        Exit::Left => {
            let advice =
                if is_child { "" } else { "; to rejoin or resume it, run the same command again" };
            tracing::info!("has left the run{advice}");
            Ok(ExitCode::from(launch.signals.exit_code().unwrap_or(1)))
        }
        Exit::Ended(_) if is_child => Ok(ExitCode::SUCCESS),
        Exit::Ended(Ending::Interrupted) => {
            Err(Error::Failed("the run was interrupted; the same command resumes it".into()))
        }
        Exit::Ended(_) => {
            tracing::info!("the run in {} is finished", output.display());
            match reported_run.map(stored_summary).transpose()?.flatten() {
                Some(summary) => print_result(output, &summary),
                None => Ok(ExitCode::SUCCESS),
            }
        }
    }
}
