//! The client's options.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::client::legacy::connect::Connection;
use rustls::pki_types::CertificateDer;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::{
    Client, Shared,
    dial::{Connector, Dialer},
    io::Io,
    pool::Pool,
    tls::{Tls, TlsOptions},
};
use crate::{BoxError, address};

/// Builds a [`Client`].
pub struct ClientBuilder {
    tls: TlsOptions,
    connector: Option<Connector>,
    connector_does_tls: bool,
    max_connections: usize,
    idle_timeout: Duration,
    guard: address::Guard,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            tls: TlsOptions { verify: true, http2: true, roots: Vec::new(), config: None },
            connector: None,
            connector_does_tls: false,
            max_connections: 512,
            idle_timeout: Duration::from_secs(60),
            guard: address::Guard::default(),
        }
    }
}

impl ClientBuilder {
    /// Whether certificates are verified. Turning it off lets anyone on the path read and change the traffic.
    #[must_use]
    pub fn verify_certificates(mut self, verify: bool) -> Self {
        self.tls.verify = verify;
        self
    }

    /// Trusts a CA, given as DER, beside the system's (or those of `SSL_CERT_FILE`).
    #[must_use]
    pub fn root_certificate(mut self, der: impl Into<CertificateDer<'static>>) -> Self {
        self.tls.roots.push(der.into());
        self
    }

    /// Takes all of TLS from `config`, such as for a client certificate. Its ALPN list is replaced.
    #[must_use]
    pub fn tls_config(mut self, config: rustls::ClientConfig) -> Self {
        self.tls.config = Some(config);
        self
    }

    /// Whether HTTP/2 is offered over TLS. It is by default.
    #[must_use]
    pub fn http2(mut self, offer: bool) -> Self {
        self.tls.http2 = offer;
        self
    }

    /// The number of open connections, 512 by default, at which a new one first closes the idle one that
    /// was used least recently. Connections in use are never closed or waited for.
    #[must_use]
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections;
        self
    }

    /// How long a connection may sit idle. The default is a minute.
    #[must_use]
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Makes connections with any hyper-util connector in place of TCP, such as an in-memory one. TLS and
    /// proxies run on top of it. It cannot take a local address, so a request that has one fails.
    #[must_use]
    pub fn connector<C>(mut self, connector: C) -> Self
    where
        C: Service<Uri, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static,
        C::Response: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin + 'static,
    {
        self.connector = Some(BoxCloneSyncService::new(connector.map_response(Io::new).map_err(Into::into)));
        self
    }

    /// Says that the [`connector`](Self::connector) does TLS itself, as one for servers that rustls will not
    /// talk to must. Tunnels through a proxy still use rustls.
    #[must_use]
    pub fn connector_does_tls(mut self, does_tls: bool) -> Self {
        self.connector_does_tls = does_tls;
        self
    }

    /// Lets public pages lead to the hosts for which `is_trusted` is true, even at a private address.
    #[must_use]
    pub fn trust_hosts(mut self, is_trusted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.guard.trusted = Some(Arc::new(is_trusted));
        self
    }

    /// Replaces the test of whether an address is public.
    #[must_use]
    pub fn public_addresses(mut self, is_public: fn(IpAddr) -> bool) -> Self {
        self.guard.is_public = is_public;
        self
    }

    /// The client. Root certificates are read when it first needs them.
    pub fn build(self) -> Client {
        Client(Arc::new(Shared {
            pool: Pool::new(self.max_connections, self.idle_timeout),
            dialer: Dialer::new(Tls::new(self.tls), self.connector, self.connector_does_tls),
            guard: self.guard,
        }))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
