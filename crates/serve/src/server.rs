//! A server's life: listen, load a checkpoint, serve, and shut down.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use xdl_batch::id::PARTITIONS;
use xdl_inference::{Error, LoadOptions, RankOptions, SearchMode, ServingTables, Tables};
use xdl_kernels::{Isa, Pool};
use xdl_net::{Listener, Shutdown, Tls, Token};

use crate::loader::Loader;
use crate::memory::MemoryBudget;
use crate::metrics::Metrics;
use crate::model::CurrentModel;
use crate::queue::Queue;
use crate::recommend::{CurrentRecommender, Role};
use crate::scoring::RequestScheduler;
use crate::state::ServerState;
use crate::watch::Watcher;
use crate::{grpc, http, limits};

/// How long requests in progress may take after a stop: within Kubernetes' usual 30 s of grace.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// The second stage of recommendations. Its tables are held in this process.
pub struct Ranking {
    pub checkpoint: PathBuf,
    pub load: LoadOptions,
    pub options: RankOptions,
}

pub struct Settings {
    pub checkpoint: PathBuf,
    /// Where the checkpoint's rows are kept.
    pub tables: Box<dyn Tables>,
    pub options: LoadOptions,
    pub search: SearchMode,
    pub ranking: Option<Ranking>,
    /// How often to look for another checkpoint.
    pub watch: Option<Duration>,
    pub http: TcpListener,
    pub grpc: Option<TcpListener>,
    pub token: Option<Token>,
    pub tls: Option<Tls>,
    pub threads: usize,
    pub isa: Isa,
    /// How long a request may wait for a compute thread.
    pub max_wait: Duration,
    /// How long a client may take over its headers, its body or its answer, or may stay idle.
    pub client_timeout: Duration,
}

pub struct Server {
    state: Arc<ServerState>,
    checkpoint: PathBuf,
    rank_checkpoint: Option<PathBuf>,
    watch: Option<Duration>,
    http: TcpListener,
    grpc: Option<TcpListener>,
    tls: Option<Tls>,
    threads: usize,
}

impl Server {
    pub fn new(settings: Settings) -> Result<Server, Error> {
        // A pool counts its caller as one of its threads, and this one has no caller.
        let pool = Arc::new(Pool::new(settings.threads + 1, settings.isa).map_err(no_threads)?);
        let model = Arc::new(CurrentModel::default());
        let metrics = Arc::new(Metrics::new());
        let memory = MemoryBudget::default();
        let rank_options = settings.ranking.as_ref().map(|ranking| ranking.options.clone());
        let has_items = !settings.options.items.is_empty();
        let recommender =
            Arc::new(CurrentRecommender::new(settings.search, rank_options, has_items));
        let rank_loader = settings.ranking.as_ref().map(|ranking| Loader {
            role: Role::Ranking,
            tables: Box::new(ServingTables::new(0..PARTITIONS)),
            options: ranking.load.clone(),
            pool: pool.clone(),
            model: Arc::default(),
            recommender: recommender.clone(),
            metrics: metrics.clone(),
        });
        let loader = Loader {
            role: Role::Main,
            recommender: recommender.clone(),
            tables: settings.tables,
            options: settings.options,
            pool: pool.clone(),
            model: model.clone(),
            metrics: metrics.clone(),
        };
        let scheduler = Arc::new(RequestScheduler {
            queue: Queue::new(settings.threads, settings.max_wait),
            next_number: AtomicU64::new(0),
            pool,
            model: model.clone(),
            recommender: recommender.clone(),
            memory: memory.clone(),
            metrics: metrics.clone(),
        });
        let state = Arc::new(ServerState {
            model,
            loader,
            rank_loader,
            recommender,
            scheduler,
            memory,
            metrics,
            shutdown: Shutdown::default(),
            token: settings.token,
            client_timeout: settings.client_timeout,
        });
        Ok(Server {
            state,
            checkpoint: settings.checkpoint,
            rank_checkpoint: settings.ranking.map(|ranking| ranking.checkpoint),
            watch: settings.watch,
            http: settings.http,
            grpc: settings.grpc,
            tls: settings.tls,
            threads: settings.threads,
        })
    }

