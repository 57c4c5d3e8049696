//! Politeness: a limit on concurrent requests and a delay between them, for each host.
//!
//! A 429 or 503 with `Retry-After` makes the whole slot wait. A request holds its place until the service
//! beneath has answered, so put `ReadBodyLayer` beneath this one to count the body too.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::slot::SlotLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let slots = SlotLayer::new().delay(std::time::Duration::from_secs(2)).jitter(0.0);
//! let stack = ServiceBuilder::new().layer(slots).read_body().service(client);
//! for _ in 0..3 {
//!     stack.clone().oneshot(get("http://shop.example/")?).await?;
//! }
//! assert_eq!(server.requests()[2].at().as_secs(), 4);
//! # Ok(()) }
//! ```

mod state;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use foldhash::HashMap;
use http::{Request, Response};
use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::{Layer, Service};
use url::Url;

pub use self::state::{Pace, SlotConfig, SlotState};
pub use crate::meta::shared::{DownloadSlot, Name};
use crate::{
    BoxError, Error, Meta, RequestExt,
    follow::Head,
    future::{After, BoxFuture, Refusable, detach},
    key,
    meta::{Owner, shared},
    retry_after,
    route::RouteAware,
    trip::Trip,
};

key!(
    /// Seconds to wait before the request's first attempt, without holding a place in its slot.
    pub Delay, "delay", f64
);
key!(Delayed, "_delayed", bool);

/// The request's own [`Delay`], the first time that it is asked for.
///
/// # Errors
/// If the key is not a number of seconds.
pub fn take_delay(meta: &Meta) -> Result<Option<Duration>, Error> {
    let delay = shared::seconds(meta, Delay)?.filter(|_| !meta.contains(Delayed));
    Ok(delay.inspect(|_| meta.set(Delayed, true)))
}

/// Allows 4 requests at a time for each host, with no delay. Clones share their slots, until one is
/// given other limits.
#[derive(Clone, Debug)]
pub struct SlotLayer {
    table: Arc<Mutex<Table>>,
    max_retry_after: Duration,
}

#[derive(Debug, Default)]
struct Table {
    default: SlotConfig,
    named: HashMap<String, SlotConfig>,
    slots: HashMap<Box<str>, Arc<SlotState>>,
    sweep_at: usize,
}

impl SlotLayer {
    /// The defaults.
    pub fn new() -> Self {
        Self { table: Arc::default(), max_retry_after: retry_after::DEFAULT_CAP }
    }

    /// The most requests at a time in each slot.
    #[must_use]
    pub fn concurrency(self, requests: usize) -> Self {
        self.configure(|table| table.default.concurrency = requests)
    }

    /// The time between the starts of two requests in each slot.
    #[must_use]
    pub fn delay(self, delay: Duration) -> Self {
        self.configure(|table| table.default.delay = delay)
    }

    /// The share, from 0 to 1, by which each delay is made longer or shorter at random. The default is 0.5.
    #[must_use]
    pub fn jitter(self, share: f64) -> Self {
        self.configure(|table| table.default.jitter = share)
    }

    /// Gives one slot its own limits.
    #[must_use]
    pub fn slot(self, name: impl Into<String>, config: SlotConfig) -> Self {
        self.configure(|table| _ = table.named.insert(name.into(), config))
    }

    /// The longest `Retry-After` that is honoured in full. The default is five minutes.
    #[must_use]
    pub fn max_retry_after(mut self, longest: Duration) -> Self {
        self.max_retry_after = longest;
        self
    }

    /// Changes the limits of this layer and not of its clones, by starting a table of its own.
    fn configure(self, edit: impl FnOnce(&mut Table)) -> Self {
        let (default, named) = match Arc::try_unwrap(self.table).map(Mutex::into_inner) {
            Ok(own) => (own.default, own.named),
            Err(shared) => {
                let shared = shared.lock();
                (shared.default, shared.named.clone())
            }
        };
        let mut table = Table { default, named, ..Table::default() };
        edit(&mut table);
        Self { table: Arc::new(Mutex::new(table)), ..self }
    }

