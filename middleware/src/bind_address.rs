//! Chooses the local address that a request connects from, also towards a proxy.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::bind_address::BindAddress;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::start();
//! # server.route("/", "ok");
//! let stack = ServiceBuilder::new().bind_address().service(Client::new());
//! stack.oneshot(get(server.url("/"))?.with(BindAddress, [127, 0, 0, 1])).await?;
//! assert!(server.requests()[0].client().ip().is_loopback());
//! # Ok(()) }
//! ```

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    task::{Context, Poll},
};

use http::{Request, Response};
use serde::{Deserialize, Serialize};
use tower::{Layer, Service};

use crate::{
    BoxError, Error,
    future::Refusable,
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
};

key!(
    /// The local address to connect from.
    pub BindAddress, "bindaddress", LocalAddress
);

/// A local address, whose port is 0 unless one is wanted. In JSON it is `"host"` or `["host", port]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct LocalAddress(pub SocketAddr);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an IP address, or a list of one and a port")]
enum Spelling {
    Host(String),
    Pair(String, u16),
}

impl TryFrom<Spelling> for LocalAddress {
    type Error = std::net::AddrParseError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        let (host, port) = match spelling {
            Spelling::Host(host) => (host, 0),
            Spelling::Pair(host, port) => (host, port),
        };
        let ip = match host.trim() {
            "" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            host => host.parse()?,
        };
        Ok(Self(SocketAddr::new(ip, port)))
    }
}

impl From<LocalAddress> for Spelling {
    fn from(LocalAddress(address): LocalAddress) -> Self {
        match address.port() {
            0 => Self::Host(address.ip().to_string()),
            port => Self::Pair(address.ip().to_string(), port),
        }
    }
}

impl From<SocketAddr> for LocalAddress {
    fn from(address: SocketAddr) -> Self {
        Self(address)
    }
}

impl From<IpAddr> for LocalAddress {
    fn from(ip: IpAddr) -> Self {
        Self(SocketAddr::new(ip, 0))
    }
}

impl From<[u8; 4]> for LocalAddress {
    fn from(octets: [u8; 4]) -> Self {
        IpAddr::from(octets).into()
    }
}

/// Writes the local address into the request's [`Route`](crate::route::Route).
#[derive(Clone, Debug, Default)]
pub struct BindAddressLayer(Option<LocalAddress>);

impl BindAddressLayer {
    /// The system chooses, unless a request says otherwise.
    pub fn new() -> Self {
        Self::default()
    }

    /// The address for requests that name none.
    #[must_use]
    pub fn address(self, address: impl Into<LocalAddress>) -> Self {
        Self(Some(address.into()))
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let address = trip::read(request, BindAddress)?.or(self.0);
        let above = Trip::enter(request, Owner::BindAddress);
        above.must_precede(Owner::BindAddress, &[Owner::Ftp], "FTP would connect from another address")?;
        if let Some(LocalAddress(address)) = address {
            tracing::debug!(%address, "connecting from this address");
            Trip::of(request).route.bind = Some(address);
        }
        Ok(())
    }
}

impl<S: RouteAware> Layer<S> for BindAddressLayer {
    type Service = Bind<S>;

    fn layer(&self, inner: S) -> Bind<S> {
        Bind { inner, config: self.clone() }
    }
}

/// The service of [`BindAddressLayer`].
#[derive(Clone, Debug)]
pub struct Bind<S> {
    inner: S,
    config: BindAddressLayer,
}

impl<S: RouteAware> RouteAware for Bind<S> {}

impl<S, B, R> Service<Request<B>> for Bind<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}
