//! What a process of a cluster is given, whatever its role.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::{Folder, RunFolder};
use xdl_job::Error;
use xdl_kernels::Pool;
use xdl_protocol::Ending;
use xdl_rpc::{Client, Port, Security, Timeouts, Transport};
use xdl_spec::Model;

use crate::client::ClusterClient;
use crate::remote_coordinator::RemoteCoordinator;
use crate::stop::StopRequests;

/// One process's view of its cluster. It becomes [server 0](Cluster::first_server), [another
/// server](Cluster::other_server) or [a worker](Cluster::worker).
pub struct Cluster {
    pub model: Model,
    /// The run's folder, on storage that all processes share.
    pub output: PathBuf,
    /// The servers' addresses, which every process must have in the same order.
    pub addresses: Vec<String>,
    pub workers: usize,
    pub security: Security,
    pub pool: Arc<Pool>,
    /// A port for health and metrics alone.
    pub metrics: Option<Port>,
    pub stop_requests: StopRequests,
    /// How long server 0 waits for another job to let go of the folder.
    pub lock_timeout: Duration,
}

/// How a process has come to its end, if not by an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Exit {
    /// The run has ended. It has not failed, since that would be an error.
    Ended(Ending),
    /// The run goes on without this process.
    Left,
}

impl Exit {
    pub(crate) fn after(ending: Ending) -> Result<Exit, Error> {
        match ending {
            Ending::Failed(cause) => Err(Error::Other(cause)),
            other => Ok(Exit::Ended(other)),
        }
    }
}

/// Stands for the model file and the cluster's size, which all processes of a job must agree on.
/// Asynchronous workers may come in any number.
fn job_hash(model: &Model, servers: usize, workers: usize) -> String {
    let workers = if model.train.mode.is_async() { 0 } else { workers };
    let text = format!("{servers} servers, {workers} workers\n{}", model.to_toml());
    format!("{:016x}", xdl_batch::id::of_bytes(text.as_bytes()))
}

/// The run's error for a port or a client that cannot be set up.
pub(crate) fn network_error(error: xdl_rpc::Error) -> Error {
    match error {
        xdl_rpc::Error::Usage(message) => Error::Usage(message),
        xdl_rpc::Error::Network(message) => Error::Other(message),
    }
}

impl Cluster {
    pub(crate) fn job_hash(&self) -> String {
        job_hash(&self.model, self.addresses.len(), self.workers)
    }

    pub(crate) fn run_folder(&self) -> Result<RunFolder, Error> {
        Ok(RunFolder::new(Folder::create(&self.output)?))
    }

    /// Makes a transport with connections of its own to all servers.
    pub(crate) fn new_transport(&self) -> Result<Arc<dyn Transport>, Error> {
        let train = &self.model.train;
        let timeouts = Timeouts { connection: train.lease, call: train.peer_timeout };
        let client = Client::new(&self.addresses, &self.security, &self.job_hash(), timeouts);
        Ok(Arc::new(client.map_err(network_error)?))
    }

    pub(crate) fn remote_coordinator(
        &self,
        run: &RunFolder,
    ) -> Result<Arc<RemoteCoordinator>, Error> {
        let peer_timeout = self.model.train.peer_timeout;
        let client = ClusterClient::new(self.new_transport()?, &self.addresses, peer_timeout);
        let model = Arc::new(self.model.clone());
        Ok(Arc::new(RemoteCoordinator::new(Arc::new(client), model, run.clone())))
    }
}
