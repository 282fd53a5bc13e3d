//! A process's port: gRPC health, `/metrics` and, on a server, its services.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::watch;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic::{Request, Response, Status};
use xdl_net::{BindError, BulkTransfer, Connection, Settings, Shutdown, Tls};
use xdl_spec::Train;
use xdl_worker::Error;

use crate::client::{FRAME_BYTES, RUNTIME, WINDOW_BYTES};
use crate::failure::Failure;
use crate::metrics::Traffic;
use crate::peers::Mailbox;
use crate::proto::coordinator_server::{Coordinator, CoordinatorServer};
use crate::proto::model_server_server::{ModelServer, ModelServerServer};
use crate::proto::peer_server::{Peer, PeerServer};
use crate::proto::table_server_server::TableServerServer;
use crate::remote::inside;
use crate::table_server::{SERVING_JOB, Shelves};
use crate::wire::{MESSAGE_BYTES, refuse};
use crate::{Answer, Call, Security, Server, Sources, proto};

/// The longest that an answer with no news is held back.
const LONG_POLL: Duration = Duration::from_secs(2);

const LOGGED_REFUSALS: usize = 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(60);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A bound port, before the process knows which services to put on it. `xdl_net` then serves them.
pub struct Listener {
    socket: TcpListener,
    security: Security,
}

/// A server, with the clock and the waiting that it does not do itself.
pub struct Service {
    pub server: Server,
    pub began: Instant,
    long_poll: Duration,
    /// The coordinator's revision, and whether the run has ended.
    pub revision: watch::Sender<xdl_coordinator::Revision>,
    pub ended: watch::Sender<bool>,
}

impl Listener {
    pub fn bind(address: &str, security: &Security) -> Result<Listener, Error> {
        match xdl_net::bind(address, security.token.as_ref(), security.insecure) {
            Ok(socket) => Ok(Listener::from_socket(socket, security)),
            Err(BindError::NoToken(reachable)) => Err(Error::Usage(format!(
                "{reachable} can be reached from other machines, and there is no token\n  help: set XDL_TOKEN to the same secret for every process, or pass --insecure on a network that you trust"
            ))),
            Err(BindError::Io(error)) => Err(Error::Other(format!(
                "cannot listen on {address}: {error}\n  help: the port must be free, on an address of this machine; for a server, check --task-index and the order of --ps-hosts"
            ))),
        }
    }

    pub fn from_socket(socket: TcpListener, security: &Security) -> Listener {
        Listener { socket, security: security.clone() }
    }

    /// A port for metrics is plain on loopback. Elsewhere it gets the token, so it needs TLS if the
    /// cluster has it.
    pub fn for_metrics(mut self) -> Result<Listener, Error> {
        let Security { tls, insecure, .. } = &self.security;
        if self.address().ip().is_loopback() || *insecure {
            self.security.tls.identity = None;
        } else if tls.authority.is_some() && tls.identity.is_none() {
            let help = "give this process --tls-cert and --tls-key too, or pass --insecure to serve metrics with no token";
            return Err(Error::Usage(format!(
                "--metrics would take the token without TLS\n  help: {help}"
            )));
        }
        Ok(self)
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().expect("a bound socket")
    }

    /// Serves health and metrics in the background, for as long as the process lives.
    pub fn serve_metrics(self, sources: Sources) -> Result<(), Error> {
        let scheme = if self.security.tls.identity.is_some() { "https" } else { "http" };
        tracing::info!("metrics on {scheme}://{}/metrics", self.address());
        self.serve(Routes::default(), sources)
    }

    /// Answers every call with the reason why this server could not start.
    pub(crate) fn serve_failure(self, cause: String) -> Result<Arc<Failure>, Error> {
        let failure = Arc::new(Failure::new(cause));
        let routes = failure.clone().routes(self.security.clone());
        self.serve(routes, Sources::default())?;
        Ok(failure)
    }

