//! What differs from one port to another.

use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::server::conn::auto::Builder;

use crate::tls::Tls;

#[derive(Clone)]
pub struct Settings {
    pub tls: Option<Tls>,
    /// How long a client may take over the TLS handshake.
    pub handshake_timeout: Duration,
    /// How long a client may take over the headers of an HTTP/1.1 request.
    pub header_timeout: Option<Duration>,
    /// How long a connection may have no request in progress. This one clock covers a client that
    /// sends nothing, dribbles its headers or reads no answer.
    pub idle_timeout: Option<Duration>,
    /// The largest size of a request's headers. `None` keeps hyper's limits.
    pub max_header_bytes: Option<u32>,
    /// With this many connections open, further ones wait to be accepted.
    pub max_connections: Option<u32>,
    /// `None` keeps hyper's settings for HTTP/2, which suit many unknown clients.
    pub bulk_transfer: Option<BulkTransfer>,
}

/// HTTP/2 for lasting connections that carry large messages. A connection may then have any number
/// of calls in progress, and is not closed for the number of them that have failed.
#[derive(Clone, Copy)]
pub struct BulkTransfer {
    pub frame_bytes: u32,
    /// The flow-control window of each call, and of the whole connection.
    pub window_bytes: u32,
    /// How often a silent client is pinged. One that does not answer loses its connection.
    pub ping_interval: Duration,
}

impl Settings {
    /// Sets up hyper, which tells HTTP/1.1 from HTTP/2 by a connection's first bytes.
    pub(crate) fn http(&self) -> Builder<TokioExecutor> {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(self.header_timeout);
        if let Some(bytes) = self.max_header_bytes {
            http.http1().max_buf_size(bytes as usize);
            http.http2().max_header_list_size(bytes);
        }
        if let Some(bulk) = self.bulk_transfer {
            http.http2()
                .timer(TokioTimer::new())
                .max_frame_size(bulk.frame_bytes)
                .initial_stream_window_size(bulk.window_bytes)
                .initial_connection_window_size(bulk.window_bytes)
                .keep_alive_interval(bulk.ping_interval)
                .max_concurrent_streams(None)
                .max_local_error_reset_streams(None);
        }
        http
    }
}
