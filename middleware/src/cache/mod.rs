//! Stores responses and serves them again, from memory or from a directory.
//!
//! Put it beneath `AuthLayer` and `CookiesLayer`, so that it knows who asks, and above `SlotLayer` and
//! `ReadBodyLayer`, so that a hit waits for nothing. An entry belongs to a method, canonical URL, body,
//! set of credentials, jar and `Cookie` header, and to the headers that its `Vary` names.
//!
//! It never keeps a flagged body, a body that went to a file, a status that is retried by default, or a
//! response that a `RetryLayer` above rejects.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::cache::{CacheLayer, CacheTimestamp};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().layer(CacheLayer::new()).read_body().service(client);
//! stack.clone().oneshot(get("http://shop.example/")?).await?;
//! let again = stack.oneshot(get("http://shop.example/")?).await?;
//! assert!(again.meta().unwrap().contains(CacheTimestamp) && server.request_count() == 1);
//! # Ok(()) }
//! ```

#[cfg(feature = "cache-redb")]
mod disk;
mod entry;
mod exchange;
mod identity;
mod rules;
mod store;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use tower::{Layer, Service};

use self::{
    exchange::{Keep, Lookup},
    store::Store,
};
use crate::{
    BoxError, Error, FullBody, Replay,
    future::{Detour, Refusable},
    key,
    route::RouteAware,
};

key!(
    /// Neither reads nor writes the cache.
    pub DontCache, "dont_cache", bool
);
key!(
    /// When the response was stored, in Unix time. Absent unless it came from the cache.
    pub CacheTimestamp, "cache_timestamp", f64
);

/// What is stored, and for how long it is served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Everything, for ever, whatever its headers say: for replaying a crawl. Scrapy's `DummyPolicy`.
    #[default]
    Replay,
    /// As `Cache-Control`, `Expires` and the validators say. A stale entry is revalidated, and stands in
    /// for a 5xx or a network error unless it is `must-revalidate`. Scrapy's `RFC2616Policy`.
    Rfc,
}

impl std::str::FromStr for Policy {
    type Err = Error;

    /// Reads `replay`, `rfc`, or the name of one of Scrapy's two classes.
    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().trim_start_matches("scrapy.extensions.httpcache.") {
            "replay" | "dummy" | "dummypolicy" => Ok(Self::Replay),
            "rfc" | "rfc2616" | "rfc2616policy" => Ok(Self::Rfc),
            _ => Err(Error::new(
                crate::ErrorKind::InvalidRequest,
                "expected replay (Scrapy's DummyPolicy) or rfc (its RFC2616Policy)",
            )),
        }
    }
}

/// Serves stored responses. Clones share their store.
#[derive(Clone, Debug)]
pub struct CacheLayer(Arc<Config>);

#[derive(Clone, Debug)]
struct Config {
    store: Arc<Store>,
    policy: Policy,
    expiration: Duration,
    ignore_http_codes: Vec<u16>,
    ignore_missing: bool,
    ignore_schemes: Vec<String>,
    ignore_cookies: bool,
    always_store: bool,
    ignore_controls: Vec<String>,
    gzip: bool,
}

impl CacheLayer {
    /// A cache of 256 MiB in memory.
    pub fn new() -> Self {
        Self::in_memory(256 << 20)
    }

    /// A cache of so many bytes in memory, in which the oldest entries make way. A larger entry is not kept.
    pub fn in_memory(bytes: usize) -> Self {
        Self::with_store(Store::in_memory(bytes))
    }

    /// A cache in `directory`, which is made if it is missing, for its owner alone. Entries are written in
    /// groups, twice a second; a crash loses only the last group.
    ///
    /// An entry is read on the caller's thread, and with over 64 MiB unwritten the caller waits for the disk.
    /// So keep the directory on a local disk.
    ///
    /// # Errors
    /// If it cannot be written, is in use by another process, is damaged, or has another format.
    #[cfg(feature = "cache-redb")]
    pub fn open(directory: impl AsRef<std::path::Path>) -> Result<Self, Error> {
        disk::Disk::open(directory.as_ref()).map(Store::Disk).map(Self::with_store)
    }

