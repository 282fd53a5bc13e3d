//! Where other workers can reach this one.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

/// The address of this machine from which it reaches `server`.
pub(super) fn ip_towards(server: &str) -> std::io::Result<IpAddr> {
    let server = server
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(std::io::ErrorKind::NotFound)?;
    // Connecting a datagram socket picks a route, and sends nothing.
    let probe = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    probe.connect(server)?;
    Ok(probe.local_addr()?.ip())
}
