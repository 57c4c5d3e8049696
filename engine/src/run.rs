//! The loop: frontier, download, spider, pipeline.
//!
//! There is one worker for each request that may be in flight. A worker takes its page through the
//! callback and the pipeline itself, so nothing is handed between threads. Only if that has to wait does
//! it become a task of its own, and the bytes that such tasks hold are what slows the downloads.

mod outcome;

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout_at},
};
use tower::{Service, ServiceExt};
use tracing::Instrument;

use self::outcome::{Downloaded, Results, health};
use crate::{
    BoxError, Ending, Error, Meta, Out, Request,
    admission::{Admission, Lineage},
    crawl::Crawl,
    download::Downloader,
    frontier::{Frontier, Health, Lease, Next, Probe, Queued, Ticket},
    middleware::{
        self, ErrorKind, Source,
        retry::{DontRetry, RetryTimes},
        urls,
    },
    pipeline::{Counter, Running, from_panic},
    spider::{Call, Input, SpiderService, Visit, spider_error},
};

/// No more start requests are read while this many wait.
const MOST_QUEUED_STARTS: usize = 10_000;
/// They are read in batches of this size, as that many requests leave, so that no worker waits for them.
const STARTS_AT_ONCE: usize = 256;

tokio::task_local! {
    /// The keys and source of the page whose items are in the pipeline, for stages that make requests.
    pub(crate) static CAUSE: (Meta, Option<Arc<Source>>);
}

pub(crate) type Starts<V> = BoxStream<'static, Result<Request<V>, BoxError>>;

pub(crate) struct Run<V, I> {
    crawl: Arc<Crawl>,
    frontier: Arc<dyn Frontier<V>>,
    admission: Arc<Admission<V>>,
    spider: SpiderService<V, I>,
    pipeline: Running<I>,
    /// Only the idle worker that holds this watches the frontier and the clock.
    watch: tokio::sync::Mutex<()>,
    /// Notified when the feeder of start requests may have room again.
    drained: Notify,
    waiting_bytes: AtomicUsize,
    most_waiting_bytes: usize,
    waiting_pages: Mutex<JoinSet<()>>,
    limits: Vec<(&'static str, Counter, u64)>,
    results: Results,
    enqueued: Counter,
    dequeued: Counter,
}

/// The waiting pages hold the `Run` that holds them, so they would outlive a crawl that is dropped.
struct AbortOnDrop<'a>(&'a Mutex<JoinSet<()>>);

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        self.0.lock().abort_all();
    }
}

