//! A server's life: listen, load, follow, drain.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::watch;
use xdl_checkpoint::Checkpoint;
use xdl_inference::{Error, Predictor, Tables};
use xdl_kernels::{Isa, Pool};
use xdl_net::{Port, Tls};

use crate::listener::{Face, listen};
use crate::metrics::{FeatureIds, Metrics};
use crate::queue::Queue;
use crate::refusal::Refusal;
use crate::signature::Signature;

/// How long requests in progress may take after a stop: within Kubernetes' usual 30 s of grace.
const DRAIN: Duration = Duration::from_secs(20);

/// It has no `Debug`, so that the token cannot reach a log.
pub struct Settings {
    pub checkpoint: PathBuf,
    /// Where its rows are kept.
    pub tables: Box<dyn Tables>,
    /// The layer whose values stand in for the scores.
    pub layer: Option<String>,
    /// How often to look for another checkpoint.
    pub watch: Option<Duration>,
    pub http: TcpListener,
    pub grpc: Option<TcpListener>,
    pub token: Option<String>,
    pub tls: Option<Tls>,
    pub threads: usize,
    pub isa: Isa,
    /// How long a request may wait for a compute thread.
    pub max_wait: Duration,
    /// How long a client may take over its headers, its body or its answer, or may stay idle.
    pub client_timeout: Duration,
}

/// One version of the model.
pub(crate) struct Served {
    pub predictor: Predictor,
    pub signature: Signature,
    pub features: Vec<FeatureIds>,
    /// The width of each sparse feature's rows.
    pub feature_dims: Vec<usize>,
}

impl Served {
    pub fn check_version(&self, wanted: Option<&str>) -> Result<(), Refusal> {
        let Signature { name, version, .. } = &self.signature;
        match wanted.filter(|wanted| wanted != version) {
            None => Ok(()),
            Some(wanted) => Err(Refusal::not_found(format!(
                "\"{name}\" is served in version {version}, not {wanted:?}"
            ))),
        }
    }
}

/// What all connections and threads share.
pub(crate) struct State {
    served: RwLock<Option<Arc<Served>>>,
    pub tables: Box<dyn Tables>,
    pub layer: Option<String>,
    pub pool: Arc<Pool>,
    pub threads: usize,
    pub queue: Queue,
    /// How many have asked for scores.
    pub requests: AtomicU64,
    pub body_bytes: AtomicUsize,
    pub metrics: Metrics,
    pub draining: watch::Sender<bool>,
    pub token: Option<String>,
    pub max_wait: Duration,
    pub client_timeout: Duration,
}

impl State {
    pub fn served(&self) -> Result<Arc<Served>, Refusal> {
        let served = self.served.read().unwrap_or_else(PoisonError::into_inner).clone();
        served.ok_or_else(|| Refusal::unavailable("no checkpoint has been loaded yet"))
    }

    pub fn is_ready(&self) -> bool {
        !*self.draining.borrow()
            && self.served().is_ok_and(|served| served.predictor.tables.is_available())
    }

    pub fn find(&self, name: &str, version: Option<&str>) -> Result<Arc<Served>, Refusal> {
        let served = self.served()?;
        if served.signature.name != name {
            return Err(Refusal::not_found(format!(
                "the model here is \"{}\", not {name:?}",
                served.signature.name
            )));
        }
        served.check_version(version).map(|()| served)
    }

