//! Refuses requests to hosts outside the allowed domains, before connecting.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::offsite::OffsiteLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::redirect(302, "http://ads.example/"));
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().redirects().layer(OffsiteLayer::new(["shop.example"])?).service(client);
//! assert_eq!(stack.oneshot(get("http://shop.example/")?).await.unwrap_err().kind(), ErrorKind::Offsite);
//! # Ok(()) }
//! ```

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use foldhash::HashSet;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::{Layer, Service};
use url::{Host, Url};

use crate::{
    BoxError, Error, ErrorKind, RequestExt,
    future::Refusable,
    key,
    meta::Owner,
    route::RouteAware,
    stats::Stats,
    trip::{self, Trip},
};

key!(
    /// Skips the check, for this request and its redirects.
    pub AllowOffsite, "allow_offsite", bool
);

/// Lets through the allowed domains and their subdomains, on any port, and URLs that have no host.
#[derive(Clone, Debug, Default)]
pub struct OffsiteLayer(Arc<Domains>);

#[derive(Debug, Default)]
struct Domains {
    allowed: HashSet<String>,
    /// The hosts already reported.
    refused: Mutex<HashSet<String>>,
}

impl OffsiteLayer {
    /// Allows these domains, or every host if there are none.
    ///
    /// # Errors
    /// If one is not a bare host name or address, such as a URL or a name with a port.
    pub fn new<D: AsRef<str>>(domains: impl IntoIterator<Item = D>) -> Result<Self, Error> {
        let normalize = |domain: D| {
            let domain = domain.as_ref().trim();
            let bracketed = domain.parse::<std::net::Ipv6Addr>().map(|v6| format!("[{v6}]"));
            match Host::parse(
                bracketed.as_deref().unwrap_or(domain.trim_start_matches("*.").trim_matches('.')),
            ) {
                Ok(host) => Ok(host.to_string()),
                Err(_) => Err(Error::new(
                    ErrorKind::InvalidRequest,
                    format!(
                        "{:?} is not a domain: give a bare host name, with no scheme, port or path",
                        crate::error::without_userinfo(domain)
                    ),
                )),
            }
        };
        let allowed = domains.into_iter().map(normalize).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Domains { allowed, refused: Mutex::default() })))
    }

    /// Whether `host` is one of the domains given, or beneath one.
    pub fn lists(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        self.0.allowed.contains(host)
            || host.match_indices('.').any(|(at, _)| self.0.allowed.contains(&host[at + 1..]))
    }

    /// Whether a request for `url` would pass.
    pub fn allows(&self, url: &Url) -> bool {
        self.0.allowed.is_empty() || url.host_str().is_none_or(|host| self.lists(host))
    }

    /// Counts a request that was refused, and its host the first time.
    pub fn count_refusal(&self, url: &Url, stats: &dyn Stats) {
        stats.add(format_args!("offsite/filtered"), 1);
        self.count_host(url, stats);
    }

    /// Counts the host of a refused request, the first time.
    pub fn count_host(&self, url: &Url, stats: &dyn Stats) {
        /// Hosts past this many are no longer counted, so that memory stays level.
        const REMEMBERED: usize = 100_000;
        let (host, mut refused) = (url.host_str().unwrap_or_default(), self.0.refused.lock());
        if refused.len() < REMEMBERED && !refused.contains(host) {
            refused.insert(host.to_owned());
            stats.add(format_args!("offsite/domains"), 1);
            tracing::debug!(host, "filtered an offsite request");
        }
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let (passed, url) = Trip::enter_at(request, Owner::Offsite)?;
        passed.must_precede(Owner::Offsite, &[Owner::Robots], "robots.txt would be fetched offsite")?;
        if trip::is_set(request, AllowOffsite)?
            || self.allows(&url)
            || Trip::of(request).excused.contains(Owner::Offsite)
        {
            return Ok(());
        }
        let meta = request.meta().share();
        self.count_refusal(&url, &move |name: &str, amount| meta.count(format_args!("{name}"), amount));
        Err(Error::new(ErrorKind::Offsite, "the host is not among the allowed domains"))
    }
}

impl<S> Layer<S> for OffsiteLayer {
    type Service = Offsite<S>;

    fn layer(&self, inner: S) -> Offsite<S> {
        Offsite { inner, config: self.clone() }
    }
}

/// The service of [`OffsiteLayer`].
#[derive(Clone, Debug)]
pub struct Offsite<S> {
    inner: S,
    config: OffsiteLayer,
}

impl<S: RouteAware> RouteAware for Offsite<S> {}

impl<S, B, R> Service<Request<B>> for Offsite<S>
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
