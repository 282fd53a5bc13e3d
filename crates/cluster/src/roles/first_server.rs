//! Server 0: it opens the run, hosts the coordinator beside its shard, and closes the run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use xdl_checkpoint::RunFolder;
use xdl_coordinator::{Config, CoordinatorService};
use xdl_job::{Error, Job, OpenOptions, close_run, open_run};
use xdl_kernels::Pool;
use xdl_protocol::Ending;
use xdl_rpc::{Port, ServerPlace};
use xdl_spec::Model;
use xdl_weights::SideInputs;

use super::timing::{CHECK_INTERVAL, LAST_SAVE_TIMEOUT, LINGER};
use crate::cluster::{Cluster, Exit, network_error};
use crate::server::{Server, ServerConfig, ServerHost, StartFailure};
use crate::stop::{StopRequest, StopRequests};
use crate::wire::errors::write_error;

/// How long a server 0 that could not start stays to say why, for other machines may be slow to
/// start their processes, or to learn its address.
const LINGER_FOR_MACHINES: Duration = Duration::from_secs(40);
/// How long it then stays for its last answer to leave.
const LAST_ANSWER_PAUSE: Duration = Duration::from_millis(100);

struct StartedRun {
    job: Job,
    run: RunFolder,
    coordinator: Arc<CoordinatorService>,
    side_inputs: SideInputs,
}

/// Server 0 has been asked to leave, and waits for a checkpoint.
struct Leaving {
    /// The step that the checkpoint must reach.
    step: u64,
    since: Instant,
}

impl Cluster {
    /// Runs server 0, which also hosts the coordinator.
    pub fn first_server(self, port: Port) -> Result<Exit, Error> {
        let job_hash = self.job_hash();
        let transport = self.new_transport()?;
        let Cluster { model, workers, pool, metrics, stop_requests, .. } = self;
        let metrics = metrics.map(Port::serve_health).transpose().map_err(network_error)?;
        let place = ServerPlace { index: 0, servers: self.addresses.len() };
        let options = OpenOptions {
            output: Some(self.output),
            workers,
            address: Some(self.addresses[0].clone()),
            lock_timeout: self.lock_timeout,
        };

        let start_pool = pool.clone();
        let start = move || start_run(model, &start_pool, &options, place);
        // It may have to wait for its first rows for any time, and must not be taken for lost.
        let not_yet = write_error(xdl_model_server::Error::Late);
        let started = port.refuse_during(not_yet, || stop_requests.run_unless_leaving(start));
        let Some(started) = started.map_err(network_error)? else { return Ok(Exit::Left) };
        let StartedRun { job, run, coordinator, side_inputs } = match started {
            Ok(Some(started)) => started,
            Ok(None) => return Ok(Exit::Ended(Ending::Finished)),
            Err(error) => {
                tell_failure(port, &error, place.servers - 1 + workers, &stop_requests)?;
                return Err(error);
            }
        };

        let server = Server::new(ServerConfig {
            network: job.network.clone(),
            pool: pool.clone(),
            run: run.clone(),
            place,
            workers,
            coordinator: Some(coordinator.clone()),
            side_inputs,
            transport,
        });
        if let Some(metrics) = metrics {
            metrics.show(server.metrics());
        }
        tracing::info!(
            "listening on {} for {workers} worker(s), to train {} on {}",
            port.address(),
            job.model().name,
            job.source.describe_rows(&job.train.rows().to_string())
        );
        let host = ServerHost::start(server, port, job_hash).map_err(network_error)?;

        let lease = job.model().train.lease;
        let Some(ending) = supervise(&host, &coordinator, &stop_requests, lease) else {
            coordinator.unlock();
            return Ok(Exit::Left);
        };
        wait_until_all_are_told(&host.server);
        let closed = match coordinator.summary() {
            Some(summary) => close_run(&job, &run, summary, &pool).map(drop),
            None => Ok(()),
        };
        coordinator.unlock();
        closed?;
        Exit::after(ending)
    }
}

/// Returns `None` if the run has already finished.
fn start_run(
    model: Model,
    pool: &Arc<Pool>,
    options: &OpenOptions,
    place: ServerPlace,
) -> Result<Option<StartedRun>, Error> {
    let opened = open_run(model, pool, options)?;
    if opened.finished.is_some() {
        return Ok(None);
    }
    let job = opened.locked.job.clone();
    let run = opened.locked.run.clone();
    let side_inputs = job.network.load_side_inputs(pool, place.partitions())?;
    let config = Config::new(&job, options.workers, job.model().train.lease);
    let coordinator = Arc::new(CoordinatorService::start(opened.locked, config, Duration::ZERO)?);
    Ok(Some(StartedRun { job, run, coordinator, side_inputs }))
}

/// Stays to tell the `others` why the run cannot start, since they would otherwise wait for this
/// server until their deadline.
fn tell_failure(
    port: Port,
    error: &Error,
    others: usize,
    stop_requests: &StopRequests,
) -> Result<(), Error> {
    let is_one_machine = port.address().ip().is_loopback();
    let linger = if is_one_machine { LINGER } else { LINGER_FOR_MACHINES };
    let failure = StartFailure::serve(port, error.to_string()).map_err(network_error)?;
    let since = Instant::now();
    if !is_one_machine {
        tracing::warn!("cannot start, and stays only to tell the others why: {error}");
    }
    while failure.told() < others && since.elapsed() < linger {
        if stop_requests.wait(CHECK_INTERVAL).is_some() {
            break;
        }
    }
    std::thread::sleep(LAST_ANSWER_PAUSE);
    Ok(())
}

/// Passes requests to stop on to the coordinator, and has it check on its workers, until the run
/// ends. It returns `None` if this server leaves first.
fn supervise(
    host: &ServerHost,
    coordinator: &CoordinatorService,
    stop_requests: &StopRequests,
    lease: Duration,
) -> Option<Ending> {
    host.on_ending(stop_requests.waker());
    let mut leaving: Option<Leaving> = None;
    loop {
        let timeout = if leaving.is_some() { CHECK_INTERVAL } else { lease / 2 };
        match stop_requests.wait(timeout) {
            Some(StopRequest::Interrupt) => {
                coordinator.interrupt();
            }
            Some(StopRequest::Leave) => {
                let step = coordinator.request_save().step;
                leaving = Some(Leaving { step, since: Instant::now() });
            }
            None => {}
        }
        let status = coordinator.check_liveness(host.now());
        host.announce(&status);
        if status.ending.is_some() {
            return status.ending;
        }
        if let Some(Leaving { step, since }) = leaving {
            // A run that has just ended is seen to its close.
            let is_saved = status.saved_step >= step && !status.is_concluding;
            if is_saved || since.elapsed() > LAST_SAVE_TIMEOUT {
                return None;
            }
        }
    }
}

fn wait_until_all_are_told(server: &Server) {
    let since = Instant::now();
    loop {
        // The pause comes first, to give the last answers time to leave.
        std::thread::sleep(CHECK_INTERVAL);
        if server.has_told_all() || since.elapsed() > LINGER {
            return;
        }
    }
}
