//! What every listening port needs: room for connections, an `accept` that goes on, and TLS.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
pub use tokio_rustls::server::TlsStream;

/// macOS refuses more than this, whatever its hard limit says.
const MACOS_OPEN_FILES: u64 = 10_240;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Lets the process open as many files as it may. Each connection is one, and the usual soft limit
/// is 1,024.
pub fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    if raise(maximum).is_err() && current.is_some_and(|files| files < MACOS_OPEN_FILES) {
        // If the limit is ever reached, `accept` says so.
        let _ = raise(Some(MACOS_OPEN_FILES));
    }
}

pub struct Port {
    socket: TcpListener,
    warned: Option<Instant>,
}

impl Port {
    /// It must be called within a runtime.
    pub fn new(socket: std::net::TcpListener) -> std::io::Result<Port> {
        raise_open_file_limit();
        socket.set_nonblocking(true)?;
        Ok(Port { socket: TcpListener::from_std(socket)?, warned: None })
    }

    /// The next connection, however long the system has no room for it.
    pub async fn accept(&mut self) -> TcpStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    // A connection that has already failed will say so when it is read.
                    let _ = stream.set_nodelay(true);
                    return stream;
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                    self.warn(&format!(
                        "{error}\n  help: this process may open {files} files; raise the hard limit, as with `ulimit -Hn`"
                    ));
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
    }

    /// Says why new connections have to wait, unless that was said a moment ago.
    pub fn warn(&mut self, why: &str) {
        if self.warned.is_some_and(|last| last.elapsed() < WARN_EVERY) {
            return;
        }
        self.warned = Some(Instant::now());
        let address = self.socket.local_addr().map(|address| address.to_string());
        tracing::warn!("cannot accept a connection on {}: {why}", address.unwrap_or_default());
    }

    /// The connections that the system has already accepted, which closing the port would reset.
    pub fn into_backlog(self) -> impl Iterator<Item = TcpStream> {
        let socket = self.socket.into_std().ok();
        std::iter::from_fn(move || socket.as_ref()?.accept().ok()).filter_map(|(stream, _)| {
            stream.set_nonblocking(true).ok()?;
            stream.set_nodelay(true).ok()?;
            TcpStream::from_std(stream).ok()
        })
    }
}

/// A server's side of TLS, for HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// From a certificate chain and its private key, both in PEM.
    pub fn new(chain: &[u8], key: &[u8]) -> Result<Tls, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        #[allow(deprecated, reason = "the other provider takes minutes longer to build")]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Tls(Arc::new(config).into()))
    }

    /// `None` if the client fails at it, or takes longer than `patience`.
    pub async fn handshake(
        &self,
        stream: TcpStream,
        patience: Duration,
    ) -> Option<TlsStream<TcpStream>> {
        tokio::time::timeout(patience, self.0.accept(stream)).await.ok()?.ok()
    }
}
