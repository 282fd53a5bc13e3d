//! What a model server holds.

use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use tonic::Status;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::CoordinatorService;
use xdl_inference::Network;
use xdl_kernels::{Isa, Pool};
use xdl_model_server::{Shard, ShardConfig};
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::{ServerPlace, Transport};
use xdl_spec::limits;
use xdl_weights::SideInputs;

use super::recent_pulls::RecentPulls;
use crate::metrics::ProcessMetrics;

pub struct ServerConfig {
    pub network: Network,
    pub pool: Arc<Pool>,
    pub run: RunFolder,
    pub place: ServerPlace,
    /// The number of workers that the run starts with.
    pub workers: usize,
    /// Set on server 0.
    pub coordinator: Option<Arc<CoordinatorService>>,
    /// The side inputs of this server's partitions.
    pub side_inputs: SideInputs,
    /// The way to the other servers.
    pub transport: Arc<dyn Transport>,
}

pub struct Server {
    pub(crate) network: Network,
    pub(crate) place: ServerPlace,
    pub(crate) isa: Isa,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) shard: Arc<Shard>,
    pub(crate) coordinator: Option<Arc<CoordinatorService>>,
    pub(super) workers: usize,
    /// For each process that has called the coordinator: whether it has left, or knows that the run has ended.
    pub(super) is_done: DashMap<Sender, bool>,
    pub(crate) recent_pulls: Mutex<RecentPulls>,
}

impl Server {
    pub fn new(config: ServerConfig) -> Server {
        let ServerConfig {
            network,
            pool,
            run,
            place,
            workers,
            coordinator,
            side_inputs,
            transport,
        } = config;
        let isa = pool.isa();
        let shard = Arc::new(Shard::new(ShardConfig {
            model: network.model.clone(),
            graph: network.graph.server_side(),
            pool,
            run,
            partitions: place.partitions(),
            workers,
            overlaps: network.model.train.mode.overlaps(),
            side_inputs,
        }));
        Server {
            network,
            place,
            isa,
            transport,
            shard,
            coordinator,
            workers,
            is_done: DashMap::new(),
            recent_pulls: Mutex::default(),
        }
    }

    pub(crate) fn metrics(&self) -> Arc<ProcessMetrics> {
        Arc::new(ProcessMetrics {
            workers: None,
            shard: Some(self.shard.clone()),
            coordinator: self.coordinator.clone(),
        })
    }

    /// Whether every other process has turned up, and has left or knows that the run has ended.
    pub(crate) fn has_told_all(&self) -> bool {
        let others = self.place.servers - 1 + self.workers;
        self.is_done.len() >= others && self.is_done.iter().all(|entry| *entry.value())
    }

    /// Refuses a sender that the cluster has no place for. More asynchronous workers may join at any time.
    pub(crate) fn check_sender(&self, sender: Sender) -> Result<(), Status> {
        let is_async = self.network.model.train.mode.is_async();
        let (role, index, count) = match sender {
            Sender::Worker(index) if is_async => ("worker", index, limits::WORKERS),
            Sender::Worker(index) => ("worker", index, self.workers),
            Sender::Server(index) => ("server", index, self.place.servers),
        };
        if index as usize >= count {
            return Err(Status::out_of_range(format!("there is no {role} {index} among {count}")));
        }
        Ok(())
    }
}
