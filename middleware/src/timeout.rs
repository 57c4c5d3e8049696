//! One deadline for each attempt, from connecting to the last byte of the body.
//!
//! Put it beneath `SlotLayer`, so that waiting for a slot is free.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::timeout::DownloadTimeout;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::text("0123456789").stall_after(4));
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().read_body().download_timeout().service(client);
//! let error = stack.oneshot(get("http://shop.example/")?.with(DownloadTimeout, 2.5)).await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Timeout);
//! # Ok(()) }
//! ```

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower::{Layer, Service};
use url::Url;

use crate::{
    BoxError, Error, ErrorKind, RequestExt,
    future::{After, Refusable},
    key,
    meta::{Owner, shared},
    route::RouteAware,
    trip::Trip,
};

key!(
    /// Seconds for one attempt. 0 is no limit. It is filled in if absent.
    pub DownloadTimeout, "download_timeout", f64
);

/// Fails an attempt that takes too long; the default is 180 s.
#[derive(Clone, Debug)]
pub struct TimeoutLayer(Duration);

impl TimeoutLayer {
    /// With the default limit.
    pub fn new() -> Self {
        Self(Duration::from_secs(180))
    }

    /// The limit for requests that name none. Zero is no limit.
    #[must_use]
    pub fn limit(self, limit: Duration) -> Self {
        Self(limit)
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Deadline, Error> {
        let (_, url) = Trip::enter_at(request, Owner::Timeout)?;
        let meta = request.meta();
        let limit = shared::seconds(meta, DownloadTimeout)?.unwrap_or_else(|| {
            meta.set(DownloadTimeout, self.0.as_secs_f64());
            self.0
        });
        tracing::debug!(?limit, "set the deadline");
        let at = Instant::now().checked_add(limit).filter(|_| !limit.is_zero());
        Ok(Deadline { at, limit, url })
    }
}

impl Default for TimeoutLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = Timeout<S>;

    fn layer(&self, inner: S) -> Timeout<S> {
        Timeout { inner, config: self.clone() }
    }
}

/// The service of [`TimeoutLayer`].
#[derive(Clone, Debug)]
pub struct Timeout<S> {
    inner: S,
    config: TimeoutLayer,
}

impl<S: RouteAware> RouteAware for Timeout<S> {}

impl<S, B, R> Service<Request<B>> for Timeout<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<TimeoutBody<R>>;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ResponseFuture {
            inner: Refusable::call(&mut self.inner, request, |request| self.config.prepare(request)),
            sleep: None,
        }
    }
}

#[derive(Debug)]
struct Deadline {
    at: Option<Instant>,
    limit: Duration,
    url: Arc<Url>,
}

impl Deadline {
    /// The timer is set only once something has to be waited for.
    fn poll(&self, mut sleep: Pin<&mut Option<Sleep>>, cx: &mut Context<'_>) -> Poll<Error> {
        if sleep.is_none() {
            sleep.set(self.at.map(sleep_until));
        }
        let Some(mut sleep) = sleep.as_pin_mut() else { return Poll::Pending };
        // An endless body uses up the task's budget, and the timer must be heard all the same.
        ready!(std::pin::pin!(tokio::task::coop::unconstrained(&mut sleep)).poll(cx));
        Poll::Ready(self.passed())
    }

    #[cold]
    fn passed(&self) -> Error {
        Error::new(ErrorKind::Timeout, format!("timed out after {:?}", self.limit)).at(&self.url)
    }
}

impl<B> After<B> for Deadline {
    type Body = TimeoutBody<B>;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<TimeoutBody<B>>, Error> {
        Ok(result?.map(|inner| TimeoutBody { inner, deadline: self, sleep: None, frames: 0 }))
    }
}

pin_project! {
    /// The future of [`Timeout`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        inner: Refusable<F, Deadline>,
        #[pin]
        sleep: Option<Sleep>,
    }
}

impl<F, R, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<R>, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Response<TimeoutBody<R>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Poll::Ready(result) = this.inner.as_mut().poll(cx) {
            return Poll::Ready(result);
        }
        this.inner.pending().map_or(Poll::Pending, |deadline| deadline.poll(this.sleep, cx).map(Err))
    }
}

pin_project! {
    /// A body that fails once the attempt's deadline has passed.
    #[derive(Debug)]
    pub struct TimeoutBody<B> {
        #[pin]
        inner: B,
        deadline: Deadline,
        sleep: Option<Pin<Box<Option<Sleep>>>>,
        frames: u8,
    }
}

impl<B> TimeoutBody<B> {
    /// The body without its deadline.
    pub fn into_inner(self) -> B {
        self.inner
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for TimeoutBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let this = self.project();
        // A body that is always ready never reaches the timer.
        *this.frames = this.frames.wrapping_add(1);
        if *this.frames == 0 && this.deadline.at.is_some_and(|at| at <= Instant::now()) {
            return Poll::Ready(Some(Err(this.deadline.passed())));
        }
        match this.inner.poll_frame(cx) {
            Poll::Pending => {
                let sleep = this.sleep.get_or_insert_with(|| Box::pin(None));
                this.deadline.poll(sleep.as_mut(), cx).map(|error| Some(Err(error)))
            }
            frame => frame.map_err(Error::in_body),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
