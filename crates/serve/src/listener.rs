//! A port and its connections: TLS, the patience with slow clients, and the drain.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::Either;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use xdl_net::{Port, Tls};

use crate::server::State;
use crate::{grpc, http, limits};

/// A request that is already on its way when the drain begins has this long to arrive.
const LAST_CALL: Duration = Duration::from_millis(250);
const HEADER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Face {
    Http,
    Grpc,
}

/// Accepts connections until the drain begins, and returns when the last has closed.
pub(crate) async fn listen(state: Arc<State>, mut port: Port, face: Face, tls: Option<Tls>) {
    let (room, mut draining) =
        (Arc::new(Semaphore::new(limits::CONNECTIONS)), state.draining.subscribe());
    loop {
        if room.available_permits() == 0 {
            port.warn(&format!(
                "it has the limit of {} connections\n  help: lower --client-timeout, or add servers",
                limits::CONNECTIONS
            ));
        }
        let next = async { (room.clone().acquire_owned().await, port.accept().await) };
        let (place, stream) = tokio::select! {
            biased;
            _ = draining.wait_for(|&is_draining| is_draining) => break,
            next = next => next,
        };
        let (state, tls) = (state.clone(), tls.clone());
        tokio::spawn(async move {
            greet(state, stream, face, tls).await;
            drop(place);
        });
    }
    let mut last = tokio::task::JoinSet::new();
    for stream in port.into_backlog().take(limits::WAITING_REQUESTS) {
        last.spawn(greet(state.clone(), stream, face, tls.clone()));
    }
    last.join_all().await;
    drop(room.acquire_many(limits::CONNECTIONS as u32).await);
}

async fn greet(state: Arc<State>, stream: TcpStream, face: Face, tls: Option<Tls>) {
    let Some(tls) = tls else { return converse(state, stream, face).await };
    if let Some(stream) = tls.handshake(stream, state.client_timeout).await {
        converse(state, stream, face).await;
    }
}

/// A connection's requests in progress, and when the last one ended.
struct Activity(Mutex<(usize, Instant)>);

/// One request in progress. A gRPC request carries it, for an answer that goes on as a stream.
pub(crate) struct Busy(Arc<Activity>);

impl Activity {
    fn with<T>(&self, work: impl FnOnce(&mut (usize, Instant)) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns once no request has been in progress for `patience`.
    async fn lapse(&self, patience: Duration) {
        loop {
            let idle =
                self.with(|(busy, since)| if *busy > 0 { Duration::ZERO } else { since.elapsed() });
            let Some(left) = patience.checked_sub(idle) else { return };
            sleep(left).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.with(|(busy, since)| (*busy, *since) = (*busy - 1, Instant::now()));
    }
}

/// One clock covers a client that sends nothing, dribbles its headers or reads no answer.
async fn converse(
    state: Arc<State>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    face: Face,
) {
    let activity = Arc::new(Activity(Mutex::new((0, Instant::now()))));
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        activity.with(|(busy, _)| *busy += 1);
        let state = state.clone();
        let busy = Arc::new(Busy(activity.clone()));
        if face == Face::Grpc {
            request.extensions_mut().insert(busy.clone());
        }
        async move {
            let (is_http1, _busy) = (request.version() < hyper::Version::HTTP_2, busy);
            let mut response = match face {
                Face::Http => http::handle(&state, request).await.map(Either::Left),
                Face::Grpc => grpc::handle(&state, request).await.map(Either::Right),
            };
            if is_http1 && *state.draining.borrow() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(HEADER_BYTES);
    builder.http2().max_header_list_size(HEADER_BYTES as u32);
    let (mut connection, mut draining) =
        (pin!(builder.serve_connection(TokioIo::new(stream), service)), state.draining.subscribe());
    let drain = async {
        drop(draining.wait_for(|&is_draining| is_draining).await);
        sleep(LAST_CALL).await;
    };

    let farewell = tokio::select! {
        biased;
        _ = &mut connection => return,
        () = activity.lapse(state.client_timeout) => LAST_CALL,
        () = drain => state.client_timeout,
    };
    connection.as_mut().graceful_shutdown();
    activity.with(|(_, since)| *since = Instant::now());
    tokio::select! {
        _ = connection => {}
        () = activity.lapse(farewell) => {}
    }
}