    /// The name of the slot that a request belongs to.
    ///
    /// # Errors
    /// If its [`DownloadSlot`] has the wrong type.
    pub fn name_for<'a>(url: &'a Url, meta: Option<&Meta>) -> Result<std::borrow::Cow<'a, str>, Error> {
        let own = meta.map(|meta| meta.get(DownloadSlot)).transpose()?.flatten();
        Ok(own.map_or(url.host_str().unwrap_or_default().into(), |name| name.0.into()))
    }

    /// The slot of this name. It is forgotten once nobody holds it and it has nothing to wait for.
    pub fn get(&self, name: &str) -> Arc<SlotState> {
        let table = &mut *self.table.lock();
        if let Some(slot) = table.slots.get(name) {
            return Arc::clone(slot);
        }
        if table.slots.len() >= table.sweep_at {
            let now = Instant::now();
            table.slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.is_in_use(now));
            table.sweep_at = (2 * table.slots.len()).max(1024);
        }
        let slot = Arc::new(SlotState::new(*table.named.get(name).unwrap_or(&table.default)));
        table.slots.insert(name.into(), Arc::clone(&slot));
        slot
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Entry, Error> {
        let (url, meta) = (request.url()?, request.meta());
        let (name, delay) = (Self::name_for(&url, Some(meta))?, take_delay(meta)?);
        let slot = self.get(&name);
        tracing::debug!(slot = &*name, pace = ?slot.pace().gap, ?delay, "entering the slot");
        meta.set_text(DownloadSlot, &name);
        let trip = Trip::of(request);
        trip.pass(Owner::Slot);
        #[cfg(feature = "autothrottle")]
        {
            trip.slot = Some(Arc::clone(&slot));
        }
        let cap = self.max_retry_after;
        if delay.is_none() && slot.try_start(trip.crawl_delay) {
            return Ok(Entry::Now(Permit { slot, cap }));
        }
        let floor = trip.crawl_delay;
        Ok(Entry::Later(Box::pin(async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            if !slot.try_start(floor) {
                slot.start().await;
            }
            tracing::debug!("the slot is ready");
            Permit { slot, cap }
        })))
    }
}

enum Entry {
    Now(Permit),
    Later(BoxFuture<Permit>),
}

impl Default for SlotLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for SlotLayer {
    type Service = Slot<S>;

    fn layer(&self, inner: S) -> Slot<S> {
        Slot { inner, config: self.clone() }
    }
}

/// The service of [`SlotLayer`].
#[derive(Clone, Debug)]
pub struct Slot<S> {
    inner: S,
    config: SlotLayer,
}

impl<S: RouteAware> RouteAware for Slot<S> {}

impl<S, B, R> Service<Request<B>> for Slot<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let permit = match self.config.prepare(&mut request) {
            Ok(Entry::Later(turn)) => {
                let waiting = Waiting { turn, permit: None, inner: detach(&mut self.inner), request };
                return ResponseFuture { waiting: Some(Box::new(waiting)), call: None };
            }
            Ok(Entry::Now(permit)) => Ok(permit),
            Err(error) => Err(error),
        };
        ResponseFuture { waiting: None, call: Some(Refusable::call(&mut self.inner, request, |_| permit)) }
    }
}

/// A place in a slot.
struct Permit {
    slot: Arc<SlotState>,
    cap: Duration,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.slot.finish();
    }
}

impl<B> After<B> for Permit {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        if let Some(wait) =
            Head::of(&result).and_then(|head| retry_after::wait(head.status, head.headers, self.cap))
        {
            tracing::debug!(?wait, "the server asked the slot to wait");
            self.slot.pause(Instant::now() + crate::jitter::spread(wait, 1.0));
        }
        result
    }
}

struct Waiting<S, B> {
    turn: BoxFuture<Permit>,
    permit: Option<Permit>,
    inner: S,
    request: Request<B>,
}

pin_project! {
    /// The future of [`Slot`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        waiting: Option<Box<Waiting<S, B>>>,
        #[pin]
        call: Option<Refusable<S::Future, Permit>>,
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Output = Result<Response<R>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            if waiting.permit.is_none() {
                waiting.permit = Some(ready!(waiting.turn.as_mut().poll(cx)));
            }
            ready!(waiting.inner.poll_ready(cx)).map_err(Error::wrap)?;
            if let Some(Waiting { permit: Some(permit), mut inner, request, .. }) =
                this.waiting.take().map(|boxed| *boxed)
            {
                this.call.set(Some(Refusable::call(&mut inner, request, |_| Ok(permit))));
            }
        }
        this.call.as_pin_mut().map_or(Poll::Pending, |call| call.poll(cx))
    }
}
