//! Putting a crawl together.

use std::{any::Any, collections::BTreeMap, fmt, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use http::Response;
use serde_json::Value;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};

use crate::{
    BoxError, Control, Ending, Error, Expect, Fingerprint, IntoTarget, Report, Request, Rule, Settings,
    Sitemaps, Spider,
    admission::{Admission, Fingerprinter},
    crawl::Crawl,
    download::{Choices, Downloader, Layers},
    frontier::{MemoryFrontier, Order},
    middleware::{Body, FullBody, client::ClientBuilder, read_body::ReadBodyLayer},
    pipeline::{BoxPipeline, Context, Feed, FeedDefaults, Outcome},
    run::{Run, Starts},
    spider::{Call, Callbacks, DepthLayer, Out, RulesLayer, SpiderService, StartLayer},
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
    pipeline: BoxPipeline<S::Item>,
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
            pipeline: BoxPipeline::default(),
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
    pub fn rules_layer(self, rules: RulesLayer<S::Visit>) -> Self {
        Self { rules, ..self }
    }

    /// Keeps the crawl to these domains and their subdomains.
    pub fn allowed_domains(self, domains: impl IntoIterator<Item: Into<String>>) -> Self {
        self.set("ALLOWED_DOMAINS", domains.into_iter().map(Into::into).collect::<Vec<String>>())
    }

    /// Replaces all the settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Changes one setting.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        let result = self.settings.set(name, value);
        self.note(result);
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

    /// Sends the items through this pipeline.
    pub fn pipeline(self, pipeline: impl Into<BoxPipeline<S::Item>>) -> Self {
        Self { pipeline: pipeline.into(), ..self }
    }

    /// Adds a sink to the pipeline.
    pub fn feed(mut self, feed: Feed) -> Self {
        self.feeds.push(feed);
        self
    }

    /// States what a healthy crawl gives. The report lists each breach.
    pub fn expect(self, expect: Expect) -> Self {
        Self { expect, ..self }
    }

    /// A handle to watch or stop the crawl while it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    fn note(&mut self, result: Result<(), Error>) {
        self.mistake = self.mistake.take().or(result.err());
    }

    /// Crawls until nothing is left, or until told to stop.
    ///
    /// # Errors
    /// If it cannot start, or a sink or the start requests fail. A failed request is not an error.
    pub async fn run(self) -> Result<Report, Error> {
        let Self { spider, settings, control, choices, .. } = self;
        self.mistake.map_or(Ok(()), Err)?;
        let (stats, started) = (control.stats().clone(), Instant::now());
        let layers = Layers::new(&settings, &choices)?;
        let order = if settings.get("BREADTH_FIRST")? { Order::OldestFirst } else { Order::NewestFirst };
        let frontier = MemoryFrontier::new(
            layers.slots.clone(),
            order,
            settings.duration("HOST_OUTAGE_TIMEOUT"),
            &stats,
        );
        let depth = DepthLayer::new(&stats)
            .limit(settings.get("DEPTH_LIMIT")?)
            .priority(settings.get("DEPTH_PRIORITY")?);
        let depth = depth.verbose(settings.get("DEPTH_STATS_VERBOSE")?);
        let feeds =
            FeedDefaults::from_settings(|name| settings.get(name).ok())?.feeds(&settings.get("FEEDS")?)?;
        let sticky_keys: Vec<String> = settings.get("STICKY_META_KEYS")?;
        let links_are_just_urls =
            self.fingerprint.is_none() && self.spider_layers.is_empty() && sticky_keys.is_empty();
        let crawl = Arc::new(Crawl {
            args: self.args,
            offsite: layers.offsite.clone(),
            downloads: layers.stack(&settings, choices, &stats),
            seen: Default::default(),
            sticky_keys,
            memo: links_are_just_urls.then(Default::default),
            duplicates: stats.counter("dupefilter/filtered"),
            offsite_links: stats.counter("offsite/filtered"),
            settings,
            control,
        });

        let inner = ServiceBuilder::new()
            .option_layer(self.sitemaps)
            .layer(self.rules)
            .service(Callbacks(Arc::clone(&spider)));
        let inner =
            self.spider_layers.into_iter().rev().fold(SpiderService::new(inner), |inner, wrap| wrap(inner));
        let stack =
            SpiderService::new(ServiceBuilder::new().layer(StartLayer::new()).layer(depth).service(inner));

        let context =
            Context::new(spider.name()).with_settings(crawl.settings.values()).with_stats(stats.clone());
        #[cfg(feature = "files")]
        let context = context.with_extension(Arc::clone(&crawl) as Arc<dyn crate::pipeline::Fetcher>);
        let pipeline = self.pipeline.sinks(self.feeds).sinks(feeds).open(context).await?;
        stats.set("start_time", jiff::Timestamp::now().to_string());

        let admission = Admission::new(Arc::clone(&crawl), self.fingerprint);
        let run = Run::new(Arc::clone(&crawl), Box::new(frontier), admission, stack, pipeline.clone());
        let result = run.complete(stream::iter(self.starts).flatten().boxed()).await;

        crawl.downloads.close().await;
        let ending =
            if result.is_ok() { crawl.control.ending().cloned() } else { None }.unwrap_or(Ending::Failed);
        let breaches = self.expect.breaches(&stats);
        let closed = pipeline
            .close(match ending {
                _ if stats.count("page_count") == 0 && stats.count("item_scraped_count") == 0 => {
                    Outcome::Failed
                }
                Ending::Finished | Ending::Closed(_) => Outcome::Succeeded,
                Ending::Shutdown | Ending::HostsAway => Outcome::Interrupted,
                Ending::Failed => Outcome::Failed,
            })
            .await;
        stats.set("finish_reason", if closed.is_ok() { ending.as_str() } else { Ending::Failed.as_str() });
        stats.set("finish_time", jiff::Timestamp::now().to_string());
        stats.set("elapsed_time_seconds", started.elapsed().as_secs_f64());
        let items = result.and(closed.map_err(Error::from))?;
        Ok(Report { ending, stats, items_failed: items.failed, dead_letters: items.dead_letters, breaches })
    }
}

impl<S: Spider> fmt::Debug for Crawler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crawler").field("spider", &self.spider.name()).finish_non_exhaustive()
    }
}
