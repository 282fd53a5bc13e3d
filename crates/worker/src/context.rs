//! What a worker is given to work with.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use xdl_checkpoint::RunFolder;
use xdl_chief::Chief;
use xdl_coordinator::CoordinatorClient;
use xdl_job::Job;
use xdl_kernels::Pool;
use xdl_model_server::{ReplicaStore, ServerTowerStore, Store};

use crate::dense_sync::AkoPeers;
use crate::stats::Stats;

#[derive(Clone, Copy)]
pub struct WorkerContext<'a> {
    /// This worker's index, from 0.
    pub index: usize,
    /// The number of workers that the run starts with.
    pub workers: usize,
    pub job: &'a Job,
    pub run: &'a RunFolder,
    pub pool: &'a Arc<Pool>,
    /// The workers of one process share their hooks and their statistics.
    pub chief: &'a Mutex<Chief>,
    pub stats: &'a Stats,
    pub connections: Connections<'a>,
}

/// A worker's ways to the other roles.
#[derive(Clone, Copy)]
pub struct Connections<'a> {
    pub coordinator: &'a dyn CoordinatorClient,
    /// All model servers together.
    pub store: &'a dyn Store,
    /// The same servers, where each worker trains a replica of the dense weights.
    pub replicas: &'a dyn ReplicaStore,
    /// The same servers, for the updates of server towers.
    pub server_towers: &'a dyn ServerTowerStore,
    /// It must be set under Ako.
    pub peers: Option<&'a dyn AkoPeers>,
    /// Where the other workers of an all-reduce reach this one.
    pub own_address: IpAddr,
}
