//! Putting a crawl together.

mod launch;

use std::{any::Any, collections::BTreeMap, fmt, path::Path, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use http::Response;
use serde_json::Value;
use tower::{Layer, Service, ServiceExt};

use crate::{
    BoxError, Control, Error, Expect, Fingerprint, IntoTarget, Request, Rule, Settings, Sitemaps, Spider,
    admission::Fingerprinter,
    download::{Choices, Downloader},
    middleware::{Body, FullBody, client::ClientBuilder, read_body::ReadBodyLayer},
    pipeline::{BoxPipeline, Feed, Pipeline},
    run::Starts,
    spider::{Call, Out, RulesLayer, SpiderService},
};

type Stack<S> = SpiderService<<S as Spider>::Visit, <S as Spider>::Item>;
type WrapSpider<S> = Box<dyn FnOnce(Stack<S>) -> Stack<S> + Send>;

/// A spider with its settings, layers and pipeline. The first mistake in building it is returned by
/// [`run`](Self::run), before any request.
#[must_use = "a crawler does nothing until it is run"]
pub struct Crawler<S: Spider> {
    spider: Arc<S>,
    settings: Settings,
    args: BTreeMap<String, String>,
    starts: Vec<Starts<S::Visit>>,
    rules: RulesLayer<S::Visit>,
    sitemaps: Option<Sitemaps<S::Visit>>,
    spider_layers: Vec<WrapSpider<S>>,
    fingerprint: Option<Fingerprinter<S::Visit>>,
    choices: Choices,
    first_stages: Pipeline<S::Item>,
    pipeline: Option<BoxPipeline<S::Item>>,
    feeds: Vec<Feed>,
    expect: Expect,
    control: Control,
    mistake: Option<Error>,
}

impl<S: Spider> Crawler<S> {
    /// A crawler with the default settings.
    pub fn new(spider: S) -> Self {
        let own = spider.start();
        let crawler = Self {
            spider: Arc::new(spider),
            settings: Settings::new(),
            args: BTreeMap::new(),
            starts: Vec::new(),
            rules: RulesLayer::new([]),
            sitemaps: None,
            spider_layers: Vec::new(),
            fingerprint: None,
            choices: Choices::default(),
            first_stages: Pipeline::new(),
            pipeline: None,
            feeds: Vec::new(),
            expect: Expect::default(),
            control: Control::default(),
            mistake: None,
        };
        own.into_iter().fold(crawler, Self::request)
    }

    /// Starts from a URL.
    pub fn start(self, url: impl IntoTarget, visit: S::Visit) -> Self {
        self.request(Request::get(url, visit))
    }

    /// Starts from a request.
    pub fn request(mut self, mut request: Request<S::Visit>) -> Self {
        match request.resolve(None) {
            Ok(true) => return self.requests([request]),
            Ok(false) => {}
            Err(cause) => self.note(Err(Error::config("a start request", cause))),
        }
        self
    }

    /// Starts from any number of requests, which are taken only as the queue has room for them.
    pub fn requests(
        self,
        requests: impl IntoIterator<Item = Request<S::Visit>, IntoIter: Send + 'static>,
    ) -> Self {
        self.request_stream(stream::iter(requests).map(Ok::<_, BoxError>))
    }

    /// Starts from a stream of requests, which is read only as the queue has room. An error in it stops the crawl.
    pub fn request_stream<E: Into<BoxError>>(
        mut self,
        requests: impl Stream<Item = Result<Request<S::Visit>, E>> + Send + 'static,
    ) -> Self {
        self.starts.push(requests.map(|request| request.map_err(Into::into)).boxed());
        self
    }

    /// Starts from sitemaps.
    pub fn sitemaps(mut self, sitemaps: Sitemaps<S::Visit>) -> Self {
        let requests = sitemaps.start_requests();
        if self.sitemaps.replace(sitemaps).is_some() {
            self.note(Err(Error::config(
                "sitemaps",
                "they were given twice; list all the URLs in one `Sitemaps`",
            )));
        }
        requests.into_iter().fold(self, Self::request)
    }

    /// Follows links by these rules; see [`RulesLayer`].
    pub fn rules(self, rules: impl IntoIterator<Item = Rule<S::Visit>>) -> Self {
        self.rules_layer(RulesLayer::new(rules))
    }

    /// Follows links by the rules of this layer.
    pub fn rules_layer(mut self, rules: RulesLayer<S::Visit>) -> Self {
        if !std::mem::replace(&mut self.rules, rules).is_empty() {
            self.note(Err(Error::config("rules", "they were given twice; give them all in one list")));
        }
        self
    }

    /// Keeps the crawl to these domains and their subdomains.
    pub fn allowed_domains(self, domains: impl IntoIterator<Item: Into<String>>) -> Self {
        self.set("ALLOWED_DOMAINS", domains.into_iter().map(Into::into).collect::<Vec<String>>())
    }

    /// Applies these settings. One that was set before, and is not set in them, stays.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings.overlay(settings);
        self
    }

    /// Changes one setting.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        let result = self.settings.set(name, value);
        self.note(result);
        self
    }

    /// Keeps the crawl in this directory, so that running it again resumes it; see [`job`](crate::job). It
    /// sets `JOBDIR`.
    pub fn job_dir(mut self, path: impl AsRef<Path>) -> Self {
        match path.as_ref().to_str() {
            Some(path) => return self.set("JOBDIR", path),
            None => self.note(Err(Error::config("JOBDIR", "its path is not UTF-8"))),
        }
        self
    }

    /// Gives the spider an argument, which a callback reads with [`Out::arg`].
    pub fn arg(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.args.insert(name.into(), value.into());
        self
    }

    /// Replaces the default stack's layer of the same type, or else adds a layer of your own.
    ///
    /// Your own layers see every attempt and hop, in the order that they were added: after the default
    /// headers and credentials, and before cookies, the cache and the slots.
    pub fn layer<L, R>(mut self, layer: L) -> Self
    where
        L: Layer<Downloader> + Send + 'static,
        L::Service: Service<http::Request<Body>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
        L::Service: Clone + Send + Sync + 'static,
        R: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        if Choices::is_built_in(&layer) {
            self.choices.replacements.push(Box::new(layer) as Box<dyn Any + Send>);
        } else {
            self.choices.own.push(Box::new(move |inner| {
                Downloader::new(ReadBodyLayer::in_memory().layer(layer.layer(inner)))
            }));
        }
        self
    }

    /// Retries the responses for which `is_blocked` is true, such as a 200 that is a block page. With a
    /// proxy pool, that rests the proxy.
    pub fn retry_when(
        mut self,
        is_blocked: impl Fn(&Response<FullBody>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.choices.is_blocked = Some(Arc::new(is_blocked));
        self
    }

    /// Builds the default stack's client from this, such as to add a CA or an in-memory connector.
    pub fn client(mut self, client: ClientBuilder) -> Self {
        self.choices.client = Some(client);
        self
    }

    /// Downloads through a whole stack of your own, in place of the default one. The frontier still
    /// keeps to the allowed domains and paces each slot; if the stack has a `SlotLayer`, pass a clone of
    /// it to [`layer`](Self::layer), so that both see the same slots.
    pub fn stack<D>(mut self, stack: D) -> Self
    where
        D: Service<http::Request<Body>, Response = Response<FullBody>, Error: Into<BoxError>, Future: Send>,
        D: Clone + Send + Sync + 'static,
    {
        self.choices.whole_stack = Some(Downloader::new(stack));
        self
    }

    /// Wraps the spider, and its rules and sitemaps, in a tower layer. The first one added is outermost.
    pub fn spider_layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<Stack<S>> + Send + 'static,
        L::Service: Service<
                Call<S::Visit, S::Item>,
                Response = Out<S::Visit, S::Item>,
                Error: Into<BoxError>,
                Future: Send,
            >,
        L::Service: Clone + Send + Sync + 'static,
    {
        self.spider_layers
            .push(Box::new(move |inner| SpiderService::new(layer.layer(inner).map_err(Into::into))));
        self
    }

    /// Replaces what the duplicate filter knows a request by, which is [`Request::fingerprint`].
    pub fn fingerprint(
        self,
        fingerprint: impl Fn(&Request<S::Visit>) -> Fingerprint + Send + Sync + 'static,
    ) -> Self {
        Self { fingerprint: Some(Box::new(fingerprint)), ..self }
    }

    /// Sends the items through this pipeline. A spider file's own stages come before it.
    pub fn pipeline(mut self, pipeline: impl Into<BoxPipeline<S::Item>>) -> Self {
        if self.pipeline.replace(pipeline.into()).is_some() {
            self.note(Err(Error::config("a pipeline", "two were given; join them with `Pipeline::then`")));
        }
        self
    }

    #[cfg(feature = "spider-file")]
    pub(crate) fn first_stages(self, first_stages: Pipeline<S::Item>) -> Self {
        Self { first_stages, ..self }
    }

    /// Adds a sink to the pipeline.
    pub fn feed(mut self, feed: Feed) -> Self {
        self.feeds.push(feed);
        self
    }

    /// States what a healthy crawl gives. The report lists each breach.
    pub fn expect(mut self, expect: Expect) -> Self {
        self.note(expect.check());
        Self { expect, ..self }
    }

    /// A handle to watch or stop the crawl while it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    fn note(&mut self, result: Result<(), Error>) {
        self.mistake = self.mistake.take().or(result.err());
    }
}

impl<S: Spider> fmt::Debug for Crawler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crawler").field("spider", &self.spider.name()).finish_non_exhaustive()
    }
}
