//! What 1,000 workers and 100 servers cost the coordinator, over real gRPC connections.
//!
//! The workers are simulated: each reports its batch after `STEP`, and computes nothing. They run
//! on this program's main thread, so the coordinator's CPU time is that of all other threads.
//! Linux only: `ulimit -n 4096 && cargo bench -p xdl-cluster`.

#![allow(clippy::print_stdout)]

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xdl_cluster::{Server, ServerConfig, ServerHost};
use xdl_coordinator::{Config, CoordinatorService};
use xdl_job::{OpenOptions, open_run};
use xdl_kernels::{Isa, Pool};
use xdl_rpc::proto::coordinator_client::CoordinatorClient;
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::proto::poll_request::{HookOutcome, Report, Trained};
use xdl_rpc::proto::poll_response::Directive;
use xdl_rpc::proto::{Empty, HeartbeatRequest, PollRequest};
use xdl_rpc::{Client, Port, Security, ServerPlace, Timeouts};
use xdl_spec::Model;

const WORKERS: u32 = 1000;
const SERVERS: u32 = 100;
const STEP: Duration = Duration::from_millis(200);
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(10);
const JOB: &str = "load";

fn signed<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("xdl-job", JOB.parse().unwrap());
    request
}

fn connect(address: &str) -> CoordinatorClient<tonic::transport::Channel> {
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{address}")).unwrap();
    CoordinatorClient::new(endpoint.connect_lazy())
}

async fn act_as_worker(address: String, worker: u32) {
    let mut client = connect(&address);
    let mut heartbeat_client = client.clone();
    tokio::spawn(async move {
        let sender = Some(Sender::Worker(worker));
        let heartbeat = HeartbeatRequest { sender, ..HeartbeatRequest::default() };
        while heartbeat_client.heartbeat(signed(heartbeat)).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(2500)).await;
        }
    });
    let mut poll = PollRequest { worker, ..PollRequest::default() };
    loop {
        let reply = client.poll(signed(poll.clone())).await.unwrap().into_inner();
        let version = reply.version.unwrap();
        let report = match reply.directive {
            Some(Directive::RestoreStep(_)) => Some(Report::Restored(Empty {})),
            Some(Directive::HookPhase(_)) => Some(Report::HooksDone(HookOutcome {
                hooks: "{}".into(),
                ..HookOutcome::default()
            })),
            Some(Directive::Train(train)) => {
                tokio::time::sleep(STEP).await;
                Some(Report::Trained(Trained {
                    ends_stream: false,
                    skipped_rows: 0,
                    is_blank: false,
                    batch: train.batch,
                    samples: 1,
                    losses: vec![0.5],
                    scored: None,
                    null_labels: vec![0],
                    ..Trained::default()
                }))
            }
            _ => None,
        };
        let term = reply.chief.map_or(0, |chief| chief.term);
        poll = PollRequest {
            head_start: None,
            unused_ticket: None,
            worker,
            generation: version.generation,
            step: version.step,
            term,
            seen: version.step,
            report,
            process: 0,
            member: None,
        };
    }
}

async fn act_as_server(address: String, server: u32) {
    let mut client = connect(&address);
    let sender = Some(Sender::Server(server));
    let heartbeat = HeartbeatRequest { sender, waits: true, ..HeartbeatRequest::default() };
    while client.heartbeat(signed(heartbeat)).await.is_ok() {}
}

/// The user and system CPU time in a `stat` file of `/proc`.
fn cpu_seconds(file: &str) -> f64 {
    let stat = std::fs::read_to_string(file).unwrap();
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let ticks = after_name.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// The CPU seconds of all threads but this one.
fn coordinator_seconds() -> f64 {
    cpu_seconds("/proc/self/stat") - cpu_seconds("/proc/thread-self/stat")
}

/// Serves server 0 of a run in `output` on `port`.
fn start_first_server(mode: &str, output: &Path, port: Port) -> Arc<CoordinatorService> {
    let pool = Arc::new(Pool::new(1, Isa::best()).unwrap());
    let workers = WORKERS as usize;
    let flags =
        [format!("train.mode={mode}"), "data.batch_size=1".into(), "train.epochs=1000".into()];
    let model_file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../models/din.toml");
    let model = Model::load(&model_file, &flags).unwrap();
    let locked = open_run(model, &pool, &OpenOptions::new(output, workers)).unwrap().locked;
    let network = locked.job.network.clone();
    let run = locked.run.clone();
    let config = Config::new(&locked.job, workers, network.model.train.lease);
    let coordinator = Arc::new(CoordinatorService::start(locked, config, Duration::ZERO).unwrap());

    let timeouts = Timeouts { connection: Duration::MAX, call: Duration::MAX };
    let no_peers = Client::new(&[], &Security::default(), JOB, timeouts).unwrap();
    let server = Server::new(ServerConfig {
        side_inputs: network.load_side_inputs(&pool, 0..0).unwrap(),
        network,
        pool,
        run,
        place: ServerPlace { index: 0, servers: SERVERS as usize },
        workers,
        coordinator: Some(coordinator.clone()),
        transport: Arc::new(no_peers),
    });
    ServerHost::start(server, port, JOB.into()).unwrap();
    coordinator
}

fn measure(mode: &str) {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::bind("127.0.0.1:0", &Security::default()).unwrap();
    let address = port.address().to_string();
    let coordinator = start_first_server(mode, folder.path(), port);
    // Each batch has one sample.
    let batches_so_far = || coordinator.status().samples;

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        for worker in 0..WORKERS {
            tokio::spawn(act_as_worker(address.clone(), worker));
        }
        for server in 1..SERVERS {
            tokio::spawn(act_as_server(address.clone(), server));
        }
        tokio::time::sleep(WARM_UP).await;
        let start = Instant::now();
        let cpu_before = coordinator_seconds();
        let batches_before = batches_so_far();
        tokio::time::sleep(MEASURED).await;
        let seconds = start.elapsed().as_secs_f64();
        let cpu = coordinator_seconds() - cpu_before;
        let batches = (batches_so_far() - batches_before) as f64;
        println!(
            "{mode}: {:.0} batches/s, {:.2} cores, {:.0} us of CPU for each batch",
            batches / seconds,
            cpu / seconds,
            cpu / batches * 1e6
        );
    });
}

fn main() {
    for mode in ["sync", "async"] {
        measure(mode);
    }
}
