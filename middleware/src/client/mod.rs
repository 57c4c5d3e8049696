//! The HTTP/1.1 and HTTP/2 client at the bottom of a stack.
//!
//! It verifies certificates, takes each request's [`Route`], and is as lenient with odd servers as a
//! browser. It refuses a request that has a built-in key which no layer above has read, and one that a
//! public page led to a private address. It follows no redirect and decodes no body: those are layers.

mod builder;
mod connection;
mod copy;
mod dial;
mod http1;
mod io;
mod pool;
mod tls;

use std::{
    fmt,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Extensions, HeaderValue, Method, Request, Response, Uri, header};
use tower::Service;
use url::Url;

pub use self::{builder::ClientBuilder, connection::ResponseBody};
use self::{
    connection::{Connection, Failure},
    copy::RequestCopy,
    dial::Dialer,
    pool::{Key, Pool},
};
use crate::{
    Body, Error, ErrorKind, Meta, Source, address,
    ext::{self, Arrival},
    future::BoxFuture,
    route::{Route, RouteAware},
    trip::{self, Trip},
    urls,
};

/// How often a request that the server provably did not process is sent again.
const MOST_RESENDS: usize = 5;

/// A [`Service`] that sends requests. Clones share one pool of connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    pool: Pool,
    dialer: Dialer,
    guard: address::Guard,
}

impl Client {
    /// With the defaults.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// To change them.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl RouteAware for Client {}

impl<B: Into<Body>> Service<Request<B>> for Client {
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = BoxFuture<Result<Response<ResponseBody>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // Boxed, so that each future that it passes through does not keep room for a copy.
        let mut request = Box::new(request.map(Into::into));
        match Exchange::new(&self.0, &mut request) {
            Ok(exchange) => Box::pin(exchange.run(request)),
            Err(error) => Box::pin(std::future::ready(Err(trip::refuse(&request, error)))),
        }
    }
}

/// One request on its way.
struct Exchange {
    shared: Arc<Shared>,
    url: Arc<Url>,
    route: Route,
    source: Option<Arc<Source>>,
    meta: Option<Meta>,
    /// The request's, with at most its keys left in them. The response gets them, which saves making new ones.
    extensions: Extensions,
}

impl Exchange {
    fn new(shared: &Arc<Shared>, request: &mut Request<Body>) -> Result<Self, Error> {
        let url = trip::sendable_url(request)?;
        let mut extensions = std::mem::take(request.extensions_mut());
        let Trip { route, source, .. } = extensions.remove().unwrap_or_default();
        let meta = extensions.get().map(Meta::share);
        if extensions.len() > usize::from(meta.is_some()) {
            extensions.clear();
        }
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        Ok(Self { shared: Arc::clone(shared), url, route, source, meta, extensions })
    }

    async fn run(mut self, request: Box<Request<Body>>) -> Result<Response<ResponseBody>, Error> {
        match self.send(request).await {
            Ok((mut response, peer)) => {
                tracing::debug!(status = response.status().as_u16(), version = ?response.version(), ?peer, "received");
                let public =
                    peer.or_else(|| address::literal(&self.url)).is_none_or(self.shared.guard.is_public);
                std::mem::swap(response.extensions_mut(), &mut self.extensions);
                response.extensions_mut().extend(self.extensions);
                response.extensions_mut().insert(Arrival { url: self.url, public });
                self.meta.inspect(|meta| ext::attach(&mut response, meta));
                Ok(response)
            }
            Err(error) => Err(error.at(&self.url).with_meta(self.meta.as_ref())),
        }
    }

