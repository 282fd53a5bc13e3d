//! A process's port: gRPC health, `/metrics` and the process's own services.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::watch;
use tonic::Status;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use xdl_net::{BindError, BulkTransfer, Listener, Settings, Shutdown};

use crate::admission::Admission;
use crate::calls::{Handler, Service};
use crate::error::Error;
use crate::limits::{FRAME_BYTES, WINDOW_BYTES};
use crate::metrics::{MetricSource, Scrape};
use crate::runtime::RUNTIME;
use crate::security::{Identity, Security};
use crate::traffic::Traffic;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// The callers of a server that starts within this time just wait for their connections.
const QUICK_START: Duration = Duration::from_secs(1);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The service to name in a liveness probe, where the port is not always ready.
const LIVENESS: &str = "liveness";

/// A bound port, before the process knows what to put on it. Each way to serve it returns at once,
/// and goes on in the background for as long as the process lives.
pub struct Port {
    socket: TcpListener,
    security: Security,
    is_ready: Option<watch::Receiver<bool>>,
}

/// What a process offers on its port.
pub struct Services<'a> {
    pub services: &'a [Service],
    /// It gets the calls of all those services.
    pub handler: Arc<dyn Handler>,
    /// A call that names another job is refused.
    pub job: String,
    /// What `/metrics` shows besides the process's traffic.
    pub metrics: Option<Arc<dyn MetricSource>>,
}

impl Port {
    pub fn bind(address: &str, security: &Security) -> Result<Port, Error> {
        match xdl_net::bind(address, security.token.as_ref(), security.insecure) {
            Ok(socket) => Ok(Port::from_socket(socket, security)),
            Err(BindError::NoToken(reachable)) => Err(Error::Usage(format!(
                "{reachable} can be reached from other machines, and there is no token\n  help: set XDL_TOKEN to the same secret for every process, or pass --insecure on a network that you trust"
            ))),
            Err(BindError::Io(error)) => Err(Error::Network(format!(
                "cannot listen on {address}: {error}\n  help: the port must be free, on an address of this machine; for a server, check --task-index and the order of --ps-hosts"
            ))),
        }
    }

    pub fn from_socket(socket: TcpListener, security: &Security) -> Port {
        Port { socket, security: security.clone(), is_ready: None }
    }

    /// Its health check then passes only while `is_ready` holds. It takes calls all the same.
    pub fn ready_when(self, is_ready: watch::Receiver<bool>) -> Port {
        Port { is_ready: Some(is_ready), ..self }
    }