    fn with_store(store: Store) -> Self {
        Self(Arc::new(Config {
            store: Arc::new(store),
            policy: Policy::default(),
            expiration: Duration::ZERO,
            ignore_http_codes: Vec::new(),
            ignore_missing: false,
            ignore_schemes: vec!["file".to_owned()],
            ignore_cookies: false,
            always_store: false,
            ignore_controls: Vec::new(),
            gzip: false,
        }))
    }

    fn set(mut self, edit: impl FnOnce(&mut Config)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    /// The policy. The default is [`Policy::Replay`].
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        self.set(|config| config.policy = policy)
    }

    /// The age at which an entry is a miss, under either policy. Zero, the default, is never.
    #[must_use]
    pub fn expiration(self, age: Duration) -> Self {
        self.set(|config| config.expiration = age)
    }

    /// More statuses that are not stored.
    #[must_use]
    pub fn ignore_http_codes(self, codes: impl IntoIterator<Item = u16>) -> Self {
        self.set(|config| config.ignore_http_codes = codes.into_iter().collect())
    }

    /// Fails a miss with [`ErrorKind::CacheMiss`](crate::ErrorKind::CacheMiss) instead of sending it.
    #[must_use]
    pub fn ignore_missing(self, ignore: bool) -> Self {
        self.set(|config| config.ignore_missing = ignore)
    }

    /// The URL schemes that pass the cache by. The default is `file`.
    #[must_use]
    pub fn ignore_schemes(self, schemes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|config| config.ignore_schemes = schemes.into_iter().map(Into::into).collect())
    }

    /// Leaves the `Cookie` header out of an entry's identity, for sites whose cookies change with every
    /// page. Sessions are then told apart only by their jars' names.
    #[must_use]
    pub fn ignore_cookies(self, ignore: bool) -> Self {
        self.set(|config| config.ignore_cookies = ignore)
    }

    /// Under [`Policy::Rfc`], also stores responses that have neither a lifetime nor a validator.
    #[must_use]
    pub fn always_store(self, always: bool) -> Self {
        self.set(|config| config.always_store = always)
    }

    /// Under [`Policy::Rfc`], the `Cache-Control` directives of responses to disregard, such as `no-store`.
    #[must_use]
    pub fn ignore_response_cache_controls(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|config| config.ignore_controls = names.into_iter().map(Into::into).collect())
    }

    /// Compresses new entries. Either kind is read.
    #[must_use]
    pub fn gzip(self, compress: bool) -> Self {
        self.set(|config| config.gzip = compress)
    }

    /// Blocks until every entry is on disk. Dropping the last clone of the layer and its services does the
    /// same, but can only log a failure.
    ///
    /// # Errors
    /// If any entry since the last call could not be written.
    pub fn flush(&self) -> Result<(), Error> {
        self.0.store.flush()
    }
}

impl Default for CacheLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for CacheLayer {
    type Service = Cache<S>;

    fn layer(&self, inner: S) -> Cache<S> {
        Cache { inner, config: Arc::clone(&self.0) }
    }
}

/// The service of [`CacheLayer`].
#[derive(Clone, Debug)]
pub struct Cache<S> {
    inner: S,
    config: Arc<Config>,
}

impl<S: RouteAware> RouteAware for Cache<S> {}

impl<S, B> Service<Request<B>> for Cache<S>
where
    S: Service<Request<B>, Response = Response<FullBody>, Error: Into<BoxError>>,
    B: Replay + http_body::Body,
{
    type Error = Error;
    type Response = Response<FullBody>;
    type Future = Detour<Refusable<S::Future, Keep>, Result<Response<FullBody>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let keep = match exchange::look_up(&self.config, &mut request) {
            Ok(Lookup::Hit(response)) => {
                return Detour::Boxed { future: Box::pin(std::future::ready(Ok(response))) };
            }
            Ok(Lookup::Send(keep)) => Ok(keep),
            Err(error) => Err(error),
        };
        Detour::Direct { future: Refusable::call(&mut self.inner, request, |_| keep) }
    }
}
