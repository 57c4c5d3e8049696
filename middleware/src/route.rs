//! The way that a request takes to its server: the local address and the proxy.
//!
//! Another client would ignore a [`Route`] and send from the wrong address, so the layers that write
//! one accept only a [`RouteAware`] service: our client, or a [`PerRoute`] around any other.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use foldhash::HashMap;
use http::{HeaderMap, Request};
use parking_lot::Mutex;
use tower::{Service, ServiceExt, util};
use url::Url;

use crate::{BoxError, Error, future::Refusable, trip, trip::Trip};

/// How a request is to reach its server. Connections are never shared between routes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The local address to connect from.
    pub bind: Option<SocketAddr>,
    /// The proxy to go through.
    pub proxy: Option<Arc<ProxyServer>>,
    /// Changes when a new connection is wanted, since a rotating gateway changes its address only then.
    pub session: u64,
}

impl Route {
    /// The route that the layers above have chosen for a request.
    pub fn of<B>(request: &Request<B>) -> Self {
        request.extensions().get::<Trip>().map(|trip| trip.route.clone()).unwrap_or_default()
    }
}

/// A proxy, with what it must be told.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProxyServer {
    /// Its `http`, `https`, `socks5` or `socks5h` URL, with no user or password.
    pub url: Url,
    /// The user and password.
    pub credentials: Option<(String, String)>,
    /// Headers for an HTTP proxy alone, `Proxy-Authorization` among them.
    pub headers: HeaderMap,
}

impl Hash for ProxyServer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.url, &self.credentials).hash(state);
    }
}

impl fmt::Debug for ProxyServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProxyServer").field(&self.url.as_str()).finish()
    }
}

/// A service that sends each request along its [`Route`], or passes it to one that does.
#[diagnostic::on_unimplemented(
    message = "`{Self}` would ignore the proxy or local address of a request",
    note = "put `ProxyLayer` and `BindAddressLayer` over tower-crawl's `Client`, or over `PerRoute::new(|route| client)`",
    note = "a service of your own that passes requests on can implement `RouteAware`"
)]
pub trait RouteAware {}

impl<A: RouteAware, B: RouteAware> RouteAware for util::Either<A, B> {}
impl<S: RouteAware, F> RouteAware for util::MapRequest<S, F> {}
impl<S: RouteAware, F> RouteAware for util::MapResponse<S, F> {}
impl<S: RouteAware, F> RouteAware for util::MapErr<S, F> {}
impl<S: RouteAware, F> RouteAware for util::MapResult<S, F> {}

/// Makes any client [`RouteAware`], by building one of it for each route.
///
/// The clients of up to 256 routes are kept, and the one used least recently makes way.
pub struct PerRoute<S> {
    make: Arc<Make<S>>,
    clients: Arc<Mutex<Clients<S>>>,
}

type Make<S> = dyn Fn(&Route) -> Result<S, BoxError> + Send + Sync;

struct Clients<S> {
    by_route: HashMap<Route, (S, u64)>,
    calls: u64,
}

impl<S> PerRoute<S> {
    /// `make` must build a client that takes the route, or fail.
    pub fn new(make: impl Fn(&Route) -> Result<S, BoxError> + Send + Sync + 'static) -> Self {
        Self {
            make: Arc::new(make),
            clients: Arc::new(Mutex::new(Clients { by_route: HashMap::default(), calls: 0 })),
        }
    }

    fn client(&self, route: Route) -> Result<S, Error>
    where
        S: Clone,
    {
        let Clients { by_route, calls } = &mut *self.clients.lock();
        *calls += 1;
        if let Some((client, used)) = by_route.get_mut(&route) {
            *used = *calls;
            return Ok(client.clone());
        }
        let refused =
            |cause| Error::new(crate::ErrorKind::InvalidRequest, "no client for this route").caused_by(cause);
        let client = (self.make)(&route).map_err(refused)?;
        if by_route.len() >= 256 {
            let oldest = by_route.values().map(|(_, used)| *used).min();
            by_route.retain(|_, (_, used)| Some(*used) != oldest);
        }
        by_route.insert(route, (client.clone(), *calls));
        Ok(client)
    }
}

impl<S> Clone for PerRoute<S> {
    fn clone(&self) -> Self {
        Self { make: Arc::clone(&self.make), clients: Arc::clone(&self.clients) }
    }
}

impl<S> fmt::Debug for PerRoute<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRoute").finish_non_exhaustive()
    }
}

impl<S> RouteAware for PerRoute<S> {}

impl<S, B, R> Service<Request<B>> for PerRoute<S>
where
    S: Service<Request<B>, Response = http::Response<R>, Error: Into<BoxError>> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = Refusable<util::Oneshot<S, Request<B>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        match trip::check_owners(&request).and_then(|()| self.client(Route::of(&request))) {
            Ok(client) => Refusable::new(client.oneshot(request), ()),
            Err(error) => Refusable::refuse(&request, error),
        }
    }
}