    /// A port for metrics is plain on loopback. Elsewhere it gets the token, so it needs TLS if the
    /// cluster has it.
    pub fn for_metrics(mut self) -> Result<Port, Error> {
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

    /// Serves health, metrics and the given services.
    pub fn serve(
        self,
        Services { services, handler, job, metrics }: Services,
    ) -> Result<(), Error> {
        let admission = Admission::for_job(self.security.clone(), job);
        let mut routes = Routes::default();
        for service in services {
            routes = service.add_to(routes, handler.clone(), admission.clone());
        }
        self.listen(routes, metrics)
    }

    /// Serves only health and metrics. A process calls it first, since it may wait long for its rows.
    pub fn serve_health(self) -> Result<MetricsPort, Error> {
        let scheme = if self.security.tls.identity.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/metrics", self.address());
        let source = Arc::new(LateSource::new());
        self.listen(Routes::default(), Some(source.clone()))?;
        Ok(MetricsPort { url, source })
    }

    /// For a server that could not start. Of the calls that have the token, whatever their job,
    /// those to the coordinator go to `coordinator`, and all others get `refusal` unread.
    pub fn serve_refusal(
        self,
        coordinator: Arc<dyn Handler>,
        refusal: Status,
    ) -> Result<(), Error> {
        let admission = Admission::Token(Arc::new(self.security.clone()));
        let routes = Service::Coordinator.add_to(Routes::default(), coordinator, admission.clone());
        self.listen(refusing(routes.into_axum_router(), admission, refusal).into(), None)
    }

    /// For a server that is still starting. If `work` takes a while, every call that has the token
    /// gets `refusal` until it is done, and the health check passes.
    pub fn refuse_during<T>(&self, refusal: Status, work: impl FnOnce() -> T) -> Result<T, Error> {
        let admission = Admission::Token(Arc::new(self.security.clone()));
        let (_, health) = tonic_health::server::health_reporter();
        let router = refusing(Routes::new(health).into_axum_router(), admission, refusal);
        let listener = self.listener()?;
        let is_done = Shutdown::default();
        let shutdown = is_done.clone();
        RUNTIME.spawn(async move {
            if tokio::time::timeout(QUICK_START, shutdown.wait()).await.is_err() {
                listener.serve(router, shutdown).await;
            }
        });
        let result = work();
        is_done.begin();
        Ok(result)
    }

    fn listener(&self) -> Result<Listener, Error> {
        let address = self.address();
        let failed = |error: &dyn std::fmt::Debug| {
            Error::Network(format!(
                "cannot serve on {address}: {error:?}\n  help: check --tls-cert and --tls-key"
            ))
        };
        let mut tls = None;
        if let Some(Identity { chain, key }) = &self.security.tls.identity {
            tls = Some(xdl_net::Tls::new(chain, key).map_err(|error| failed(&error))?);
        }
        let socket = self.socket.try_clone().map_err(|error| failed(&error))?;
        let _entered = RUNTIME.enter();
        Listener::new(socket, settings(tls)).map_err(|error| failed(&error))
    }

    fn listen(self, routes: Routes, source: Option<Arc<dyn MetricSource>>) -> Result<(), Error> {
        let listener = self.listener()?;
        let is_loopback = self.address().ip().is_loopback();
        let Port { security, is_ready, .. } = self;
        let metrics_need_token = !is_loopback && !security.insecure;
        let metrics = move |headers: HeaderMap| async move {
            if metrics_need_token && !security.has_token(&headers) {
                return StatusCode::UNAUTHORIZED.into_response();
            }
            match tokio::task::spawn_blocking(move || render_metrics(source.as_deref())).await {
                Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            }
        };
        // Health needs no token, since Kubernetes' probes cannot send one.
        let (reporter, health) = tonic_health::server::health_reporter();
        if let Some(is_ready) = is_ready {
            report_readiness(reporter, is_ready);
        }
        let router = routes.add_service(health).into_axum_router().route("/metrics", get(metrics));

        RUNTIME.spawn(listener.serve(router, Shutdown::default()));
        Ok(())
    }
}

type LateSource = OnceLock<Arc<dyn MetricSource>>;

impl MetricSource for LateSource {
    fn collect(&self, scrape: &mut Scrape) {
        if let Some(source) = self.get() {
            source.collect(scrape);
        }
    }
}

/// A port that answers health checks, and has none of its process's own metrics yet.
pub struct MetricsPort {
    url: String,
    source: Arc<LateSource>,
}

impl MetricsPort {
    pub fn show(self, metrics: Arc<dyn MetricSource>) {
        self.source.get_or_init(|| metrics);
        tracing::info!("metrics on {}", self.url);
    }
}

fn report_readiness(reporter: HealthReporter, mut is_ready: watch::Receiver<bool>) {
    // The first probe must not see the reporter's own default, which is to serve.
    RUNTIME.block_on(reporter.set_service_status("", ServingStatus::NotServing));
    RUNTIME.block_on(reporter.set_service_status(LIVENESS, ServingStatus::Serving));
    is_ready.mark_changed();
    RUNTIME.spawn(async move {
        while is_ready.changed().await.is_ok() {
            let status = if *is_ready.borrow_and_update() {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            reporter.set_service_status("", status).await;
        }
    });
}

/// Answers what `router` has no route for with `refusal`, unread.
fn refusing(router: Router, admission: Admission, refusal: Status) -> Router {
    router.fallback(move |headers: HeaderMap| async move {
        let status = admission.check(&headers).err().unwrap_or(refusal);
        status.into_http::<axum::body::Body>()
    })
}

fn render_metrics(source: Option<&dyn MetricSource>) -> String {
    let mut scrape = Scrape::default();
    Traffic::collect_all(&mut scrape);
    if let Some(source) = source {
        source.collect(&mut scrape);
    }
    scrape.render()
}

/// A cluster's connections last for the whole run, and may be quiet for long. So pings find those
/// that are dead, and nothing limits their number or their idle time.
fn settings(tls: Option<xdl_net::Tls>) -> Settings {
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
