//! The address of one socket.

use std::{fmt, net::SocketAddr};

/// Where one of a server's sockets listens. It displays as its base URL, with no slash at the end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Endpoint {
    pub(crate) scheme: &'static str,
    pub(crate) addr: SocketAddr,
}

impl Endpoint {
    /// The URL of a path here. As a route's pattern, it matches on this socket alone.
    pub fn url(&self, path: &str) -> String {
        join(self, path)
    }

    /// The same with `localhost` for a host, which to a client is another site.
    pub fn localhost_url(&self, path: &str) -> String {
        join(format_args!("{}://localhost:{}", self.scheme, self.addr.port()), path)
    }

    /// The IP address and port.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}

pub(crate) fn join(base: impl fmt::Display, path: &str) -> String {
    let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
    format!("{base}{slash}{path}")
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.addr)
    }
}
