//! Under Ako each worker listens on a port of its own, and sends its changes to the dense weights
//! straight to the other workers.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tonic::Status;
use xdl_coordinator::Peer;
use xdl_job::{Error, Job};
use xdl_kernels::Isa;
use xdl_model_server::Error as StoreError;
use xdl_rpc::tensors::copy_to_bytes;
use xdl_rpc::{
    Answer, Call, Handler, Port, Security, Service, Services, Traffic, invalid_request, proto,
    require, root_cause,
};
use xdl_worker::{AkoPeers, Inbox, PartialChanges, ReplicaBase};

use super::route::ip_towards;
use crate::client::ClusterClient;
use crate::cluster::network_error;
use crate::metrics::ProcessMetrics;
use crate::wire::errors::read_error;
use crate::wire::precision::Rounding;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// One worker's calls to its peers, and its inbox for theirs.
pub(crate) struct RemotePeers {
    /// Where the peers are told to reach this worker.
    address: String,
    inbox: Inbox,
    client: Arc<ClusterClient>,
    silences: Mutex<Silences>,
}

/// Which peers have not taken the last message.
#[derive(Default)]
struct Silences {
    message_number: u64,
    /// By the peer's index, the time of the first call that failed.
    since: BTreeMap<usize, Duration>,
}

impl RemotePeers {
    /// `floats` is the number of dense weights that are trained.
    pub fn new(address: String, floats: usize, client: Arc<ClusterClient>) -> RemotePeers {
        RemotePeers { address, inbox: Inbox::new(floats), client, silences: Mutex::default() }
    }

    /// Listens for the other workers, if the job is trained under Ako.
    pub fn start(
        job: &Job,
        client: Arc<ClusterClient>,
        settings: PeerPortSettings,
    ) -> Result<Option<Arc<RemotePeers>>, Error> {
        if !job.model().train.mode.is_ako() {
            return Ok(None);
        }
        let PeerPortSettings { listen, first_server, security, job_hash, metrics } = settings;
        let PeerPort { port, address } = PeerPort::bind(listen.as_deref(), first_server, security)?;
        tracing::info!("listening for the other workers on {address}");
        let floats = job.network.graph.layout.trained_floats();
        let peers = Arc::new(RemotePeers::new(address, floats, client));
        let services = Services {
            services: &[Service::Peer],
            handler: peers.clone(),
            job: job_hash,
            metrics: Some(metrics),
        };
        port.serve(services).map_err(network_error)?;
        Ok(Some(peers))
    }

    pub fn answer(&self, call: Call) -> Result<Answer, Status> {
        let Call::Give(request) = call else {
            return Err(Status::unimplemented("this is a worker"));
        };
        let proto::GiveRequest { generation, round, sender, number, start, values } = request;
        let start = start as usize;
        let floats = values.len() / size_of::<f32>();
        require(
            generation > 0 && start.saturating_add(floats) <= self.inbox.floats,
            "its changes lie beyond the weights",
        )
        .map_err(invalid_request)?;
        let values =
            Rounding::NONE.read_finite(Isa::best(), &values, floats).map_err(invalid_request)?;
        let base = ReplicaBase { generation, next_merge: round };
        self.inbox.receive(&PartialChanges { base, sender, number, start, values });
        Ok(Answer::Give(proto::Empty {}))
    }

    /// Returns the peers that may yet answer, or an error for one that has refused or has been
    /// silent for too long.
    fn note_failures(
        &self,
        message_number: u64,
        peers: &[&Peer],
        results: Vec<Result<Answer, Status>>,
    ) -> Result<Vec<usize>, StoreError> {
        let now = self.client.transport.now();
        let timeout = self.client.peer_timeout;
        let mut silences = self.silences.lock().expect("no panic under the lock");
        if silences.message_number != message_number {
            *silences = Silences { message_number, since: BTreeMap::new() };
        }
        let mut waiting = Vec::new();
        for (peer, result) in peers.iter().zip(results) {
            let Err(status) = result else { continue };
            let name = format!("worker {} ({})", peer.worker, peer.address);
            let why = root_cause(&status);
            let since = *silences.since.entry(peer.worker).or_insert_with(|| {
                tracing::warn!("waiting for {name}: {why}");
                now
            });
            match read_error(&status, &name) {
                StoreError::Unreachable if now - since <= timeout => waiting.push(peer.worker),
                StoreError::Unreachable => {
                    let help = "under Ako the workers must reach each other; give each a --listen that the others can";
                    return Err(StoreError::Failed(format!(
                        "{name} has not answered for {timeout:?}: {why}\n  help: {help}"
                    )));
                }
                refusal => return Err(refusal),
            }
        }
        Ok(waiting)
    }
}

impl AkoPeers for RemotePeers {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    fn send(&self, peers: &[&Peer], changes: &PartialChanges) -> Result<Vec<usize>, Error> {
        if !Isa::best().all_finite(&changes.values) {
            return Err(StoreError::Diverged("the dense layers".into()).into());
        }
        let call = Call::Give(proto::GiveRequest {
            generation: changes.base.generation,
            round: changes.base.next_merge,
            sender: changes.sender,
            number: changes.number,
            start: changes.start as u64,
            values: copy_to_bytes(&changes.values),
        });
        let transport = &self.client.transport;
        let calls = peers.iter().map(|peer| (peer.address.clone(), call.clone()));
        let results = transport.call_peers(calls.collect());
        let waiting = self.note_failures(changes.number, peers, results)?;
        if !waiting.is_empty() {
            transport.sleep(RETRY_PAUSE);
        }
        Ok(waiting)
    }
}

#[tonic::async_trait]
impl Handler for RemotePeers {
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status> {
        Traffic::of(&call).add_received(call.bytes());
        xdl_rpc::run_blocking(move || self.answer(call)).await
    }
}

pub(crate) struct PeerPortSettings<'a> {
    /// The address of `--listen`.
    pub listen: Option<String>,
    pub first_server: &'a str,
    pub security: &'a Security,
    pub job_hash: String,
    pub metrics: Arc<ProcessMetrics>,
}

/// Where a worker listens for its peers.
struct PeerPort {
    pub port: Port,
    /// The address that the peers are told.
    pub address: String,
}

impl PeerPort {
    /// Without `listen` it takes a free port on the address by which this machine reaches server 0.
    pub fn bind(
        listen: Option<&str>,
        first_server: &str,
        security: &Security,
    ) -> Result<PeerPort, Error> {
        let own_address = |port| match ip_towards(first_server) {
            Ok(ip) => Ok(SocketAddr::new(ip, port).to_string()),
            Err(error) => Err(Error::Other(format!(
                "cannot tell this worker's address: {error}\n  help: give it with --listen HOST:PORT"
            ))),
        };
        let wanted = match listen {
            Some(address) => address.to_owned(),
            None => own_address(0)?,
        };
        let port = Port::bind(&wanted, security).map_err(network_error)?;
        let bound = port.address();
        let address = if bound.ip().is_unspecified() {
            own_address(bound.port())?
        } else {
            let (host, _) = wanted.rsplit_once(':').expect("it has been bound");
            format!("{host}:{}", bound.port())
        };
        Ok(PeerPort { port, address })
    }
}