    /// Serves `predictor` from now on.
    pub fn take_up(&self, predictor: Predictor) {
        let (Checkpoint { folder, manifest }, network) =
            (&predictor.checkpoint, &predictor.network);
        let signature = Signature::new(network, predictor.inputs.clone(), manifest.step);
        // A link, or an export's step, does not say which weights these are.
        let path = folder
            .path("")
            .canonicalize()
            .map_or(folder.to_string(), |path| path.display().to_string());
        let source = manifest
            .export
            .map_or(path.clone(), |precision| format!("{path} ({})", precision.name()));
        let features = network
            .model
            .sparse
            .iter()
            .map(|feature| self.metrics.feature(&feature.name))
            .collect();
        let model = &network.model;
        let feature_dims =
            model.sparse.iter().map(|feature| model.tables[feature.table].dim).collect();
        let served = Arc::new(Served { predictor, signature, features, feature_dims });
        let old =
            self.served.write().unwrap_or_else(PoisonError::into_inner).replace(served.clone());
        self.metrics.loads.inc();
        tracing::info!(
            "serving {} in version {} from {source}",
            served.signature.name,
            served.signature.version
        );
        // Freed here, once its last request is done, so that no request waits while it is unmapped.
        while old.as_ref().is_some_and(|old| Arc::strong_count(old) > 1) {
            std::thread::sleep(Duration::from_millis(5));
        }
        drop(old);
        self.tables.tidy().unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

pub struct Server {
    state: Arc<State>,
    checkpoint: PathBuf,
    watch: Option<Duration>,
    sockets: Vec<(Face, TcpListener)>,
    tls: Option<Tls>,
}

impl Server {
    pub fn new(settings: Settings) -> Result<Server, Error> {
        let Settings {
            checkpoint,
            tables,
            layer,
            watch,
            http,
            grpc,
            token,
            tls,
            threads,
            isa,
            max_wait,
            client_timeout,
        } = settings;
        // A pool counts its caller as one of its threads, and this one has no caller.
        let pool = Pool::new(threads + 1, isa).map_err(no_threads)?;
        let state = Arc::new(State {
            layer,
            served: RwLock::default(),
            tables,
            pool: Arc::new(pool),
            threads,
            queue: Queue::new(threads),
            requests: AtomicU64::new(0),
            body_bytes: AtomicUsize::new(0),
            metrics: Metrics::new(),
            draining: watch::Sender::new(false),
            token,
            max_wait,
            client_timeout,
        });
        let sockets =
            [(Face::Http, http)].into_iter().chain(grpc.map(|grpc| (Face::Grpc, grpc))).collect();
        Ok(Server { state, checkpoint, watch, sockets, tls })
    }

    /// From any thread: makes [`Server::run`] finish the requests in progress and return.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let state = self.state.clone();
        move || _ = state.draining.send_replace(true)
    }

    /// Answers at once, and is ready when the checkpoint has been loaded.
    pub fn run(self) -> Result<(), Error> {
        let Server { state, checkpoint, watch, sockets, tls } = self;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(state.threads.div_ceil(3)).thread_name("xdl-network").enable_all();
        let runtime = builder.build().map_err(no_threads)?;
        let (_entered, mut listeners) = (runtime.enter(), tokio::task::JoinSet::new());
        for (face, socket) in sockets {
            let open = |socket: TcpListener| Ok((socket.local_addr()?, Port::new(socket)?));
            let (address, socket): (SocketAddr, _) = open(socket)
                .map_err(|error: std::io::Error| Error::Other(format!("cannot listen: {error}")))?;
            match (face, &tls) {
                (Face::Http, None) => tracing::info!("HTTP on http://{address}"),
                (Face::Http, Some(_)) => tracing::info!("HTTP on https://{address}"),
                (Face::Grpc, _) => tracing::info!("gRPC on {address}"),
            }
            listeners.spawn(listen(state.clone(), socket, face, tls.clone()));
        }

        tracing::info!("{} token is needed", if state.token.is_some() { "a" } else { "no" });
        let ((failure, failed), loading) = (tokio::sync::oneshot::channel(), state.clone());
        let load = move || {
            let followed = match watch {
                Some(every) => crate::watch::follow(&loading, &checkpoint, every),
                None => Predictor::load_into(
                    &*loading.tables,
                    &checkpoint,
                    loading.layer.as_deref(),
                    loading.pool.clone(),
                )
                .map(|found| loading.take_up(found)),
            };
            drop(failure.send(followed));
        };
        std::thread::Builder::new().name("xdl-loader".into()).spawn(load).map_err(no_threads)?;
        let mut draining = state.draining.subscribe();
        runtime.block_on(async {
            let failed = async {
                match failed.await {
                    Ok(Ok(())) => std::future::pending().await,
                    Ok(Err(error)) => error,
                    Err(_) => Error::Other("loading the checkpoint has panicked".into()),
                }
            };
            tokio::select! {
                error = failed => return Err(error),
                _ = draining.wait_for(|&is_draining| is_draining) => {}
            }
            tracing::info!("finishing the requests in progress");
            if tokio::time::timeout(DRAIN, listeners.join_all()).await.is_err() {
                tracing::warn!("some requests were not done after {DRAIN:?}, and are dropped");
            }
            Ok(())
        })
    }
}

pub(crate) fn no_threads(error: std::io::Error) -> Error {
    Error::Other(format!("cannot start threads: {error}\n  help: lower --threads"))
}
