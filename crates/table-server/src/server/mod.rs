//! A table server: one replica of a shard, in the versions that `xdl serve` asks for.
//!
//! | File | Job |
//! |---|---|
//! | `handler.rs` | answers calls and scrapes, and never waits for a load |
//! | `holdings.rs` | what is wanted, what is held, and so whether the server is ready |
//! | `keeper.rs` | the one thread that loads versions and frees them |
//! | `sibling.rs` | takes a version from another replica |

mod error;
mod handler;
mod holdings;
mod keeper;
mod sibling;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use xdl_kernels::Pool;
use xdl_rpc::{Port, Security, ServerPlace, Service, Services};

use crate::client::SERVING_JOB;
use handler::TableServer;
use holdings::Holdings;
use keeper::Keeper;
use sibling::Sibling;

pub struct TableSettings {
    /// A run's folder, or one checkpoint.
    pub path: PathBuf,
    /// The shard that it holds.
    pub place: ServerPlace,
    /// The addresses of that shard's other replicas.
    pub other_replicas: Vec<String>,
    /// For calls to those.
    pub security: Security,
    pub pool: Arc<Pool>,
}

/// Serves in the background, for as long as the process lives.
pub fn serve_tables(settings: TableSettings, port: Port) -> Result<(), xdl_rpc::Error> {
    let TableSettings { path, place, other_replicas, security, pool } = settings;
    let sibling = |address: &String| Sibling::new(place, address, &security);
    let siblings = other_replicas.iter().map(sibling).collect::<Result<_, _>>()?;
    tracing::info!(
        "listening on {}, to hold a share of {} when asked",
        port.address(),
        path.display()
    );
    let (readiness, is_ready) = watch::channel(false);
    let holdings = Arc::new(Holdings::new(readiness));
    let server = Arc::new(TableServer { place, pool: pool.clone(), holdings: holdings.clone() });
    port.ready_when(is_ready).serve(Services {
        services: &[Service::TableServer],
        handler: server.clone(),
        job: SERVING_JOB.into(),
        metrics: Some(server),
    })?;
    let keeper = Keeper::new(path, place, pool, siblings);
    std::thread::spawn(move || keeper.run(&holdings));
    Ok(())
}
