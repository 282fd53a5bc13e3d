//! A port's connections, as the streams that tonic serves.
//!
//! Its own would neither say that a connection cannot be accepted, nor offer HTTP/1.1 over TLS.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::net::TcpStream;
use xdl_net::{Port, Tls, TlsStream};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(15);
const HANDSHAKES_AT_A_TIME: usize = xdl_spec::limits::WORKERS;

fn accepted(port: Port) -> impl Stream<Item = TcpStream> {
    stream::unfold(port, |mut port| async { Some((port.accept().await, port)) })
}

pub(crate) fn plain(port: Port) -> impl Stream<Item = Result<TcpStream, Infallible>> {
    accepted(port).map(Ok)
}

pub(crate) fn secure(
    port: Port,
    tls: Tls,
) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
    let handshake = move |stream| {
        let tls = tls.clone();
        tokio::spawn(async move { tls.handshake(stream, HANDSHAKE_PATIENCE).await })
    };
    let ended = accepted(port).map(handshake).buffer_unordered(HANDSHAKES_AT_A_TIME);
    ended.filter_map(|stream| async { stream.ok()?.map(Ok) })
}
