//! The loop: frontier, download, spider, pipeline.
//!
//! There is one worker for each request that may be in flight. A worker takes its page through the
//! callback and the pipeline itself, so nothing is handed between threads. Only if that has to wait does
//! it become a task of its own, and the bytes that such tasks hold are what slows the downloads.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use http::{Method, Response};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout_at},
};
use tower::{Service, ServiceExt};

use crate::{
    BoxError, Ending, Error, Failure, Meta, Out, Page, Request,
    admission::Admission,
    crawl::Crawl,
    download::Downloader,
    error::panic_text,
    frontier::{Frontier, Health, LaneId, Next, Probe, Queued},
    middleware::{
        self, ErrorKind, FullBody, Source,
        retry::{DontRetry, RetryTimes},
    },
    pipeline::{Counter, Running},
    spider::{Call, Input, SpiderService, Visit, spider_error},
};

/// No more start requests are read while this many wait.
const MOST_QUEUED_STARTS: usize = 10_000;

tokio::task_local! {
    /// The keys and source of the page whose items are in the pipeline, for stages that make requests.
    pub(crate) static CAUSE: (Meta, Option<Arc<Source>>);
}

pub(crate) type Starts<V> = BoxStream<'static, Result<Request<V>, BoxError>>;
type Downloaded = Result<Response<FullBody>, middleware::Error>;

pub(crate) struct Run<V, I> {
    crawl: Arc<Crawl>,
    frontier: Box<dyn Frontier<V>>,
    admission: Admission<V>,
    spider: SpiderService<V, I>,
    pipeline: Running<I>,
    /// Only the idle worker that holds this watches the frontier and the clock.
    watch: tokio::sync::Mutex<()>,
    changed: Notify,
    /// Notified when the feeder of start requests may have room again.
    drained: Notify,
    waiting_bytes: AtomicUsize,
    most_waiting_bytes: usize,
    waiting_pages: Mutex<JoinSet<()>>,
    limits: Vec<(&'static str, Counter, u64)>,
    responses: Counter,
    pages: Counter,
    error: Mutex<Option<Error>>,
}

impl<V: Visit, I: Send + 'static> Run<V, I> {
    pub(crate) fn new(
        crawl: Arc<Crawl>,
        frontier: Box<dyn Frontier<V>>,
        admission: Admission<V>,
        spider: SpiderService<V, I>,
        pipeline: Running<I>,
    ) -> Arc<Self> {
        let (stats, settings) = (crawl.stats(), &crawl.settings);
        let limits = [
            ("closespider_pagecount", "response_received_count"),
            ("closespider_itemcount", "item_scraped_count"),
            ("closespider_errorcount", "spider_exceptions/count"),
        ];
        let limit = |(reason, name): (&'static str, &str)| {
            (reason, stats.counter(name), settings.get_or_default(&reason.to_uppercase()))
        };
        Arc::new(Self {
            frontier,
            admission,
            spider,
            pipeline,
            watch: tokio::sync::Mutex::default(),
            changed: Notify::new(),
            drained: Notify::new(),
            waiting_bytes: AtomicUsize::new(0),
            most_waiting_bytes: settings.get_or_default("SCRAPER_SLOT_MAX_ACTIVE_SIZE"),
            waiting_pages: Mutex::default(),
            limits: limits.into_iter().map(limit).filter(|(_, _, most)| *most != 0).collect(),
            responses: stats.counter("response_received_count"),
            pages: stats.counter("page_count"),
            error: Mutex::default(),
            crawl,
        })
    }

    /// Runs until nothing is left or the crawl is told to end, and then until nothing is in flight.
    pub(crate) async fn complete(self: Arc<Self>, starts: Starts<V>) -> Result<(), Error> {
        let (control, timeout) = (&self.crawl.control, self.crawl.settings.duration("CLOSESPIDER_TIMEOUT"));
        let mut workers = JoinSet::new();
        for _ in 0..self.crawl.settings.get_or_default::<usize>("CONCURRENT_REQUESTS") {
            workers.spawn(Arc::clone(&self).work());
        }
        tokio::select! {
            biased;
            () = control.ended() => {}
            () = sleep(timeout), if timeout > Duration::ZERO => control.end(Ending::Closed("closespider_timeout".into())),
            () = self.feed(starts).then(|()| std::future::pending()) => {}
            Some(Err(died)) = workers.join_next() => std::panic::resume_unwind(died.into_panic()),
        }
        self.changed.notify_one();
        while workers.join_next().await.is_some() {}
        let mut waiting = std::mem::take(&mut *self.waiting_pages.lock());
        while waiting.join_next().await.is_some() {}
        if self.frontier.abandoned() > 0 {
            self.crawl.stats().add("outage/abandoned", self.frontier.abandoned() as u64);
        }
        self.error.lock().take().map_or(Ok(()), Err)
    }

