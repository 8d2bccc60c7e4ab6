//! What the cluster and the socket source share.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// Looks a host up, and connects to the first of its addresses that answers within `timeout`.
pub fn connect(host: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the host has no address"));
    for address in host.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    result
}
