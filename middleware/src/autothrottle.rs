//! Sets each slot's delay from how slowly its server answers.
//!
//! With `t` as the latency over the target concurrency, the delay becomes the greater of `t` and the mean
//! of `t` and the old delay, between the slot's own delay and a ceiling. Only a 200 may lower it. Put it
//! just beneath `SlotLayer`.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::autothrottle::AutoThrottleLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::ok().delay(std::time::Duration::from_secs(20)));
//! # let client = Client::builder().connector(server.connector()).build();
//! let slots = slot::SlotLayer::new().jitter(0.0);
//! let throttle = AutoThrottleLayer::new().target_concurrency(2.0);
//! let stack = ServiceBuilder::new().layer(slots.clone()).layer(throttle).service(client);
//! stack.oneshot(get("http://shop.example/")?).await?; // takes 20 s
//! assert_eq!(slots.get("shop.example").pace().gap.as_secs(), 10);
//! # Ok(()) }
//! ```

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response, StatusCode};
use tokio::time::Instant;
use tower::{Layer, Service};

use crate::{
    BoxError, Error, ErrorKind, ResponseExt,
    future::{After, Refusable},
    jitter, key,
    meta::{
        Owner,
        shared::{self, DownloadLatency},
    },
    route::RouteAware,
    slot::SlotState,
    trip::{self, Trip},
};

key!(
    /// Keeps this response from changing its slot's delay.
    pub AutoThrottleDontAdjustDelay, "autothrottle_dont_adjust_delay", bool
);

/// Starts at a delay of 5 s, aims at one request at a time, and never waits over 60 s.
#[derive(Clone, Debug)]
pub struct AutoThrottleLayer {
    start_delay: Duration,
    max_delay: Duration,
    target_concurrency: f64,
}

impl AutoThrottleLayer {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            start_delay: Duration::from_secs(5),
            max_delay: Duration::from_secs(60),
            target_concurrency: 1.0,
        }
    }

    /// A slot's delay until its first response.
    #[must_use]
    pub fn start_delay(mut self, delay: Duration) -> Self {
        self.start_delay = delay;
        self
    }

    /// The longest delay.
    #[must_use]
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.max_delay = delay;
        self
    }

    /// How many requests each server should be working on, on average.
    #[must_use]
    pub fn target_concurrency(mut self, requests: f64) -> Self {
        self.target_concurrency = requests.max(f64::EPSILON);
        self
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Adjust, Error> {
        let exempt = trip::is_set(request, AutoThrottleDontAdjustDelay)?;
        let missing = || {
            Error::new(
                ErrorKind::InvalidRequest,
                "AutoThrottleLayer has no slot to adjust; add SlotLayer to the stack before it",
            )
        };
        Trip::enter(request, Owner::AutoThrottle);
        let slot = Trip::of(request).slot.take().ok_or_else(missing)?;
        slot.throttle(|delay, least| delay.unwrap_or(self.start_delay.max(least)));
        Ok(Adjust { config: self.clone(), slot: (!exempt).then_some(slot), started: Instant::now() })
    }
}

impl Default for AutoThrottleLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for AutoThrottleLayer {
    type Service = AutoThrottle<S>;

    fn layer(&self, inner: S) -> AutoThrottle<S> {
        AutoThrottle { inner, config: self.clone() }
    }
}

/// The service of [`AutoThrottleLayer`].
#[derive(Clone, Debug)]
pub struct AutoThrottle<S> {
    inner: S,
    config: AutoThrottleLayer,
}

impl<S: RouteAware> RouteAware for AutoThrottle<S> {}

impl<S, B, R> Service<Request<B>> for AutoThrottle<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Adjust>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Adjusts the delay for [`AutoThrottle`].
#[doc(hidden)]
#[derive(Debug)]
pub struct Adjust {
    config: AutoThrottleLayer,
    slot: Option<Arc<SlotState>>,
    started: Instant,
}

impl<B> After<B> for Adjust {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        let (Some(slot), Ok(response)) = (self.slot, &result) else { return result };
        let recorded = response.meta().and_then(|meta| shared::seconds(meta, DownloadLatency).ok()?);
        let latency = recorded.unwrap_or_else(|| self.started.elapsed());
        let target = jitter::spread(latency, self.config.target_concurrency.recip());
        slot.throttle(|old, least| {
            let old = old.unwrap_or(least);
            let new = target.max(old.saturating_add(target) / 2).min(self.config.max_delay).max(least);
            let new = if response.status() == StatusCode::OK { new } else { new.max(old) };
            tracing::debug!(?latency, ?old, ?new, "adjusted the slot's delay");
            new
        });
        result
    }
}
