//! What 1,000 workers and 100 servers cost the coordinator, over real gRPC connections.
//!
//! The workers are simulated: each reports its batch after `STEP`, and computes nothing. They run
//! on this program's main thread, so the coordinator's CPU time is that of all other threads.
//! Linux only: `ulimit -n 4096 && cargo bench -p xdl-cluster`.

#![allow(clippy::print_stdout)]

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xdl_checkpoint::{Folder, RunFolder};
use xdl_cluster::proto::coordinator_client::CoordinatorClient;
use xdl_cluster::proto::heartbeat_request::Sender;
use xdl_cluster::proto::poll_request::{Report, Reviewed, Trained};
use xdl_cluster::proto::poll_response::Directive;
use xdl_cluster::proto::{Empty, HeartbeatRequest, PollRequest};
use xdl_cluster::{Listener, Security, Server};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_worker::{Conductor, Job, Opened};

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

async fn connect(address: &str) -> CoordinatorClient<tonic::transport::Channel> {
    CoordinatorClient::new(
        tonic::transport::Endpoint::from_shared(format!("http://{address}"))
            .unwrap()
            .connect_lazy(),
    )
}

async fn work(address: String, worker: u32) {
    let (mut client, mut poll) =
        (connect(&address).await, PollRequest { worker, ..PollRequest::default() });
    let mut pulse = client.clone();
    tokio::spawn(async move {
        while pulse
            .heartbeat(signed(HeartbeatRequest {
                sender: Some(Sender::Worker(worker)),
                ..Default::default()
            }))
            .await
            .is_ok()
        {
            tokio::time::sleep(Duration::from_millis(2500)).await;
        }
    });
    loop {
        let reply = client.poll(signed(poll.clone())).await.unwrap().into_inner();
        let version = reply.version.unwrap();
        let report = match reply.directive {
            Some(Directive::RestoreStep(_)) => Some(Report::Restored(Empty {})),
            Some(Directive::Review(_)) => {
                Some(Report::Reviewed(Reviewed { hooks: "{}".into(), ..Reviewed::default() }))
            }
            Some(Directive::Train(train)) => {
                tokio::time::sleep(STEP).await;
                Some(Report::Trained(Trained {
                    ends_stream: false,
                    batch: train.batch,
                    samples: 1,
                    losses: vec![0.5],
                    scored: None,
                    null_labels: vec![0],
                }))
            }
            _ => None,
        };
        let term = reply.briefing.map_or(0, |briefing| briefing.term);
        poll = PollRequest {
            worker,
            generation: version.generation,
            step: version.step,
            term,
            seen: version.step,
            report,
            process: 0,
            seat: None,
        };
    }
}

async fn watch(address: String, server: u32) {
    let mut client = connect(&address).await;
    while client
        .heartbeat(signed(HeartbeatRequest {
            sender: Some(Sender::Server(server)),
            leaves: false,
            waits: true,
            process: 0,
        }))
        .await
        .is_ok()
    {}
}

/// The CPU seconds of all threads but this one.
fn coordinator_seconds() -> f64 {
    let seconds = |file: &str| {
        let stat = std::fs::read_to_string(file).unwrap();
        stat.rsplit_once(')')
            .unwrap()
            .1
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum::<f64>()
    };
    seconds("/proc/self/stat") - seconds("/proc/thread-self/stat")
}

fn measure(mode: &str) {
    let (folder, pool) =
        (tempfile::tempdir().unwrap(), Arc::new(Pool::new(1, Isa::best()).unwrap()));
    let flags =
        [format!("train.mode={mode}"), "data.batch_size=1".into(), "train.epochs=1000".into()];
    let model =
        Model::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../models/din.toml"), &flags)
            .unwrap();
    let (lease, job) = (model.train.lease, Job::new(model, &pool).unwrap());
    let run = RunFolder::new(Folder::create(folder.path()).unwrap());
    let config = job.config(WORKERS as usize, lease).unwrap();
    let conductor =
        Conductor::new(Opened::new(job.clone(), run.clone()).unwrap(), config, Duration::ZERO)
            .unwrap();
    let no_peers =
        xdl_cluster::Client::new(&[], &Security::default(), JOB, [Duration::MAX; 2]).unwrap();
    let supplies = job.network.load_content(&pool, 0..0).unwrap();
    let server = Server::new(
        job.network.clone(),
        pool,
        run,
        [0, SERVERS as usize],
        WORKERS as usize,
        Some(conductor),
        (supplies, Arc::new(no_peers)),
    );
    let listener = Listener::bind("127.0.0.1:0", &Security::default()).unwrap();
    let (address, batches) = (listener.address().to_string(), server.conductor.clone().unwrap());
    let batches = || batches.lock().unwrap().coordinator().progress().samples;
    listener.serve_server(server, JOB.into(), &job.model().train).unwrap();

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        (0..WORKERS).for_each(|worker| drop(tokio::spawn(work(address.clone(), worker))));
        (1..SERVERS).for_each(|server| drop(tokio::spawn(watch(address.clone(), server))));
        tokio::time::sleep(WARM_UP).await;
        let (start, cpu, before) = (Instant::now(), coordinator_seconds(), batches());
        tokio::time::sleep(MEASURED).await;
        let (seconds, cpu, done) = (
            start.elapsed().as_secs_f64(),
            coordinator_seconds() - cpu,
            (batches() - before) as f64,
        );
        println!(
            "{mode}: {:.0} batches/s, {:.2} cores, {:.0} us of CPU for each batch",
            done / seconds,
            cpu / seconds,
            cpu / done * 1e6
        );
    });
}

fn main() {
    ["sync", "async"].into_iter().for_each(measure);
}
