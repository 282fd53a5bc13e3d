//! A table server: its partitions of the tables, in the versions that `xdl serve` asks for.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tonic::Status;
use xdl_checkpoint::Checkpoint;
use xdl_inference::{Found, Lookup, Network, ServingTables, Tables};
use xdl_kernels::Pool;
use xdl_rpc::tensors::{into_bytes, read_ids};
use xdl_rpc::{
    Answer, Call, Handler, Port, ServerPlace, Service, Services, invalid_request, proto,
    run_blocking,
};

use crate::error::Error;

/// The job that every call to a table server names.
pub(crate) const SERVING_JOB: &str = "serving";
/// A version that nobody has asked for in this time is dropped, unless it was the last to be loaded.
const KEPT_FOR: Duration = Duration::from_secs(10);

struct TableServer {
    /// A run's folder, or one checkpoint.
    path: PathBuf,
    place: ServerPlace,
    pool: Arc<Pool>,
    tables: ServingTables,
    /// The versions that are loaded, by fingerprint.
    versions: DashMap<String, LoadedVersion>,
    /// The fingerprint of the version that was loaded last. Whoever changes `tables` holds this lock.
    newest: Mutex<String>,
}

#[derive(Clone)]
struct LoadedVersion {
    network: Network,
    rows: Arc<dyn Lookup>,
    last_used: Instant,
}

/// Serves the checkpoints at `path` in the background, for as long as the process lives.
pub fn serve_tables(
    path: PathBuf,
    place: ServerPlace,
    pool: Arc<Pool>,
    port: Port,
) -> Result<(), xdl_rpc::Error> {
    tracing::info!(
        "listening on {}, to hold a share of {} when asked",
        port.address(),
        path.display()
    );
    let server = Arc::new(TableServer {
        path,
        place,
        pool,
        tables: ServingTables::new(place.partitions()),
        versions: DashMap::new(),
        newest: Mutex::default(),
    });
    port.serve(Services {
        services: &[Service::TableServer],
        handler: server.clone(),
        job: SERVING_JOB.into(),
        metrics: None,
    })?;
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(KEPT_FOR / 10);
            server.drop_unused_versions();
        }
    });
    Ok(())
}

#[tonic::async_trait]
impl Handler for TableServer {
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status> {
        run_blocking(move || match call {
            Call::Hold(request) => Ok(Answer::Hold(self.hold(request)?)),
            Call::Lookup(request) => Ok(Answer::Lookup(self.look_up(request)?)),
            _ => Err(Status::unimplemented("this is a table server")),
        })
        .await
    }
}

impl TableServer {
    fn lock_newest(&self) -> MutexGuard<'_, String> {
        self.newest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a version if it is loaded, and keeps it so for a while longer.
    fn use_version(&self, fingerprint: &str) -> Option<LoadedVersion> {
        let mut version = self.versions.get_mut(fingerprint)?;
        version.last_used = Instant::now();
        Some(version.clone())
    }

    fn drop_unused_versions(&self) {
        let newest = self.lock_newest();
        self.versions.retain(|fingerprint, version| {
            *fingerprint == *newest || version.last_used.elapsed() < KEPT_FOR
        });
        if let Err(error) = self.tables.tidy() {
            tracing::warn!("{error}");
        }
    }

    /// Loads a version, unless it is loaded.
    fn hold(&self, request: proto::HoldRequest) -> Result<proto::Empty, Error> {
        let proto::HoldRequest { step, fingerprint, server, servers } = request;
        if self.place != (ServerPlace { index: server as usize, servers: servers as usize }) {
            return Err(Error::OtherPlace(self.place));
        }
        if self.use_version(&fingerprint).is_some() {
            return Ok(proto::Empty {});
        }
        let mut newest = self.lock_newest();
        // Another call may have loaded it while this one waited for the lock.
        if self.use_version(&fingerprint).is_some() {
            return Ok(proto::Empty {});
        }

        let checkpoint = Checkpoint::at(&self.path, step)?;
        if checkpoint.manifest.fingerprint() != fingerprint {
            return Err(Error::OtherWeights(checkpoint.folder.to_string()));
        }
        let network = Network::stored(&checkpoint)?;
        let rows = self.tables.hold(&self.pool, &network.model, &checkpoint)?;
        let version = LoadedVersion { network, rows, last_used: Instant::now() };
        self.versions.insert(fingerprint.clone(), version);
        *newest = fingerprint;
        tracing::info!("holding its share of {}", checkpoint.folder);
        Ok(proto::Empty {})
    }

    fn look_up(&self, request: proto::LookupRequest) -> Result<proto::LookupResponse, Status> {
        let version = self.use_version(&request.fingerprint).ok_or(Error::NotLoaded)?;
        let tables = &version.network.model.tables;
        let ids =
            read_ids(tables, &self.place.partitions(), &request.ids).map_err(invalid_request)?;
        let mut found = Found::default();
        version.rows.read(&self.pool, &ids, &mut found).map_err(Error::from)?;
        let to_bytes = |unseen: Vec<bool>| unseen.into_iter().map(u8::from).collect();
        Ok(proto::LookupResponse {
            rows: found.rows.into_iter().map(into_bytes).collect(),
            unseen: found.unseen.into_iter().map(to_bytes).collect(),
        })
    }
}