    async fn feed(&self, starts: Starts<V>) {
        let mut batches = starts.ready_chunks(1024);
        while let Some(batch) = batches.next().await {
            let requests = batch
                .into_iter()
                .map_while(|request| request.map_err(|cause| self.fail(Error::Start(cause))).ok());
            let out = Out::new(Some(Arc::clone(&self.crawl)), None, Meta::new(), None);
            self.take_output(
                self.spider.clone().oneshot(Call { input: Input::Start(requests.collect()), out }),
                None,
            )
            .await;
            self.changed.notify_one();
            while self.frontier.queued_starts() >= MOST_QUEUED_STARTS {
                self.drained.notified().await;
            }
        }
        self.frontier.close_starts();
        self.changed.notify_one();
    }

    async fn work(self: Arc<Self>) {
        let (mut stack, mut spider) = (self.crawl.downloads.stack.clone(), self.spider.clone());
        loop {
            match self.next().await {
                Next::Download(lane, request) => {
                    let result = self.download(&mut stack, &request).await;
                    if let Some((request, result)) = self.settle(lane, request, result) {
                        self.deliver(&mut spider, request, result).await;
                    } else {
                        self.finish();
                    }
                }
                Next::Probe(lane, Probe { url, meta }) => {
                    meta.set(DontRetry, true);
                    let mut request = Request::get(url, ()).dont_filter();
                    request.meta = meta;
                    let result = self.download(&mut stack, &request).await;
                    self.frontier.release(lane, health(&request, &result));
                    self.changed.notify_one();
                }
                Next::Wait(_) | Next::Done => return,
            }
        }
    }

    /// The next thing to do, or `Done`.
    async fn next(&self) -> Next<V> {
        let mut watch = None;
        loop {
            let until = match self.crawl.control.ending() {
                Some(_) => return Next::Done,
                None if self.waiting_bytes.load(SeqCst) > self.most_waiting_bytes => None,
                None => match self.frontier.next() {
                    Next::Wait(until) => until,
                    Next::Done => {
                        self.crawl.control.end(if self.frontier.abandoned() > 0 {
                            Ending::HostsAway
                        } else {
                            Ending::Finished
                        });
                        continue;
                    }
                    work => return work,
                },
            };
            self.drained.notify_one();
            match (&watch, until) {
                (None, _) => watch = Some(self.watch.lock().await),
                (Some(_), Some(until)) => drop(timeout_at(until, self.changed.notified()).await),
                (Some(_), None) => self.changed.notified().await,
            }
        }
    }

    async fn download<T>(&self, stack: &mut Downloader, request: &Request<T>) -> Downloaded {
        let caught = AssertUnwindSafe(self.crawl.downloads.send(stack, request, true)).catch_unwind().await;
        caught.unwrap_or_else(|panic| {
            Err(middleware::Error::new(ErrorKind::InvalidRequest, format!("a layer {}", panic_text(&*panic)))
                .at(&request.url))
        })
    }

    /// Frees the slot, and queues the request again unless its result is final.
    fn settle(
        &self,
        lane: LaneId,
        mut request: Request<V>,
        result: Downloaded,
    ) -> Option<(Request<V>, Downloaded)> {
        let health = health(&request, &result);
        let is_down = matches!(health, Health::Down { .. });
        let follow_up = result.as_ref().err().and_then(middleware::Error::follow_up);
        let again = if self.frontier.release(lane, health) && is_down {
            // The attempt does not count, and the next probe is another request.
            if let (Some(_), Ok(Some(times))) = (follow_up, request.meta.get(RetryTimes)) {
                request.meta.set(RetryTimes, times.saturating_sub(1));
            }
            request.priority = request.priority.saturating_sub(1);
            Some(Queued::new(request, None))
        } else if let Some(follow_up) = follow_up {
            self.admission.readmit(request, follow_up)
        } else {
            return Some((request, result));
        };
        self.frontier.push(again.into_iter().collect());
        None
    }

