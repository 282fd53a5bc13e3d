//! A read-only model server: its share of the tables, in the versions that `xdl serve` asks for.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tonic::{Request, Response, Status};
use xdl_checkpoint::Checkpoint;
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_model_server::{Found, Library, Lookup, Tables};
use xdl_worker::Error;

use crate::layout::partitions_of;
use crate::server::invalid;
use crate::wire::{refuse, tensors};
use crate::{Listener, proto};

pub(crate) const SERVING_JOB: &str = "serving";
/// A version that nobody has asked for in this time is let go, unless it was the last to be loaded.
const KEPT_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Shelves {
    path: PathBuf,
    place: [usize; 2],
    partitions: Range<usize>,
    pool: Arc<Pool>,
    library: Library,
    /// By fingerprint.
    held: DashMap<String, Held>,
    /// Locked while the library changes. It has the fingerprint that was loaded last.
    newest: Mutex<String>,
}

#[derive(Clone)]
struct Held {
    network: Network,
    tables: Arc<dyn Lookup>,
    asked_at: Instant,
}

/// Serves in the background, for as long as the process lives. `place` is its index and the number of servers.
pub fn serve_tables(
    path: PathBuf,
    place: [usize; 2],
    pool: Arc<Pool>,
    listener: Listener,
) -> Result<(), Error> {
    let partitions = partitions_of(place[0], place[1]);
    let (library, held, newest) =
        (Library::new(partitions.clone()), DashMap::new(), Mutex::default());
    tracing::info!(
        "listening on {}, to hold a share of {} when asked",
        listener.address(),
        path.display()
    );
    let shelves = Arc::new(Shelves { path, place, partitions, pool, library, held, newest });
    listener.serve_tables(shelves.clone())?;
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(KEPT_FOR / 10);
            let newest = shelves.newest.lock().unwrap_or_else(PoisonError::into_inner);
            shelves.held.retain(|fingerprint, held| {
                *fingerprint == *newest || held.asked_at.elapsed() < KEPT_FOR
            });
            shelves.library.tidy().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    });
    Ok(())
}

impl Shelves {
    fn ask_for(&self, fingerprint: &str) -> Option<Held> {
        let mut held = self.held.get_mut(fingerprint)?;
        held.asked_at = Instant::now();
        Some(held.clone())
    }

    fn hold(
        &self,
        proto::HoldRequest { step, fingerprint, server, servers }: proto::HoldRequest,
    ) -> Result<(), Error> {
        let [index, count] = self.place;
        if [server as usize, servers as usize] != self.place {
            return Err(Error::Other(format!(
                "it is server {index} of {count}\n  help: give every process the same --ps-hosts"
            )));
        } else if self.ask_for(&fingerprint).is_some() {
            return Ok(());
        }
        let mut newest = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        if self.ask_for(&fingerprint).is_none() {
            let checkpoint = Checkpoint::at(&self.path, step)?;
            if checkpoint.manifest.fingerprint() != fingerprint {
                return Err(Error::Other(format!(
                    "{} holds other weights\n  help: give every process the same --checkpoint",
                    checkpoint.folder
                )));
            }
            let network = Network::stored(&checkpoint)?;
            let tables = self.library.hold(&self.pool, &network.model, &checkpoint)?;
            self.held
                .insert(fingerprint.clone(), Held { network, tables, asked_at: Instant::now() });
            *newest = fingerprint;
            tracing::info!("holding its share of {}", checkpoint.folder);
        }
        Ok(())
    }

    fn look_up(&self, request: proto::LookupRequest) -> Result<proto::LookupResponse, Status> {
        let restoring =
            || refuse(xdl_model_server::Error::Failed("it has yet to restore this version".into()));
        let (held, mut found) =
            (self.ask_for(&request.fingerprint).ok_or_else(restoring)?, Found::default());
        let ids = tensors::ids(&held.network, &self.partitions, &request.ids).map_err(invalid)?;
        held.tables.read(&self.pool, &ids, &mut found).map_err(refuse)?;
        Ok(proto::LookupResponse {
            rows: found.rows.into_iter().map(tensors::owned).collect(),
            unseen: found
                .unseen
                .into_iter()
                .map(|all| all.into_iter().map(u8::from).collect())
                .collect(),
        })
    }
}

async fn off_the_network<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<Response<T>, Status> {
    let panicked =
        |_| refuse(xdl_model_server::Error::Failed("it has panicked; its log says where".into()));
    tokio::task::spawn_blocking(work).await.map_err(panicked)?.map(Response::new)
}

#[tonic::async_trait]
impl proto::table_server_server::TableServer for Arc<Shelves> {
    async fn hold(
        &self,
        request: Request<proto::HoldRequest>,
    ) -> Result<Response<proto::Empty>, Status> {
        let (shelves, refused) = (self.clone(), |error: Error| match error {
            Error::Checkpoint(error) => refuse(error.into()),
            other => refuse(xdl_model_server::Error::Failed(other.to_string())),
        });
        off_the_network(move || {
            Shelves::hold(&shelves, request.into_inner()).map(|()| proto::Empty {}).map_err(refused)
        })
        .await
    }

    async fn lookup(
        &self,
        request: Request<proto::LookupRequest>,
    ) -> Result<Response<proto::LookupResponse>, Status> {
        let shelves = self.clone();
        off_the_network(move || shelves.look_up(request.into_inner())).await
    }
}
