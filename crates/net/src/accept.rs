//! Accepting connections, even when the process runs out of open files.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};

/// macOS refuses more than this, whatever its hard limit says.
const MACOS_OPEN_FILES: u64 = 10_240;
const WARN_EVERY: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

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

pub(crate) struct Acceptor {
    socket: TcpListener,
    pub address: SocketAddr,
    last_warning: Option<Instant>,
}

/// A new connection.
pub(crate) struct Accepted {
    pub stream: TcpStream,
    pub client_address: SocketAddr,
}

impl Acceptor {
    pub fn new(socket: std::net::TcpListener) -> std::io::Result<Acceptor> {
        raise_open_file_limit();
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        Ok(Acceptor { socket: TcpListener::from_std(socket)?, address, last_warning: None })
    }

    /// Waits for the next connection, however long the system has no room for it.
    pub async fn accept(&mut self) -> Accepted {
        loop {
            match self.socket.accept().await {
                Ok((stream, client_address)) => {
                    // A connection that has already failed will say so when it is read.
                    let _ = stream.set_nodelay(true);
                    return Accepted { stream, client_address };
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                    self.warn(&format!(
                        "{error}\n  help: this process may open {files} files; raise the hard limit, as with `ulimit -Hn`"
                    ));
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Says why new connections have to wait, unless that was said a moment ago.
    pub fn warn(&mut self, why: &str) {
        if self.last_warning.is_some_and(|last| last.elapsed() < WARN_EVERY) {
            return;
        }
        self.last_warning = Some(Instant::now());
        tracing::warn!("cannot accept a connection on {}: {why}", self.address);
    }

    /// Closes the port. Returns up to `limit` connections that the system had already accepted,
    /// which closing would otherwise reset.
    pub fn close(self, limit: usize) -> Vec<Accepted> {
        let mut backlog = Vec::new();
        let Ok(socket) = self.socket.into_std() else { return backlog };
        while backlog.len() < limit
            && let Ok((stream, client_address)) = socket.accept()
        {
            if let Ok(stream) = register(stream) {
                backlog.push(Accepted { stream, client_address });
            }
        }
        backlog
    }
}

/// Hands a connection to the runtime.
fn register(stream: std::net::TcpStream) -> std::io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}