    /// Takes a final result through the spider and the pipeline.
    async fn deliver(
        self: &Arc<Self>,
        spider: &mut SpiderService<V, I>,
        request: Request<V>,
        result: Downloaded,
    ) {
        let bytes = result.as_ref().map_or(0, |response| response.body().len()).max(1024);
        let call = self.call_for(request, result);
        let (run, source) = (Arc::clone(self), call.out.source.clone());
        let called = match spider.ready().await {
            Ok(spider) => std::panic::catch_unwind(AssertUnwindSafe(|| spider.call(call)))
                .map_err(|panic| panic_text(&*panic).into()),
            Err(error) => Err(error),
        };
        let mut rest = Box::pin(async move {
            run.take_output(async { called?.await }, source).await;
            run.finish();
        });
        if futures_util::poll!(&mut rest).is_pending() {
            self.waiting_bytes.fetch_add(bytes, SeqCst);
            let (run, mut waiting) = (Arc::clone(self), self.waiting_pages.lock());
            while waiting.try_join_next().is_some() {}
            waiting.spawn(rest.map(move |()| {
                run.waiting_bytes.fetch_sub(bytes, SeqCst);
                run.changed.notify_one();
            }));
            self.changed.notify_one();
        }
    }

    fn call_for(
        &self,
        Request { visit, meta, url, source, .. }: Request<V>,
        result: Downloaded,
    ) -> Call<V, I> {
        let describe = |headers: &_, extensions: &_| {
            Arc::new(Source::new(Arc::clone(&url), headers, extensions, source.as_deref()))
        };
        let (input, page, source) = match result {
            Ok(mut response) => {
                self.responses.inc();
                self.pages.inc();
                let source = describe(response.headers(), response.extensions());
                response.extensions_mut().get_or_insert_with(|| meta.share());
                let page = Arc::new(Page::new(url, response.map(|body| body.0)));
                (Input::Page(Arc::clone(&page), visit), page, source)
            }
            Err(error) => {
                let stats = self.crawl.stats();
                stats.inc("request_failed_count");
                stats.inc(&format!("request_failed_reasons_count/{}", error.kind()));
                if error.kind() == ErrorKind::RobotsForbidden && std::error::Error::source(&error).is_none() {
                    stats.inc("robotstxt/forbidden_by_rule");
                }
                let response =
                    error.response().inspect(|_| self.responses.inc()).cloned().unwrap_or_default();
                let source = describe(response.headers(), response.extensions());
                // An errback's relative URLs are resolved against the URL that failed.
                let page = Arc::new(Page::new(Arc::clone(&url), response));
                (Input::Failure(Failure { error, url, meta: meta.share() }, visit), page, source)
            }
        };
        Call { input, out: Out::new(Some(Arc::clone(&self.crawl)), Some(page), meta, Some(source)) }
    }

    /// Queues the requests that the spider gives, and waits until the sinks have its items.
    async fn take_output(
        &self,
        output: impl Future<Output = Result<Out<V, I>, BoxError>>,
        source: Option<Arc<Source>>,
    ) {
        let output = AssertUnwindSafe(output)
            .catch_unwind()
            .await
            .unwrap_or_else(|panic| Err(panic_text(&*panic).into()));
        let Out { items, requests, meta, page, .. } = match output {
            Ok(out) => out,
            Err(error) => {
                return spider_error(self.crawl.stats(), source.as_deref().map(Source::url), "layer", &error);
            }
        };
        drop(page);
        let admitted: Vec<_> =
            requests.into_iter().filter_map(|request| self.admission.admit(request)).collect();
        if !admitted.is_empty() {
            self.frontier.push(admitted);
        }
        if !items.is_empty()
            && let Err(error) = CAUSE.scope((meta, source), self.pipeline.process(items, None)).await
        {
            self.fail(error.into());
        }
    }

    fn finish(&self) {
        self.frontier.finish();
        if let Some((reason, ..)) = self.limits.iter().find(|(_, counter, most)| counter.get() >= *most) {
            self.crawl.control.end(Ending::Closed((*reason).into()));
        }
        self.changed.notify_one();
    }

    fn fail(&self, error: Error) {
        self.error.lock().get_or_insert(error);
        self.crawl.control.end(Ending::Failed);
    }
}

/// What a download says about its host.
fn health<V>(request: &Request<V>, result: &Downloaded) -> Health {
    let url = || Arc::clone(&request.url);
    match result {
        Ok(_) => Health::Up(
            (request.http_method() == Method::GET).then(|| Probe { url: url(), meta: request.meta.share() }),
        ),
        Err(error) if error.follow_up().map_or_else(|| error.is_outage(), |follow_up| follow_up.outage) => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            let refused = causes
                .filter_map(|cause| cause.downcast_ref::<middleware::Error>())
                .any(|cause| cause.kind() == ErrorKind::Connect);
            Health::Down { url: url(), refused }
        }
        Err(error)
            if error.status().is_some()
                || error.follow_up().is_some_and(|follow_up| follow_up.hop.is_some()) =>
        {
            Health::Up(None)
        }
        Err(_) => Health::Unknown,
    }
}
