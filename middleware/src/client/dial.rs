//! Opening a connection: DNS, TCP, the proxy and TLS.

use std::{
    future::{Ready, ready},
    io,
    net::{IpAddr, SocketAddr},
    task::{Context, Poll},
    time::Duration,
};

use foldhash::HashMap;
use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use url::{Host, Url};

use super::{
    Exchange,
    connection::Connection,
    io::Io,
    pool::Key,
    tls::{Purpose, Tls},
};
use crate::{BoxError, Error, ErrorKind, address, route::Route, tcp, urls};

pub(super) type Connector = BoxCloneSyncService<Uri, Io, BoxError>;

pub(super) struct Dialer {
    tls: Tls,
    connector: Option<Connector>,
    connector_does_tls: bool,
    names: Mutex<HashMap<String, (Vec<IpAddr>, Instant)>>,
}

impl Dialer {
    pub(super) fn new(tls: Tls, connector: Option<Connector>, connector_does_tls: bool) -> Self {
        Self {
            tls,
            connector_does_tls: connector_does_tls && connector.is_some(),
            connector,
            names: Mutex::default(),
        }
    }

    pub(super) async fn connect(&self, exchange: &Exchange, key: &Key<'_>) -> Result<Connection, Error> {
        let Exchange { url, route, shared, .. } = exchange;
        address::literal(url).map_or(Ok(()), |address| exchange.check_address(address))?;
        let ticket = shared.pool.make_room();
        let purpose = if *route == Route::default() { Purpose::Direct } else { Purpose::Routed };
        let (io, peer) = match &route.proxy {
            None => {
                let io =
                    self.reach(url, route.bind, purpose, &|address| exchange.check_address(address)).await?;
                let peer = io.peer;
                // Another connector dials by itself, so its address can be judged only now.
                peer.map_or(Ok(()), |address| exchange.check_address(address))?;
                (io, peer)
            }
            Some(proxy) => {
                let io = self.reach(&proxy.url, route.bind, Purpose::Proxy, &|_| Ok(())).await?;
                let (via, target) = (endpoint(&proxy.url)?, endpoint(url)?);
                let refused = |cause: BoxError| {
                    Error::new(ErrorKind::Proxy, format!("the proxy {via} gave no tunnel")).caused_by(cause)
                };
                let io = if !urls::is_http(&proxy.url) {
                    let mut socks = SocksV5::new(via.clone(), Given(Some(io)));
                    if let Some((user, password)) = proxy.credentials.clone() {
                        socks = socks.with_auth(user, password);
                    }
                    socks.call(target).await.map_err(|cause| refused(cause.to_string().into()))?
                } else if url.scheme() == "https" {
                    let mut tunnel =
                        Tunnel::new(via.clone(), Given(Some(io))).with_headers(proxy.headers.clone());
                    tunnel.call(target).await.map_err(|cause| refused(cause.into()))?
                } else {
                    io
                };
                (self.secure(io, url, purpose).await?, None)
            }
        };
        tracing::debug!(?peer, http2 = io.http2, "connected");
        Connection::handshake(io, peer, key, ticket, &shared.pool).await
    }

    /// Connects to the host of `url`, with TLS if its scheme says so.
    async fn reach(
        &self,
        url: &Url,
        bind: Option<SocketAddr>,
        purpose: Purpose,
        check: &Check<'_>,
    ) -> Result<Io, Error> {
        let uri = endpoint(url)?;
        let failed = |cause: BoxError| {
            Error::new(ErrorKind::Connect, format!("cannot connect to {}", urls::origin(url)))
                .caused_by(cause)
        };
        let io = match (&self.connector, bind) {
            (Some(_), Some(_)) => {
                return Err(Error::new(
                    ErrorKind::InvalidRequest,
                    "this client's connector cannot take a local address",
                ));
            }
            (Some(connector), None) if self.connector_does_tls => {
                return connector.clone().oneshot(uri).await.map_err(failed);
            }
            (Some(connector), None) => connector.clone().oneshot(uri).await.map_err(failed)?,
            (None, _) => {
                let addresses =
                    address::allowed(self.resolve(url).await.map_err(|cause| failed(cause.into()))?, check)?;
                let port = uri.port_u16().unwrap_or_default();
                let addresses: Vec<_> = addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
                match bind {
                    Some(local) => {
                        // hyper-util's connector cannot bind a port, and does not say which step failed.
                        let stream = tcp::connect_from(local, &addresses).await?;
                        Io::new(TokioIo::new(stream.map_err(|cause| failed(cause.into()))?))
                    }
                    None => {
                        let mut tcp = HttpConnector::new_with_resolver(service_fn(move |_| {
                            ready(io::Result::Ok(addresses.clone().into_iter()))
                        }));
                        tcp.enforce_http(false);
                        tcp.set_nodelay(true);
                        Io::new(tcp.oneshot(uri).await.map_err(|cause| failed(cause.into()))?)
                    }
                }
            }
        };
        self.secure(io, url, purpose).await
    }

    async fn secure(&self, io: Io, url: &Url, purpose: Purpose) -> Result<Io, Error> {
        if url.scheme() != "https" {
            return Ok(io);
        }
        let peer = io.peer;
        let mut tls = HttpsConnector::from((Given(Some(io.buffered())), self.tls.config(purpose)?));
        let failed = |cause| Error::new(ErrorKind::Tls, "the TLS handshake failed").caused_by(cause);
        let mut io = Io::new(tls.call(endpoint(url)?).await.map_err(failed)?);
        io.peer = peer;
        Ok(io)
    }

    /// Asks the system's resolver, and remembers the answer for a minute.
    async fn resolve(&self, url: &Url) -> io::Result<Vec<IpAddr>> {
        const MOST_NAMES: usize = 10_000;
        let name = match url.host() {
            Some(Host::Ipv4(v4)) => return Ok(vec![v4.into()]),
            Some(Host::Ipv6(v6)) => return Ok(vec![v6.into()]),
            _ => url.host_str().unwrap_or_default(),
        };
        if let Some((addresses, _)) = self.names.lock().get(name).filter(|(_, until)| *until > Instant::now())
        {
            return Ok(addresses.clone());
        }
        let addresses: Vec<_> =
            tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect();
        let mut names = self.names.lock();
        if names.len() >= MOST_NAMES {
            names.clear();
        }
        names.insert(name.to_owned(), (addresses.clone(), Instant::now() + Duration::from_secs(60)));
        Ok(addresses)
    }
}

type Check<'a> = dyn Fn(IpAddr) -> Result<(), Error> + Sync + 'a;

/// The scheme, host and port of a URL, with the port spelled out.
fn endpoint(url: &Url) -> Result<Uri, Error> {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(1080));
    let uri =
        Uri::builder().scheme(url.scheme()).authority(format!("{host}:{port}")).path_and_query("/").build();
    uri.map_err(|cause| Error::new(ErrorKind::InvalidRequest, "the host cannot be dialled").caused_by(cause))
}

/// A connector that hands over one connection that is already open, for the wrappers that expect to dial.
struct Given(Option<Io>);

impl Service<Uri> for Given {
    type Response = Io;
    type Error = io::Error;
    type Future = Ready<io::Result<Io>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().ok_or_else(|| io::ErrorKind::NotConnected.into()))
    }
}
