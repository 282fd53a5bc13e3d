//! A worker: it trains on what the coordinator hands out, and sends heartbeats meanwhile.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use xdl_checkpoint::RunFolder;
use xdl_chief::{Chief, Hook};
use xdl_job::{Error, Job};
use xdl_kernels::Pool;
use xdl_protocol::Ending;
use xdl_rpc::Transport;
use xdl_rpc::proto::HeartbeatRequest;
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_worker::{AkoPeers, Connections, Stats, WorkerContext, run_worker};

use super::timing::LINGER;
use crate::cluster::{Cluster, Exit, network_error};
use crate::metrics::ProcessMetrics;
use crate::modes::ako::{PeerPortSettings, RemotePeers};
use crate::modes::all_reduce::all_reduce_address;
use crate::remote::Remote;
use crate::remote_coordinator::{RemoteCoordinator, heartbeat};

/// A worker that reaches all other roles through a transport.
pub(crate) struct RemoteWorker {
    pub index: usize,
    pub workers: usize,
    pub job: Job,
    pub run: RunFolder,
    pub pool: Arc<Pool>,
    pub stats: Arc<Stats>,
    pub coordinator: Arc<RemoteCoordinator>,
    /// Set under Ako.
    pub peers: Option<Arc<RemotePeers>>,
    pub own_address: IpAddr,
}

impl RemoteWorker {
    /// Trains until the run ends.
    pub fn train(&self, hooks: Vec<Box<dyn Hook>>) -> Result<Ending, Error> {
        let client = self.coordinator.client.clone();
        let servers = Remote { client, network: self.job.network.clone() };
        run_worker(WorkerContext {
            index: self.index,
            workers: self.workers,
            job: &self.job,
            run: &self.run,
            pool: &self.pool,
            chief: &Mutex::new(Chief::new(&self.job, &self.run, hooks)),
            stats: &self.stats,
            connections: Connections {
                coordinator: &*self.coordinator,
                store: &servers,
                replicas: &servers,
                server_towers: &servers,
                peers: self.peers.as_deref().map(|peers| peers as &dyn AkoPeers),
                own_address: self.own_address,
            },
        })
    }
}

impl Cluster {
    /// Runs the worker with this index. `listen` is its address for the other workers, under Ako.
    /// `hooks` run after the model file's own, while this worker is chief.
    pub fn worker(
        self,
        index: usize,
        listen: Option<String>,
        hooks: Vec<Box<dyn Hook>>,
    ) -> Result<Exit, Error> {
        let run = self.run_folder()?;
        let coordinator = self.remote_coordinator(&run)?;
        // Heartbeats get a connection of their own, so that they never queue behind a push.
        let heartbeat_transport = self.new_transport()?;
        let job_hash = self.job_hash();
        let sender = Sender::Worker(index as u32);
        let Cluster { model, addresses, workers, security, pool, stop_requests, .. } = self;

        let stats = Arc::new(Stats::default());
        let metrics =
            Arc::new(ProcessMetrics { workers: Some(stats.clone()), ..Default::default() });
        if let Some(port) = self.metrics {
            port.serve_health().map_err(network_error)?.show(metrics.clone());
        }

        let work = {
            let coordinator = coordinator.clone();
            move || {
                if let Some(ending) = coordinator.join(sender)? {
                    return Ok(ending);
                }
                keep_sending_heartbeats(heartbeat_transport, sender, model.train.lease / 4);
                let own_address = all_reduce_address(&model, workers, &addresses[0], &security)?;
                let job = Job::stored(model, &run)?;
                let port = PeerPortSettings {
                    listen,
                    first_server: &addresses[0],
                    security: &security,
                    job_hash,
                    metrics,
                };
                let peers = RemotePeers::start(&job, coordinator.client.clone(), port)?;
                RemoteWorker {
                    index,
                    workers,
                    job,
                    run,
                    pool,
                    stats,
                    coordinator,
                    peers,
                    own_address,
                }
                .train(hooks)
            }
        };
        let exit = match stop_requests.run_until_stopped(work) {
            Ok(Some(ending)) => Exit::after(ending),
            Ok(None) => Ok(Exit::Left),
            Err(error) => Err(error),
        };
        if !matches!(exit, Ok(Exit::Ended(_))) {
            // This returns its leases, so that the others need not wait for them to run out.
            coordinator.stop_polling();
            coordinator
                .try_heartbeat(HeartbeatRequest { leaves: true, ..heartbeat(sender) }, LINGER);
        }
        exit
    }
}

/// Starts a thread that lasts as long as the process. It ignores the answers.
fn keep_sending_heartbeats(transport: Arc<dyn Transport>, sender: Sender, interval: Duration) {
    std::thread::spawn(move || {
        loop {
            transport.call(vec![(0, heartbeat(sender).into())]);
            std::thread::sleep(interval);
        }
    });
}