impl<V: Visit, I: Send + 'static> Run<V, I> {
    pub(crate) fn new(
        crawl: Arc<Crawl>,
        frontier: Arc<dyn Frontier<V>>,
        admission: Arc<Admission<V>>,
        spider: SpiderService<V, I>,
        pipeline: Running<I>,
    ) -> Arc<Self> {
        let (stats, settings) = (crawl.stats(), &crawl.settings);
        let limits = [
            ("closespider_pagecount", "response_received_count"),
            ("closespider_itemcount", "item_scraped_count"),
            ("closespider_errorcount", "spider_exceptions/count"),
        ];
        // A limit is for this run, whatever the job has counted before.
        let limit = |(reason, name): (&'static str, &str)| {
            let most: u64 = settings.get_or_default(&reason.to_uppercase());
            (most != 0).then(|| (reason, stats.counter(name), stats.count(name).saturating_add(most)))
        };
        Arc::new(Self {
            frontier,
            admission,
            spider,
            pipeline,
            watch: tokio::sync::Mutex::default(),
            drained: Notify::new(),
            waiting_bytes: AtomicUsize::new(0),
            most_waiting_bytes: settings.get_or_default("SCRAPER_SLOT_MAX_ACTIVE_SIZE"),
            waiting_pages: Mutex::default(),
            limits: limits.into_iter().filter_map(limit).collect(),
            results: Results::new(Arc::clone(&crawl)),
            enqueued: stats.counter("scheduler/enqueued"),
            dequeued: stats.counter("scheduler/dequeued"),
            crawl,
        })
    }

    /// Runs until nothing is left or the crawl is told to end, and then until nothing is in flight.
    pub(crate) async fn complete(self: Arc<Self>, starts: Starts<V>) {
        let (control, timeout) = (&self.crawl.control, self.crawl.settings.duration("CLOSESPIDER_TIMEOUT"));
        let (mut workers, _on_drop) = (JoinSet::new(), AbortOnDrop(&self.waiting_pages));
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
        self.crawl.changed.notify_one();
        while workers.join_next().await.is_some() {}
        let mut waiting = std::mem::take(&mut *self.waiting_pages.lock());
        while waiting.join_next().await.is_some() {}
    }

    async fn feed(&self, starts: Starts<V>) {
        let (mut batches, mut lineage) =
            (starts.ready_chunks(STARTS_AT_ONCE), self.admission.lineage_of_starts());
        while let Some(batch) = batches.next().await {
            let mut error = None;
            let requests =
                batch.into_iter().map_while(|request| request.map_err(|cause| error = Some(cause)).ok());
            let input = Input::Start(requests.collect());
            let out = Out::new(Some(Arc::clone(&self.crawl)), None, Meta::new(), None);
            let output = self.spider.clone().oneshot(Call { input, out });
            let taken = self.take_output(output, None, &mut lineage, None).await;
            // The starts stay open, so that a job reads them again.
            if let Some(error) = taken.err().or(error.map(Error::Start)) {
                return self.crawl.fail(error);
            }
            self.crawl.changed.notify_one();
            while self.frontier.queued_starts() >= MOST_QUEUED_STARTS {
                self.drained.notified().await;
            }
            // A long run of duplicates never has to wait, and checkpoints share this task.
            tokio::task::yield_now().await;
        }
        self.frontier.close_starts();
        self.crawl.changed.notify_one();
    }

    async fn work(self: Arc<Self>) {
        let (mut stack, mut spider) = (self.crawl.downloads.stack.clone(), self.spider.clone());
        loop {
            match self.next().await {
                Next::Download(lease, request) => {
                    self.dequeued.inc();
                    if self.dequeued.get().is_multiple_of(STARTS_AT_ONCE as u64) {
                        self.drained.notify_one();
                    }
                    let span = tracing::debug_span!(
                        "request",
                        method = %request.http_method(),
                        url = %urls::printable(&request.url)
                    );
                    let handle = async {
                        let result = self.download(&mut stack, &request).await;
                        match self.settle(lease, request, result) {
                            Some((request, result)) => {
                                self.deliver(&mut spider, lease.ticket, request, result).await
                            }
                            None => self.finish(),
                        }
                    };
                    pin!(handle).instrument(span).await;
                }
                Next::Unreadable(lease, cause) => {
                    tracing::error!(
                        "kept a stored request as failed, since this spider cannot read it: {cause}"
                    );
                    self.crawl.stats().inc("request_failed_count");
                    self.crawl.stats().inc("job/unreadable");
                    self.frontier.release(lease.lane, Health::Unknown);
                    lease.ticket.inspect(|ticket| self.frontier.mark_failed(*ticket));
                    self.replace(lease, None);
                    self.finish();
                    tokio::task::coop::consume_budget().await;
                }
                Next::Probe(lane, Probe { url, meta }) => {
                    meta.set(DontRetry, true);
                    // A stored answer says nothing about the host.
                    meta.set_json("dont_cache", true.into());
                    let mut request = Request::get(url, ()).dont_filter();
                    request.meta = meta;
                    let result = self.download(&mut stack, &request).await;
                    self.frontier.release(lane, health(&request, &result));
                    self.crawl.changed.notify_one();
                }
                Next::Wait(_) | Next::Done => return,
            }
        }
    }

    /// The next thing to do, or `Done`.
    async fn next(&self) -> Next<Request<V>> {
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
                (Some(_), Some(until)) => drop(timeout_at(until, self.crawl.changed.notified()).await),
                (Some(_), None) => self.crawl.changed.notified().await,
            }
        }
    }

    async fn download<T>(&self, stack: &mut Downloader, request: &Request<T>) -> Downloaded {
        let caught = AssertUnwindSafe(self.crawl.downloads.send(stack, request, true)).catch_unwind().await;
        caught.unwrap_or_else(|panic| {
            Err(middleware::Error::new(ErrorKind::InvalidRequest, format!("a layer {}", from_panic(panic)))
                .at(&request.url))
        })
    }

    /// Frees the slot, and queues the request again unless its result is final.
    fn settle(
        &self,
        lease: Lease,
        mut request: Request<V>,
        result: Downloaded,
    ) -> Option<(Request<V>, Downloaded)> {
        let health = health(&request, &result);
        let is_down = matches!(health, Health::Down { .. });
        let follow_up = result.as_ref().err().and_then(middleware::Error::follow_up);
        let again = if self.frontier.release(lease.lane, health) && is_down {
            // The attempt does not count, and the next probe is another request.
            if let (Some(_), Ok(Some(times))) = (follow_up, request.meta.get(RetryTimes)) {
                request.meta.set(RetryTimes, times.saturating_sub(1));
            }
            request.priority = request.priority.saturating_sub(1);
            Some(Queued::new(request, None))
        } else if let Some(follow_up) = follow_up {
            self.admission.readmit(request, follow_up)
        } else if self.admission.is_repeat(&request) {
            None
        } else {
            return Some((request, result));
        };
        self.replace(lease, again);
        None
    }

    /// Takes a final result through the spider and the pipeline.
    async fn deliver(
        self: &Arc<Self>,
        spider: &mut SpiderService<V, I>,
        ticket: Option<Ticket>,
        request: Request<V>,
        result: Downloaded,
    ) {
        let bytes = result.as_ref().map_or(0, |response| response.body().len()).max(1024);
        if let (Some(ticket), Err(_)) = (ticket, &result) {
            self.frontier.mark_failed(ticket);
        }
        let call = self.results.call_for(request, result);
        let (run, source) = (Arc::clone(self), call.out.source.clone());
        let called = match spider.ready().await {
            Ok(spider) => {
                std::panic::catch_unwind(AssertUnwindSafe(|| spider.call(call))).map_err(from_panic)
            }
            Err(error) => Err(error),
        };
        let mut rest = Box::pin(async move {
            let (mut lineage, ticket) = ticket.map(|ticket| (Lineage::new(ticket.id), ticket.number)).unzip();
            if let Err(error) = run.take_output(async { called?.await }, source, &mut lineage, ticket).await {
                run.crawl.fail(error);
            }
            run.finish();
        });
        if futures_util::poll!(&mut rest).is_pending() {
            self.waiting_bytes.fetch_add(bytes, SeqCst);
            let (run, mut waiting) = (Arc::clone(self), self.waiting_pages.lock());
            while waiting.try_join_next().is_some() {}
            waiting.spawn(rest.in_current_span().map(move |()| {
                run.waiting_bytes.fetch_sub(bytes, SeqCst);
                run.crawl.changed.notify_one();
            }));
            self.crawl.changed.notify_one();
        }
    }

    /// Queues the requests that the spider gives, and waits until the sinks have its items. The ticket
    /// comes last, so a checkpoint that acknowledges a page has its links too.
    async fn take_output(
        &self,
        output: impl Future<Output = Result<Out<V, I>, BoxError>>,
        source: Option<Arc<Source>>,
        lineage: &mut Option<Lineage>,
        ticket: Option<u64>,
    ) -> Result<(), Error> {
        let output = AssertUnwindSafe(output).catch_unwind().await;
        let output = output.unwrap_or_else(|panic| Err(from_panic(panic)));
        let Out { items, requests, meta, page, .. } = output.unwrap_or_else(|error| {
            spider_error(self.crawl.stats(), source.as_deref().map(Source::url), "layer", &error);
            Out::new(None, None, Meta::new(), None)
        });
        drop(page);
        let admitted: Vec<_> =
            requests.into_iter().filter_map(|request| self.admission.admit(request, lineage)).collect();
        if !admitted.is_empty() {
            self.enqueued.add(admitted.len() as u64);
            self.frontier.push(admitted)?;
        }
        if !items.is_empty() || ticket.is_some() {
            CAUSE.scope((meta, source), self.pipeline.process(items, ticket)).await?;
        }
        Ok(())
    }

    fn replace(&self, lease: Lease, successor: Option<Queued<V>>) {
        self.enqueued.add(successor.is_some().into());
        if let Err(error) = self.frontier.replace(lease.ticket, successor) {
            self.crawl.fail(error);
        }
    }

    fn finish(&self) {
        self.frontier.finish();
        if let Some((reason, ..)) = self.limits.iter().find(|(_, counter, most)| counter.get() >= *most) {
            self.crawl.control.end(Ending::Closed((*reason).into()));
        }
        self.crawl.changed.notify_one();
    }
}
