//! Starts from sitemaps, as Scrapy's `SitemapSpider` does.

use std::{
    fmt,
    future::{Ready, ready},
    sync::Arc,
    task::{Context, Poll},
    time::SystemTime,
};

use futures_util::future::Either;
use regex::Regex;
use tower::{Layer, Service};

use super::{Call, Input, Out, Visit, link_extractor::pattern};
use crate::{
    Error, Page, Request,
    middleware::{key, robots::RobotsTxt, urls},
    page::{Sitemap, SitemapEntry},
};

key!(SitemapKind, "_sitemap", Kind);

#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Robots,
    Sitemap,
}

type Filter<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;

/// Sitemaps to crawl: indexes, gzip, text, RSS and Atom. It is also the layer that reads them.
///
/// They never reach the callback, but one that cannot be fetched reaches the errback.
#[derive(Clone)]
pub struct Sitemaps<V> {
    urls: Vec<String>,
    visit: V,
    rules: Vec<(Regex, V)>,
    follow: Vec<Regex>,
    since: Option<SystemTime>,
    filter: Option<Filter<SitemapEntry>>,
    wanted: Option<Filter<str>>,
    alternates: bool,
}

impl<V: Visit> Sitemaps<V> {
    /// Every page that these sitemaps list gets `visit`. A URL whose path is `/robots.txt` stands for
    /// the sitemaps that it names.
    pub fn new(urls: impl IntoIterator<Item: Into<String>>, visit: V) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        Self {
            urls,
            visit,
            rules: Vec::new(),
            follow: Vec::new(),
            since: None,
            filter: None,
            wanted: None,
            alternates: false,
        }
    }

    /// Gives pages that match `regex` this visit. Once there is a rule, pages that match none are left.
    ///
    /// # Errors
    /// If it is not a regular expression.
    pub fn rule(mut self, regex: &str, visit: V) -> Result<Self, Error> {
        self.rules.push((pattern(regex)?, visit));
        Ok(self)
    }

    /// Reads only those sitemaps of an index that match this pattern, or another that was given.
    ///
    /// # Errors
    /// If it is not a regular expression.
    pub fn follow(mut self, regex: &str) -> Result<Self, Error> {
        self.follow.push(pattern(regex)?);
        Ok(self)
    }

    /// Leaves entries whose `lastmod` is before `time`. Those with none are kept.
    #[must_use]
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Leaves entries, of pages or of further sitemaps, for which `keep` is false.
    #[must_use]
    pub fn filter(self, keep: impl Fn(&SitemapEntry) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Arc::new(keep)), ..self }
    }

    /// Leaves pages, alternates among them, for whose URL `keep` is false.
    #[cfg(feature = "spider-file")]
    pub(crate) fn wanted(self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { wanted: Some(Arc::new(keep)), ..self }
    }

    /// Also follows each entry's `hreflang` alternates.
    #[must_use]
    pub fn alternates(self, alternates: bool) -> Self {
        Self { alternates, ..self }
    }

    pub(crate) fn start_requests(&self) -> Vec<Request<V>> {
        let kind = |url: &str| {
            if urls::parse(url).is_ok_and(|url| url.path() == "/robots.txt") {
                Kind::Robots
            } else {
                Kind::Sitemap
            }
        };
        self.urls.iter().map(|url| self.request(url, kind(url))).collect()
    }

    fn request(&self, url: &str, kind: Kind) -> Request<V> {
        Request::get(url, self.visit.clone()).with(SitemapKind, kind)
    }

    fn read<I>(&self, page: &Page, kind: Kind, out: &mut Out<V, I>) {
        let (stats, shown) = (out.stats(), urls::printable(page.url()));
        if let Kind::Robots = kind {
            let robots = RobotsTxt::parse(page.body());
            if robots.sitemaps().is_empty() {
                tracing::warn!("{shown} names no sitemap");
            }
            return robots.sitemaps().iter().for_each(|url| out.request(self.request(url, Kind::Sitemap)));
        }
        stats.inc("sitemap/count");
        let own_limit = out.meta.get(crate::middleware::size_limit::DownloadMaxSize).ok().flatten();
        let limit = Some(own_limit.unwrap_or_else(|| out.settings().get_or_default("DOWNLOAD_MAXSIZE")))
            .filter(|limit| *limit != 0);
        for entry in Sitemap::new(&page.body()[..]).max_size(limit.unwrap_or(u64::MAX)) {
            match entry {
                Ok(entry) => self.take(&entry, out),
                Err(error) => {
                    stats.inc("sitemap/error_count");
                    tracing::error!("cannot read all of the sitemap {shown}: {error}");
                }
            }
        }
    }

    fn take<I>(&self, entry: &SitemapEntry, out: &mut Out<V, I>) {
        let is_old = self
            .since
            .zip(self.since.and_then(|_| entry.modified()))
            .is_some_and(|(since, modified)| modified < since);
        if is_old || self.filter.as_ref().is_some_and(|keep| !keep(entry)) {
            return;
        }
        for url in std::iter::once(&entry.loc).chain(entry.alternates.iter().filter(|_| self.alternates)) {
            let by_rule = || self.rules.iter().find(|(regex, _)| regex.is_match(url)).map(|(_, visit)| visit);
            if entry.is_sitemap {
                if self.follow.is_empty() || self.follow.iter().any(|regex| regex.is_match(url)) {
                    out.request(self.request(url, Kind::Sitemap));
                }
            } else if let Some(visit) = by_rule().or(self.rules.is_empty().then_some(&self.visit))
                && self.wanted.as_ref().is_none_or(|keep| keep(url))
            {
                out.follow(url, visit.clone());
            }
        }
    }
}

impl<V> fmt::Debug for Sitemaps<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sitemaps").field("urls", &self.urls.len()).finish_non_exhaustive()
    }
}

impl<S, V: Clone> Layer<S> for Sitemaps<V> {
    type Service = ReadSitemaps<S, V>;

    fn layer(&self, inner: S) -> ReadSitemaps<S, V> {
        ReadSitemaps { inner, config: Arc::new(self.clone()) }
    }
}

/// The service of [`Sitemaps`].
#[derive(Clone, Debug)]
pub struct ReadSitemaps<S, V> {
    inner: S,
    config: Arc<Sitemaps<V>>,
}

impl<S: Service<Call<V, I>, Response = Out<V, I>>, V: Visit, I> Service<Call<V, I>> for ReadSitemaps<S, V> {
    type Response = Out<V, I>;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<Out<V, I>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: Call<V, I>) -> Self::Future {
        let (Input::Page(page, _), Ok(Some(kind))) = (&call.input, call.out.meta.get(SitemapKind)) else {
            return Either::Left(self.inner.call(call));
        };
        self.config.read(page, kind, &mut call.out);
        Either::Right(ready(Ok(call.out)))
    }
}