    /// Serves the server's services as well.
    pub fn serve_server(
        self,
        server: Server,
        job: String,
        train: &Train,
    ) -> Result<Arc<Service>, Error> {
        let sources = Sources::of_server(&server);
        let service = Arc::new(Service {
            server,
            began: Instant::now(),
            long_poll: LONG_POLL.min(train.lease.min(train.peer_timeout) / 4),
            revision: watch::Sender::default(),
            ended: watch::Sender::default(),
        });
        let admit = self.admission(job);
        let shard =
            ModelServerServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES);
        let coordinator =
            CoordinatorServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES);
        let routes = Routes::new(InterceptedService::new(shard, admit.clone()))
            .add_service(InterceptedService::new(coordinator, admit));
        self.serve(routes, sources)?;
        Ok(service)
    }

    /// Takes the other workers' changes, under Ako.
    pub(crate) fn serve_peers(
        self,
        mailbox: Arc<Mailbox>,
        job: String,
        sources: Sources,
    ) -> Result<(), Error> {
        let peer = PeerServer::new(mailbox).max_decoding_message_size(MESSAGE_BYTES);
        let routes = Routes::new(InterceptedService::new(peer, self.admission(job)));
        self.serve(routes, sources)
    }

    /// Answers `xdl serve` with rows.
    pub(crate) fn serve_tables(self, shelves: Arc<Shelves>) -> Result<(), Error> {
        let tables = TableServerServer::new(shelves).max_decoding_message_size(MESSAGE_BYTES);
        let routes =
            Routes::new(InterceptedService::new(tables, self.admission(SERVING_JOB.into())));
        self.serve(routes, Sources::default())
    }

    /// Lets in the calls of this job that have the token.
    fn admission(&self, job: String) -> impl Interceptor + Clone + Send + Sync + use<> {
        let security = self.security.clone();
        let refusals = Arc::new(AtomicUsize::new(0));
        move |request: Request<()>| match security.admit(&job, request.metadata()) {
            Ok(()) => Ok(request),
            Err(status) => {
                if refusals.fetch_add(1, Ordering::Relaxed) < LOGGED_REFUSALS {
                    let caller = match request.extensions().get::<Arc<Connection>>() {
                        Some(connection) => format!(" from {}", connection.client_address()),
                        None => String::new(),
                    };
                    tracing::warn!("refused a call{caller}: {}", status.message());
                }
                Err(status)
            }
        }
    }

    /// Serves `routes`, health and metrics in the background, for as long as the process lives.
    fn serve(self, routes: Routes, sources: Sources) -> Result<(), Error> {
        let address = self.address();
        let failed = |error: &dyn std::fmt::Debug| {
            Error::Other(format!(
                "cannot serve on {address}: {error:?}\n  help: check --tls-cert and --tls-key"
            ))
        };
        let Listener { socket, security } = self;
        let tls = match &security.tls.identity {
            Some((chain, key)) => Some(Tls::new(chain, key).map_err(|error| failed(&error))?),
            None => None,
        };

        let metrics_need_token = !address.ip().is_loopback() && !security.insecure;
        let metrics = move |headers: HeaderMap| async move {
            if metrics_need_token && !security.has_token(&headers) {
                return StatusCode::UNAUTHORIZED.into_response();
            }
            match tokio::task::spawn_blocking(move || sources.render()).await {
                Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            }
        };
        // Health needs no token, since Kubernetes' probes cannot send one.
        let (_reporter, health) = tonic_health::server::health_reporter();
        let router = routes.add_service(health).into_axum_router().route("/metrics", get(metrics));

        let _entered = RUNTIME.enter();
        let listener =
            xdl_net::Listener::new(socket, settings(tls)).map_err(|error| failed(&error))?;
        RUNTIME.spawn(listener.serve(router, Shutdown::default()));
        Ok(())
    }
}

/// A cluster's connections last for the whole run, and may be quiet for long. So pings find those
/// that are dead, and nothing limits their number or their idle time.
fn settings(tls: Option<Tls>) -> Settings {
    Settings {
        tls,
        handshake_timeout: HANDSHAKE_TIMEOUT,
        header_timeout: Some(HEADER_TIMEOUT),
        idle_timeout: None,
        max_header_bytes: None,
        max_connections: None,
        bulk_transfer: Some(BulkTransfer {
            frame_bytes: FRAME_BYTES,
            window_bytes: WINDOW_BYTES,
            ping_interval: PING_INTERVAL,
        }),
    }
}

