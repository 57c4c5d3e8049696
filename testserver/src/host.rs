//! How one host behaves below the level of requests.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

/// How one host behaves below the level of requests: its protocol, its certificate, whether it is up.
///
/// [`Server::listen`](crate::Server::listen) puts it on a socket, and
/// [`Server::define`](crate::Server::define) gives it a name in memory.
#[derive(Clone, Debug)]
#[must_use]
pub struct Host {
    pub(crate) kind: Kind,
    pub(crate) addr: SocketAddr,
    pub(crate) accept_delay: Duration,
    #[cfg(feature = "tls")]
    pub(crate) certificate: Option<crate::Certificate>,
    /// The most streams at once, if HTTP/2 is on.
    #[cfg(feature = "http2")]
    pub(crate) http2: Option<u32>,
    #[cfg(feature = "proxy")]
    pub(crate) credentials: Option<(String, String)>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    Origin,
    #[cfg(feature = "proxy")]
    Proxy,
    #[cfg(feature = "proxy")]
    Socks5,
    Refusing,
    Silent,
    /// Answers the client's first bytes with a TLS alert.
    ObsoleteTls,
}

impl Host {
    fn new(kind: Kind) -> Self {
        Self {
            kind,
            addr: (Ipv4Addr::LOCALHOST, 0).into(),
            accept_delay: Duration::ZERO,
            #[cfg(feature = "tls")]
            certificate: None,
            #[cfg(feature = "http2")]
            http2: None,
            #[cfg(feature = "proxy")]
            credentials: None,
        }
    }

    /// Plain HTTP/1.1.
    pub fn http() -> Self {
        Self::new(Kind::Origin)
    }

    /// HTTPS, with a certificate from the server's CA for whatever name the client asks for.
    #[cfg(feature = "tls")]
    pub fn https() -> Self {
        Self::http().certificate(crate::Certificate::Valid)
    }

    /// A forward proxy, for requests in absolute form and `CONNECT`.
    ///
    /// On a socket it dials only loopback addresses and `localhost`. Names under `.example` and `.test`,
    /// and those given to [`define`](crate::Server::define), reach this server in memory, and any other
    /// gets a 403. In memory, every name stays in memory.
    #[cfg(feature = "proxy")]
    pub fn proxy() -> Self {
        Self::new(Kind::Proxy)
    }

    /// A SOCKS5 proxy, which reaches what [`proxy`](Self::proxy) does.
    #[cfg(feature = "proxy")]
    pub fn socks5() -> Self {
        Self::new(Kind::Socks5)
    }

    /// Refuses connections. On a socket it holds the port, so that nothing else can take it.
    pub fn refusing() -> Self {
        Self::new(Kind::Refusing)
    }

    /// Never answers. In memory, connecting hangs; on a socket, the first read does.
    pub fn silent() -> Self {
        Self::new(Kind::Silent)
    }

    /// Ends every TLS handshake with a `protocol_version` alert, as a server limited to TLS 1.0 does.
    pub fn obsolete_tls() -> Self {
        Self::new(Kind::ObsoleteTls)
    }

    /// Speaks TLS with this kind of certificate. On a proxy, it makes an HTTPS proxy.
    #[cfg(feature = "tls")]
    pub fn certificate(self, certificate: crate::Certificate) -> Self {
        Self { certificate: Some(certificate), ..self }
    }

    /// Offers HTTP/2 as well, with up to 1,000 streams at once: by ALPN over TLS, and otherwise to a
    /// client with prior knowledge.
    #[cfg(feature = "http2")]
    pub fn http2(self) -> Self {
        self.http2_streams(1000)
    }

    /// Offers HTTP/2 with this limit on concurrent streams.
    #[cfg(feature = "http2")]
    pub fn http2_streams(self, most: u32) -> Self {
        Self { http2: Some(most), ..self }
    }

    /// Makes a proxy demand this user and password.
    #[cfg(feature = "proxy")]
    pub fn password(self, user: &str, password: &str) -> Self {
        Self { credentials: Some((user.to_owned(), password.to_owned())), ..self }
    }

    /// Makes each new connection slow. In memory, connecting takes this long; on a socket, the server
    /// waits this long before it reads.
    pub fn accept_delay(self, accept_delay: Duration) -> Self {
        Self { accept_delay, ..self }
    }

    /// Listens on this address rather than 127.0.0.1. Linux has all of 127.0.0.0/8 ready.
    pub fn ip(mut self, ip: impl Into<IpAddr>) -> Self {
        self.addr.set_ip(ip.into());
        self
    }

    /// Listens on this port rather than a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.addr.set_port(port);
        self
    }

    pub(crate) fn scheme(&self) -> &'static str {
        match self.kind {
            #[cfg(feature = "proxy")]
            Kind::Socks5 => "socks5",
            Kind::ObsoleteTls => "https",
            #[cfg(feature = "tls")]
            _ if self.certificate.is_some() => "https",
            _ => "http",
        }
    }

    pub(crate) fn is_proxy(&self) -> bool {
        !matches!(self.kind, Kind::Origin | Kind::Refusing | Kind::Silent | Kind::ObsoleteTls)
    }
}
