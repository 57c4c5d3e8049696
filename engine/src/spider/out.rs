//! What a callback emits, and what it can ask of the crawl.

use std::{fmt, sync::Arc};

use crate::{
    BoxError, Ending, IntoTarget, Meta, Page, Request, Result, Settings, Stats, Url,
    crawl::Crawl,
    middleware::{self, ErrorKind, Source},
};

/// Collects the items and requests of one callback. It is also the response of the spider's service.
pub struct Out<V, I> {
    /// The items so far.
    pub items: Vec<I>,
    /// The requests so far, with their URLs resolved. Add one with [`request`](Self::request).
    pub requests: Vec<Request<V>>,
    pub(crate) page: Option<Arc<Page>>,
    pub(crate) meta: Meta,
    /// Absent for start requests, which nothing led to.
    pub(crate) source: Option<Arc<Source>>,
    /// Absent in a unit test.
    pub(crate) crawl: Option<Arc<Crawl>>,
}

impl<V, I> Out<V, I> {
    pub(crate) fn new(
        crawl: Option<Arc<Crawl>>,
        page: Option<Arc<Page>>,
        meta: Meta,
        source: Option<Arc<Source>>,
    ) -> Self {
        Self { items: Vec::new(), requests: Vec::new(), page, meta, source, crawl }
    }

    pub(super) fn detached(page: Arc<Page>) -> Self {
        let source = Source::new(Arc::clone(page.url()), page.headers(), page.extensions(), None);
        let meta = page.extensions().get().map(Meta::share).unwrap_or_default();
        Self::new(None, Some(page), meta, Some(Arc::new(source)))
    }

    /// Emits an item.
    pub fn item(&mut self, item: I) {
        self.items.push(item);
    }

    /// Follows a link, a selection, or a URL that may be relative. `None` or an empty selection does nothing.
    pub fn follow(&mut self, target: impl IntoTarget, visit: V) {
        self.request(Request::get(target, visit));
    }

    /// Follows each of several, skipping `mailto:`, `javascript:` and the like.
    pub fn follow_all(&mut self, targets: impl IntoIterator<Item: IntoTarget>, visit: V)
    where
        V: Clone,
    {
        for target in targets {
            let Some(request) = self.prepare(Request::get(target, visit.clone())) else { continue };
            if self
                .source
                .as_ref()
                .is_none_or(|source| super::link_extractor::is_followable(source.url(), &request.url))
            {
                self.requests.push(request);
            }
        }
    }

    /// Emits a request. One that cannot be sent is logged and counted, and costs nothing else.
    pub fn request(&mut self, request: Request<V>) {
        let request = self.prepare(request);
        self.requests.extend(request);
    }

    /// Makes a request now and waits for its page, through the crawl's stack and within its limits. It
    /// passes no duplicate filter, and keeps this request's proxy and local address unless it has its own.
    ///
    /// # Errors
    /// If it fails for good, as it would for an errback.
    pub fn fetch(
        &self,
        mut request: Request,
    ) -> impl Future<Output = Result<Page, middleware::Error>> + Send + use<V, I> {
        let resolved = request.resolve(self.page.as_deref());
        self.adopt(&mut request);
        request.meta.inherit_route(&self.meta);
        let crawl = self.crawl.clone();
        async move {
            let invalid = |cause: BoxError| {
                middleware::Error::new(ErrorKind::InvalidRequest, "the request cannot be made")
                    .caused_by(cause)
            };
            match (resolved.map_err(invalid)?, crawl) {
                (true, Some(crawl)) => crawl.downloads.fetch(request).await,
                (false, _) => Err(invalid("it has no URL".into())),
                (_, None) => Err(invalid("there is no crawl to make it in".into())),
            }
        }
    }

    /// Ends the crawl for this reason, once what is in flight has finished.
    pub fn stop(&self, reason: impl Into<String>) {
        if let Some(crawl) = &self.crawl {
            crawl.control.end(Ending::Closed(reason.into()));
        }
    }

    /// The page; for an errback, the error's response or else an empty page. Start requests have none.
    pub fn page(&self) -> Option<&Page> {
        self.page.as_deref()
    }

    /// The keys of the request that this callback is for.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The crawl's statistics.
    pub fn stats(&self) -> Stats {
        self.crawl.as_ref().map(|crawl| crawl.stats().clone()).unwrap_or_default()
    }

    /// The crawl's settings.
    pub fn settings(&self) -> &Settings {
        static DEFAULTS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(Settings::new);
        self.crawl.as_ref().map_or_else(|| &*DEFAULTS, |crawl| &crawl.settings)
    }

    /// A spider argument.
    pub fn arg(&self, name: &str) -> Option<&str> {
        self.crawl.as_ref()?.args.get(name).map(String::as_str)
    }

    /// The URL that this callback is for.
    pub(crate) fn url(&self) -> Option<&Url> {
        self.source.as_deref().map(Source::url)
    }

    fn prepare(&self, mut request: Request<V>) -> Option<Request<V>> {
        let leads_somewhere =
            request.resolve(self.page.as_deref()).inspect_err(|error| self.bad_request(error));
        self.adopt(&mut request);
        if let (Some(crawl), None) = (&self.crawl, &self.source) {
            crawl.downloads.seed(&request.url);
        }
        leads_somewhere.ok()?.then_some(request)
    }

    /// Makes a request one that this page led to.
    pub(super) fn adopt<T>(&self, request: &mut Request<T>) {
        request.source.clone_from(&self.source);
        request.meta.inherit(&self.meta, self.crawl.as_ref().map_or(&[], |crawl| &crawl.sticky_keys));
    }

    pub(super) fn bad_request(&self, error: &dyn fmt::Display) {
        if let Some(crawl) = &self.crawl {
            crawl.bad_request(self.url(), error);
        }
    }
}

impl<V, I> fmt::Debug for Out<V, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Out").field("items", &self.items.len()).field("requests", &self.requests).finish()
    }
}
