//! Connecting from a chosen local address.

use std::{io, net::SocketAddr};

use tokio::net::{TcpSocket, TcpStream};

use crate::{Error, ErrorKind};

/// Connects to the first of `addresses` that answers. The outer error is the bind's.
pub(crate) async fn connect_from(
    local: SocketAddr,
    addresses: &[SocketAddr],
) -> Result<io::Result<TcpStream>, Error> {
    let unusable =
        |cause| Error::new(ErrorKind::Bind, format!("cannot connect from {local}")).caused_by(cause);
    let mut last = None;
    for address in addresses.iter().filter(|address| address.is_ipv4() == local.is_ipv4()) {
        let socket =
            if local.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.map_err(unusable)?;
        socket.set_reuseaddr(local.port() != 0).and_then(|()| socket.bind(local)).map_err(unusable)?;
        match socket.connect(*address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return Ok(Ok(stream)),
            Err(error) => last = Some(error),
        }
    }
    last.map(Err).ok_or_else(|| unusable(io::Error::other("the host has no address of that family")))
}
