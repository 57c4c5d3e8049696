//! Spiders, and the layers around them.
//!
//! A [`Spider`] turns pages into items and more requests. To the engine it is a tower service from a
//! [`Call`] to an [`Out`], so [`Crawler::spider_layer`](crate::Crawler::spider_layer) takes any tower layer.

mod depth;
mod follower;
mod link_extractor;
mod link_memo;
mod out;
mod plain_link;
mod rules;
mod service;
mod sitemap;
mod start;

use std::{fmt, marker::PhantomData, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

#[cfg(feature = "spider-file")]
pub(crate) use self::link_extractor::is_followable;
pub use self::{
    depth::{Depth, DepthLayer, DepthReset, WithDepth},
    link_extractor::LinkExtractor,
    out::Out,
    rules::{LinkText, Rule, RuleIndex, Rules, RulesLayer},
    service::{Call, Input, SpiderService},
    sitemap::{ReadSitemaps, Sitemaps},
    start::{IsStartRequest, StartLayer},
};
pub(crate) use self::{
    link_memo::LinkMemo,
    service::{Callbacks, spider_error},
};
use crate::{Meta, Page, Request, Result, Url, middleware};

/// What a request carries to its callback: Scrapy's `callback` and `cb_kwargs` in one value, usually an
/// enum. It is plain data, so a queued request can be stored or sent to another worker.
pub trait Visit: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Visit for V {}

/// Turns pages into items and more requests. Many callbacks run at once, on any thread.
pub trait Spider: Send + Sync + 'static {
    /// What its requests carry to their callbacks.
    type Visit: Visit;
    /// What it gives to the pipeline.
    type Item: Serialize + Send + 'static;

    /// The name of the spider, and of its job. The default is the type's name.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or(path)
    }

    /// Its own start requests, which come before any that the [`Crawler`](crate::Crawler) was given.
    fn start(&self) -> Vec<Request<Self::Visit>> {
        Vec::new()
    }

    /// The callback. An error or a panic is logged and counted, and what was emitted before it is kept.
    fn parse(
        &self,
        page: &Page,
        visit: Self::Visit,
        out: &mut Out<Self::Visit, Self::Item>,
    ) -> impl Future<Output = Result> + Send;

    /// The errback, for a request that failed for good. The default gives the error back, to be logged.
    fn failed(
        &self,
        failure: Failure,
        _visit: Self::Visit,
        _out: &mut Out<Self::Visit, Self::Item>,
    ) -> impl Future<Output = Result> + Send {
        std::future::ready(Err(failure.error.into()))
    }

    /// State of its own that a job keeps between runs.
    fn state(&self) -> Option<Value> {
        None
    }

    /// Takes back what [`state`](Self::state) gave, when a job resumes.
    ///
    /// # Errors
    /// An error keeps the job from starting.
    fn restore(&self, _state: Value) -> Result {
        Ok(())
    }
}

/// A request that failed for good.
#[non_exhaustive]
pub struct Failure {
    /// Why. For an unhandled status it holds the response.
    pub error: middleware::Error,
    /// The URL of the last hop.
    pub url: Arc<Url>,
    /// The request's keys.
    pub meta: Meta,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

/// A spider with one callback that does not wait for anything.
pub fn spider_fn<F, I>(parse: F) -> SpiderFn<F, I>
where
    F: Fn(&Page, &mut Out<(), I>) -> Result + Send + Sync + 'static,
{
    SpiderFn(parse, PhantomData)
}

/// The spider of [`spider_fn`].
pub struct SpiderFn<F, I>(F, PhantomData<fn() -> I>);

impl<F, I> Spider for SpiderFn<F, I>
where
    F: Fn(&Page, &mut Out<(), I>) -> Result + Send + Sync + 'static,
    I: Serialize + Send + 'static,
{
    type Visit = ();
    type Item = I;

    fn name(&self) -> &str {
        "spider"
    }

    async fn parse(&self, page: &Page, (): (), out: &mut Out<(), I>) -> Result {
        (self.0)(page, out)
    }
}

impl<F, I> fmt::Debug for SpiderFn<F, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpiderFn").finish_non_exhaustive()
    }
}

/// Runs a callback on a page with no crawl and no server, for a unit test.
///
/// # Errors
/// The callback's.
pub async fn parse_page<S: Spider>(
    spider: &S,
    page: Page,
    visit: S::Visit,
) -> Result<Out<S::Visit, S::Item>> {
    let page = Arc::new(page);
    let mut out = Out::detached(Arc::clone(&page));
    spider.parse(&page, visit, &mut out).await.map(|()| out)
}
