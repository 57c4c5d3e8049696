//! The crawler's download stack.

mod counts;
mod layers;
mod meta_refresh;
mod optional;
mod redirects;
mod stack;

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::Response;
use tokio::sync::Semaphore;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

pub(crate) use self::layers::{Choices, Layers};
pub use self::meta_refresh::MetaRefreshLayer;
use crate::{
    BoxError, Page, Request, Stats,
    crawl::Counting,
    middleware::{
        Body, Error, FullBody, RequestExt, ResponseExt,
        future::BoxFuture,
        meta::{Owner, Owners},
        redirect::RedirectTimes,
        route::RouteAware,
        stats,
    },
};

/// A download stack with its type erased. It is what [`Crawler::layer`](crate::Crawler::layer) wraps.
#[derive(Clone)]
pub struct Downloader(BoxCloneSyncService<http::Request<Body>, Response<FullBody>, Error>);

impl Downloader {
    /// Erases a stack that reads whole bodies.
    pub fn new<S>(stack: S) -> Self
    where
        S: Service<http::Request<Body>, Response = Response<FullBody>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self(BoxCloneSyncService::new(stack.map_err(Error::wrap)))
    }
}

impl Service<http::Request<Body>> for Downloader {
    type Response = Response<FullBody>;
    type Error = Error;
    type Future = BoxFuture<Result<Response<FullBody>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.0.call(request)
    }
}

/// The default stack ends in our client.
impl RouteAware for Downloader {}

impl fmt::Debug for Downloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Downloader").finish_non_exhaustive()
    }
}

/// A crawl's stack, under its limit on requests in flight.
pub(crate) struct Downloads {
    pub(crate) stack: Downloader,
    in_flight: Semaphore,
    excused: Owners,
    stats: Arc<dyn stats::Stats>,
    seeds: Seeds,
    #[cfg(feature = "cache")]
    cache: Option<crate::middleware::cache::CacheLayer>,
}

/// The hosts of the start requests, which a public page may lead to even at a private address.
type Seeds = Arc<parking_lot::RwLock<foldhash::HashSet<String>>>;

impl Downloads {
    fn new(stack: Downloader, excused: Owners, seeds: Seeds, concurrency: usize, stats: &Stats) -> Self {
        let stats = Arc::new(Counting(stats.clone()));
        Self {
            stack,
            in_flight: Semaphore::new(concurrency),
            excused: excused.with(Owner::Engine),
            stats,
            seeds,
            #[cfg(feature = "cache")]
            cache: None,
        }
    }

    pub(crate) fn seed(&self, url: &crate::Url) {
        if let Some(host) = url.host_str().filter(|host| !self.seeds.read().contains(*host)) {
            self.seeds.write().insert(host.to_owned());
        }
    }

    /// Makes durable what the layers have stored.
    pub(crate) async fn close(&self) {
        #[cfg(feature = "cache")]
        if let Some(cache) = self.cache.clone()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || cache.flush()).await
        {
            tracing::error!("{error:#}");
        }
    }

    /// One attempt if `defer` is set, and otherwise as many as it takes. `stack` is a clone of ours.
    pub(crate) fn send<'a, V>(
        &'a self,
        stack: &'a mut Downloader,
        request: &Request<V>,
        defer: bool,
    ) -> impl Future<Output = Result<Response<FullBody>, Error>> + use<'a, V> {
        request.meta.count_into(Arc::clone(&self.stats));
        let attempt = request.attempt().map(|mut attempt| {
            let unfiltered = defer && request.dont_filter && !request.meta.contains(RedirectTimes);
            attempt.excuse(if unfiltered { self.excused.with(Owner::Offsite) } else { self.excused });
            if defer {
                attempt.defer();
            }
            attempt
        });
        async move {
            // Lets the other workers finish their pages first. Parsing and sending then each come in runs,
            // which suits the processor's caches and saves a nearby server most of its wake-ups.
            to_back_of_queue().await;
            let _place = self.in_flight.acquire().await;
            stack.ready().await?.call(attempt?).await
        }
    }

    /// Makes a request for a callback or a stage, outside the frontier.
    pub(crate) async fn fetch(&self, request: Request) -> Result<Page, Error> {
        let mut response = self.send(&mut self.stack.clone(), &request, false).await?;
        let url = response.url().cloned().map_or(request.url, Arc::new);
        response.extensions_mut().insert(request.meta);
        Ok(Page::new(url, response.map(|body| body.0)))
    }
}

/// Yields to the tasks that are ready. `tokio::task::yield_now` would resume a run of them in reverse.
fn to_back_of_queue() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    std::future::poll_fn(move |cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// The files stage downloads through the crawl's own stack. Its URLs come from pages, so they are
/// trusted no further than a link.
#[cfg(feature = "files")]
impl crate::pipeline::Fetcher for crate::crawl::Crawl {
    fn fetch<'a>(
        &'a self,
        url: &'a str,
        file: &'a std::path::Path,
    ) -> futures_util::future::BoxFuture<'a, Result<(), BoxError>> {
        let mut request = Request::get(url, ()).with(crate::middleware::read_body::BodyFile, file);
        let resolved = request.resolve(None);
        if let Ok((meta, source)) =
            crate::run::CAUSE.try_with(|(meta, source)| (meta.share(), source.clone()))
        {
            request.meta.inherit(&meta, &self.sticky_keys);
            request.meta.inherit_route(&meta);
            request.source = source;
        }
        Box::pin(async move {
            resolved?;
            let page = self.downloads.fetch(request).await?;
            if page.status() == http::StatusCode::OK {
                Ok(())
            } else {
                Err(format!("HTTP status {}", page.status()).into())
            }
        })
    }
}
