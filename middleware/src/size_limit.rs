//! Stops a download once its declared or received size is over a limit.
//!
//! `DecompressionLayer` holds the decoded size to the same limit, whichever of the two comes first.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::size_limit::SizeLimitLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::text("x").endless());
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().read_body().layer(SizeLimitLayer::new().max_size(1000)).service(client);
//! assert_eq!(stack.oneshot(get("http://shop.example/")?).await.unwrap_err().kind(), ErrorKind::TooLarge);
//! # Ok(()) }
//! ```

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Buf;
use http::{Request, Response, header::CONTENT_ENCODING};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{Layer, Service};

pub use crate::meta::shared::{DownloadMaxSize, DownloadWarnSize};
use crate::{
    BoxError, Error, RequestExt,
    future::{After, Refusable},
    limits::{Limits, Meter},
    meta::Owner,
    route::RouteAware,
    trip::Trip,
};

/// Fails bodies over 1 GiB and warns of those over 32 MiB.
#[derive(Clone, Debug, Default)]
pub struct SizeLimitLayer(Limits);

impl SizeLimitLayer {
    /// With the default sizes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes that a body may have. 0 is no limit.
    #[must_use]
    pub fn max_size(self, max: u64) -> Self {
        Self(Limits { max, ..self.0 })
    }

    /// The size above which a warning is logged. 0 is no warning.
    #[must_use]
    pub fn warn_size(self, warn: u64) -> Self {
        Self(Limits { warn, ..self.0 })
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Measure, Error> {
        let limits = self.0.for_request(request.extensions().get())?;
        let trip = Trip::of(request);
        trip.pass(Owner::SizeLimit);
        trip.limits = limits;
        tracing::debug!(max = limits.max, warn = limits.warn, "limiting the body");
        Ok(Measure(Meter { limits, url: request.url()?, total: 0 }))
    }
}

impl<S> Layer<S> for SizeLimitLayer {
    type Service = SizeLimit<S>;

    fn layer(&self, inner: S) -> SizeLimit<S> {
        SizeLimit { inner, config: self.clone() }
    }
}

/// The service of [`SizeLimitLayer`].
#[derive(Clone, Debug)]
pub struct SizeLimit<S> {
    inner: S,
    config: SizeLimitLayer,
}

impl<S: RouteAware> RouteAware for SizeLimit<S> {}

impl<S, B, R> Service<Request<B>> for SizeLimit<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    R: Body,
{
    type Error = Error;
    type Response = Response<LimitedBody<R>>;
    type Future = Refusable<S::Future, Measure>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Checks the declared size for [`SizeLimit`], and starts counting.
#[derive(Debug)]
#[doc(hidden)]
pub struct Measure(Meter);

impl<B: Body> After<B> for Measure {
    type Body = LimitedBody<B>;

    fn after(mut self, result: Result<Response<B>, Error>) -> Result<Response<LimitedBody<B>>, Error> {
        let mut response = result?;
        self.0.check(response.body().size_hint().lower(), "declared")?;
        if response.headers().contains_key(CONTENT_ENCODING) {
            response.extensions_mut().insert(self.0.limits);
        }
        Ok(response.map(|inner| LimitedBody { inner, meter: self.0 }))
    }
}

pin_project! {
    /// A body that fails once it is over the limit.
    #[derive(Debug)]
    pub struct LimitedBody<B> {
        #[pin]
        inner: B,
        meter: Meter,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for LimitedBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let this = self.project();
        let frame = ready!(this.inner.poll_frame(cx)).transpose().map_err(Error::in_body)?;
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            this.meter.add(data.remaining(), "received")?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
