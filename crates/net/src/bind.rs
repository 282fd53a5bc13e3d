//! Where a process may listen.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use crate::token::Token;

/// Why there is no socket. The caller words the message, since it knows which flag to name.
#[derive(Debug)]
pub enum BindError {
    /// Other machines could reach this address, and nothing would keep them out.
    NoToken(SocketAddr),
    Io(std::io::Error),
}

/// Opens a socket on `HOST:PORT`. An address beyond loopback needs a token, or `insecure`.
pub fn bind(
    address: &str,
    token: Option<&Token>,
    insecure: bool,
) -> Result<TcpListener, BindError> {
    let addresses: Vec<_> = address.to_socket_addrs().map_err(BindError::Io)?.collect();
    if token.is_none()
        && !insecure
        && let Some(&reachable) = addresses.iter().find(|address| !address.ip().is_loopback())
    {
        return Err(BindError::NoToken(reachable));
    }
    TcpListener::bind(&addresses[..]).map_err(BindError::Io)
}