    /// Returns a function, for any thread, that makes [`Server::run`] finish the requests in progress
    /// and return.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let state = self.state.clone();
        move || state.shutdown.begin()
    }

    /// Answers at once, and is ready when the checkpoint has been loaded.
    pub fn run(self) -> Result<(), Error> {
        let Server { state, checkpoint, rank_checkpoint, watch, http, grpc, tls, threads } = self;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads.div_ceil(3))
            .thread_name("xdl-network")
            .enable_all()
            .build()
            .map_err(no_threads)?;
        let _entered = runtime.enter();
        let listeners = start_listeners(&state, http, grpc, tls)?;
        tracing::info!("{} token is needed", if state.token.is_some() { "a" } else { "no" });
        let loading = start_loading(state.clone(), Role::Main, checkpoint, watch, threads)?;
        let load_ranking = |path| start_loading(state.clone(), Role::Ranking, path, watch, threads);
        let loading_ranking = rank_checkpoint.map(load_ranking).transpose()?;

        runtime.block_on(async {
            tokio::select! {
                error = failure_of(Some(loading)) => return Err(error),
                error = failure_of(loading_ranking) => return Err(error),
                () = state.shutdown.wait() => {}
            }
            tracing::info!("finishing the requests in progress");
            if tokio::time::timeout(SHUTDOWN_TIMEOUT, listeners.join_all()).await.is_err() {
                tracing::warn!(
                    "some requests were not done after {SHUTDOWN_TIMEOUT:?}, and are dropped"
                );
            }
            Ok(())
        })
    }
}

/// Serves each port in a task, which ends when the port's last connection has closed at a shutdown.
fn start_listeners(
    state: &Arc<ServerState>,
    http_socket: TcpListener,
    grpc_socket: Option<TcpListener>,
    tls: Option<Tls>,
) -> Result<JoinSet<()>, Error> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let settings = xdl_net::Settings {
        tls,
        handshake_timeout: state.client_timeout,
        // The idle timeout covers slow headers too.
        header_timeout: None,
        idle_timeout: Some(state.client_timeout),
        max_header_bytes: Some(limits::HEADER_BYTES),
        max_connections: Some(limits::CONNECTIONS),
        bulk_transfer: None,
    };
    let listen = |socket| {
        Listener::new(socket, settings.clone())
            .map_err(|error| Error::Other(format!("cannot listen: {error}")))
    };

    let mut listeners = JoinSet::new();
    let listener = listen(http_socket)?;
    tracing::info!("HTTP on {scheme}://{}", listener.address());
    listeners.spawn(listener.serve(http::router(state), state.shutdown.clone()));
    if let Some(socket) = grpc_socket {
        let listener = listen(socket)?;
        tracing::info!("gRPC on {}", listener.address());
        listeners.spawn(listener.serve(grpc::router(state), state.shutdown.clone()));
    }
    Ok(listeners)
}

/// The outcome of the loader's thread. With `--watch`, it comes only if watching cannot begin.
type Loading = oneshot::Receiver<Result<(), Error>>;

fn start_loading(
    state: Arc<ServerState>,
    role: Role,
    checkpoint: PathBuf,
    watch: Option<Duration>,
    threads: usize,
) -> Result<Loading, Error> {
    let load = move || {
        let rank_loader = state.rank_loader.as_ref().filter(|_| role == Role::Ranking);
        let loader = rank_loader.unwrap_or(&state.loader);
        let Some(interval) = watch else { return loader.load_once(&checkpoint) };
        // Loading beside requests takes only a few of the cores.
        let reload_pool = Pool::new(threads.div_ceil(4), loader.pool.isa()).map_err(no_threads)?;
        Watcher::new(loader, &checkpoint, reload_pool).run(interval)
    };
    let (sender, receiver) = oneshot::channel();
    let thread = std::thread::Builder::new().name("xdl-loader".into());
    thread.spawn(move || drop(sender.send(load()))).map_err(no_threads)?;
    Ok(receiver)
}

/// Returns only if loading fails.
async fn failure_of(loading: Option<Loading>) -> Error {
    let Some(loading) = loading else { return std::future::pending().await };
    match loading.await {
        Ok(Ok(())) => std::future::pending().await,
        Ok(Err(error)) => error,
        Err(_) => Error::Other("loading the checkpoint has panicked".into()),
    }
}

fn no_threads(error: std::io::Error) -> Error {
    Error::Other(format!("cannot start threads: {error}\n  help: lower --threads"))
}