    async fn send(
        &self,
        mut request: Box<Request<Body>>,
    ) -> Result<(Response<ResponseBody>, Option<IpAddr>), Error> {
        let (pool, uri) = (&self.shared.pool, std::mem::take(request.uri_mut()));
        let key = Key { origin: urls::origin(&self.url), route: &self.route };
        let mut resends = 0;
        loop {
            let pooled = if resends == 0 { pool.take(&key) } else { pool.take_shared(&key) };
            let reused = pooled.is_some();
            let connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(self.shared.dialer.connect(self, &key)).await?,
            };
            let (peer, http2) = (connection.peer(), connection.is_http2());
            peer.or_else(|| address::literal(&self.url))
                .map_or(Ok(()), |address| self.check_address(address))?;
            let spare = (http2 || reused && request.method().is_idempotent())
                .then(|| RequestCopy::of(&request))
                .flatten();
            self.address(&mut request, &uri, &connection)?;
            tracing::debug!(method = %request.method(), reused, headers = ?Masked(request.headers()), "sending");
            let Failure { error, unsent, unprocessed } =
                match connection.send(request, pool, self.meta.as_ref()).await {
                    Ok(response) => return Ok((response, peer)),
                    Err(failure) => *failure,
                };
            // A server may close an idle connection just as it is reused.
            let stale = reused && !error.is_parse();
            let spare = spare.filter(|spare| unprocessed || stale && spare.method.is_idempotent());
            match spare.and_then(RequestCopy::restore).or(unsent.filter(|_| reused || http2)) {
                Some(again) if resends < MOST_RESENDS => request = again,
                _ if error.is_user() => {
                    return Err(
                        Error::new(ErrorKind::InvalidRequest, "the request cannot be sent").caused_by(error)
                    );
                }
                _ if error.is_parse() => {
                    return Err(Error::new(ErrorKind::ConnectionLost, "the response is not valid HTTP")
                        .caused_by(error));
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::ConnectionLost,
                        "the connection ended before a response",
                    )
                    .caused_by(error));
                }
            }
            tracing::debug!(%error, "sending again on another connection");
            resends += 1;
        }
    }

    /// Gives the request the target and headers that its kind of connection needs.
    fn address(&self, request: &mut Request<Body>, uri: &Uri, connection: &Connection) -> Result<(), Error> {
        let http2 = connection.is_http2();
        let invalid = |cause: http::Error| {
            Error::new(ErrorKind::InvalidRequest, "the request cannot be sent").caused_by(cause)
        };
        let forwarder = self
            .route
            .proxy
            .as_ref()
            .filter(|proxy| urls::is_http(&proxy.url) && self.url.scheme() == "http");
        *request.uri_mut() = match uri.path_and_query() {
            Some(target) if !http2 && forwarder.is_none() => match target.as_str().starts_with('/') {
                true => target.clone().into(),
                false => {
                    Uri::try_from(format!("/{}", target.as_str())).map_err(|cause| invalid(cause.into()))?
                }
            },
            _ if uri.authority().is_some_and(|host| host.as_str().contains('@')) => urls::to_uri(&self.url)?,
            _ => uri.clone(),
        };
        let needs_length = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH)
            && request.body().bytes().is_some_and(|it| it.is_empty());
        let headers = request.headers_mut();
        if needs_length {
            headers.insert(header::CONTENT_LENGTH, const { HeaderValue::from_static("0") });
        }
        if let Connection::Http1(connection) = connection {
            headers.entry(header::HOST).or_insert_with(|| connection.host.clone());
        }
        if let Some(proxy) = forwarder {
            headers.extend(proxy.headers.clone());
        }
        Ok(())
    }

    fn check_address(&self, address: IpAddr) -> Result<(), Error> {
        self.shared.guard.check(self.source.as_deref(), &self.url, address)
    }
}

/// Headers as they may be printed.
struct Masked<'a>(&'a http::HeaderMap);

impl fmt::Debug for Masked<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mask = HeaderValue::from_static("***");
        let shown = self.0.iter().map(|(name, value)| {
            (name, if crate::credentials::is_credential(name, value) { &mask } else { value })
        });
        f.debug_map().entries(shown).finish()
    }
}