impl Service {
    /// Wakes the calls that are being held back, if there may be news for them.
    pub fn announce(&self) {
        if let Ok(conductor) = self.server.conductor() {
            let revision = conductor.coordinator().revision();
            let ended = conductor.coordinator().ended().is_some();
            self.revision.send_if_modified(|known| std::mem::replace(known, revision) != revision);
            self.ended.send_if_modified(|known| std::mem::replace(known, ended) != ended);
        }
    }

    async fn answer_now(self: &Arc<Self>, call: Call) -> Result<Answer, Status> {
        let service = self.clone();
        let answered = tokio::task::spawn_blocking(move || {
            let concerns_coordinator = matches!(call, Call::Poll(_) | Call::Heartbeat(_));
            let answer = service.server.answer(call, service.began.elapsed());
            if concerns_coordinator {
                service.announce();
            }
            answer
        });
        answered.await.map_err(|_| {
            refuse(xdl_model_server::Error::Failed("it has panicked; its log says where".into()))
        })?
    }

    async fn answer(self: &Arc<Self>, call: Call) -> Result<Answer, Status> {
        let received = call.bytes();
        let deadline = tokio::time::Instant::now() + self.long_poll;
        let traffic = Traffic::of(&call);
        let mut revision = self.revision.subscribe();
        let mut ended = self.ended.subscribe();
        let again = match &call {
            Call::Poll(poll) => Some(Call::Poll(proto::PollRequest {
                report: None,
                seat: poll.seat.clone(),
                ..*poll
            })),
            Call::Heartbeat(heartbeat) if heartbeat.waits => Some(call.clone()),
            _ => None,
        };
        let mut answer = self.answer_now(call).await?;
        while let Some(again) = &again
            && answer.is_idle()
        {
            let news = async {
                if matches!(again, Call::Poll(_)) {
                    revision.changed().await
                } else {
                    ended.changed().await
                }
            };
            if tokio::time::timeout_at(deadline, news).await.is_err() {
                break;
            }
            answer = self.answer_now(again.clone()).await?;
        }
        traffic.add(answer.bytes(), received);
        Ok(answer)
    }
}

/// Implements a generated service by passing each of its calls to [`Service::answer`].
macro_rules! implement {
    ($service:ident: $($method:ident $kind:ident $request:ident $response:ident,)*) => {
        #[tonic::async_trait]
        impl $service for Arc<Service> {
            $(async fn $method(&self, request: Request<proto::$request>) -> Result<Response<proto::$response>, Status> {
                Ok(Response::new(inside!($kind, self.answer(Call::$kind(request.into_inner())).await?)))
            })*
        }
    };
}

implement! { ModelServer:
    restore Restore RestoreRequest Empty,
    pull Pull PullRequest PullResponse,
    push Push PushRequest Empty,
    measure Measure MeasureRequest MeasureResponse,
    count_rows CountRows Version RowCounts,
    begin_save BeginSave BeginSaveRequest BeginSaveResponse,
    finish_save FinishSave FinishSaveRequest FinishSaveResponse,
    exchange Exchange ExchangeRequest Empty,
    share Share ShareRequest Floats,
    fetch Fetch FetchRequest Floats,
    contribute Contribute ContributeRequest Empty,
}

implement! { Coordinator:
    poll Poll PollRequest PollResponse,
    heartbeat Heartbeat HeartbeatRequest HeartbeatResponse,
}

#[tonic::async_trait]
impl Peer for Arc<Mailbox> {
    async fn give(
        &self,
        request: Request<proto::GiveRequest>,
    ) -> Result<Response<proto::Empty>, Status> {
        let mailbox = self.clone();
        let call = Call::Give(request.into_inner());
        Traffic::of(&call).add(0, call.bytes());
        let Call::Give(request) = call else { unreachable!("made above") };
        let received = tokio::task::spawn_blocking(move || mailbox.receive(request)).await;
        Ok(Response::new(inside!(
            Give,
            received.map_err(|_| Status::internal("it has panicked"))??
        )))
    }
}
