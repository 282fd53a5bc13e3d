//! Serves a router on a port, from the first connection to the end of a graceful shutdown.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::{Service, service_fn};
use hyper::{Request, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::accept::{Accepted, Acceptor};
use crate::connection::Connection;
use crate::settings::Settings;
use crate::shutdown::Shutdown;

/// A request that is already on its way when its connection is to close has this long to arrive.
const GRACE: Duration = Duration::from_millis(250);
/// At a shutdown, up to this many connections that were waiting to be accepted are still served.
const BACKLOG_CONNECTIONS: usize = 4096;
/// More connections than a process can open, which stands for no limit.
const ANY_NUMBER: u32 = 1 << 28;

pub struct Listener {
    acceptor: Acceptor,
    settings: Settings,
}

impl Listener {
    /// Must be called within a Tokio runtime.
    pub fn new(socket: TcpListener, settings: Settings) -> std::io::Result<Listener> {
        Ok(Listener { acceptor: Acceptor::new(socket)?, settings })
    }

    pub fn address(&self) -> SocketAddr {
        self.acceptor.address
    }

    /// Accepts connections until the shutdown begins, and returns when the last has closed.
    pub async fn serve(self, router: Router, shutdown: Shutdown) {
        let Listener { mut acceptor, settings } = self;
        let limit = settings.max_connections.unwrap_or(ANY_NUMBER);
        let permits = Arc::new(Semaphore::new(limit as usize));
        let handler = Arc::new(ConnectionServer {
            // Without `with_state`, axum would build a handler's route anew for each request.
            router: TowerToHyperService::new(router.with_state(())),
            http: settings.http(),
            settings,
            shutdown,
        });
        loop {
            if permits.available_permits() == 0 {
                acceptor.warn(&format!(
                    "it has the limit of {limit} connections\n  help: lower --client-timeout, or add servers"
                ));
            }
            let next = async {
                let permit = permits.clone().acquire_owned().await;
                (permit, acceptor.accept().await)
            };
            let (permit, accepted) = tokio::select! {
                biased;
                () = handler.shutdown.wait() => break,
                next = next => next,
            };
            let handler = handler.clone();
            tokio::spawn(async move {
                handler.serve_connection(accepted).await;
                drop(permit);
            });
        }

        let mut backlog = JoinSet::new();
        for accepted in acceptor.close(BACKLOG_CONNECTIONS) {
            backlog.spawn(handler.clone().serve_connection(accepted));
        }
        backlog.join_all().await;
        // Each open connection holds a permit, so this waits for all of them to close.
        drop(permits.acquire_many(limit).await);
    }
}

/// Serves the connections of one port.
struct ConnectionServer {
    router: TowerToHyperService<Router>,
    http: Builder<TokioExecutor>,
    settings: Settings,
    shutdown: Shutdown,
}

impl ConnectionServer {
    async fn serve_connection(self: Arc<ConnectionServer>, accepted: Accepted) {
        let Accepted { stream, client_address } = accepted;
        let Some(tls) = &self.settings.tls else {
            return self.serve_http(stream, client_address).await;
        };
        if let Some(stream) = tls.handshake(stream, self.settings.handshake_timeout).await {
            self.serve_http(stream, client_address).await;
        }
    }

    /// Answers requests until the client leaves, stays idle too long, or the shutdown begins.
    async fn serve_http(
        self: &Arc<ConnectionServer>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client_address: SocketAddr,
    ) {
        let connection = Connection::new(client_address);
        let service = service_fn(|request| self.clone().answer(request, &connection));
        let mut serving = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let shutdown = async {
            self.shutdown.wait().await;
            tokio::time::sleep(GRACE).await;
        };

        let idle_timeout = self.settings.idle_timeout;
        let closing_timeout = tokio::select! {
            biased;
            _ = &mut serving => return,
            () = connection.wait_until_idle_for(idle_timeout) => Some(GRACE),
            () = shutdown => idle_timeout,
        };
        serving.as_mut().graceful_shutdown();
        connection.restart_idle_clock();
        tokio::select! {
            _ = serving => {}
            () = connection.wait_until_idle_for(closing_timeout) => {}
        }
    }

    /// The connection is busy from this call on, even before the future is first polled.
    fn answer(
        self: Arc<ConnectionServer>,
        mut request: Request<Incoming>,
        connection: &Arc<Connection>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let busy = connection.keep_busy();
        let is_http1 = request.version() < Version::HTTP_2;
        request.extensions_mut().insert(connection.clone());
        let routed = self.router.call(request);
        async move {
            let mut response = routed.await?;
            drop(busy);
            if is_http1 && self.shutdown.has_begun() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        }
    }
}
