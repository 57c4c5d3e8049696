//! Records how long the response's headers took, connecting included.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::latency::DownloadLatency;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::ok().delay(std::time::Duration::from_secs(2)));
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().latency().service(client);
//! let response = stack.oneshot(get("http://shop.example/")?).await?;
//! assert!(response.meta().unwrap().get(DownloadLatency)? >= Some(2.0));
//! # Ok(()) }
//! ```

use std::task::{Context, Poll};

use http::{Request, Response};
use tokio::time::Instant;
use tower::{Layer, Service};

pub use crate::meta::shared::DownloadLatency;
use crate::{
    BoxError, Error, Meta, RequestExt, ext,
    future::{After, Refusable},
};

/// Writes [`DownloadLatency`]. Put it beneath the layers that wait or read the body.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LatencyLayer;

impl LatencyLayer {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for LatencyLayer {
    type Service = Latency<S>;

    fn layer(&self, inner: S) -> Latency<S> {
        Latency { inner }
    }
}

/// The service of [`LatencyLayer`].
#[derive(Clone, Debug)]
pub struct Latency<S> {
    inner: S,
}

#[cfg(feature = "url")]
impl<S: crate::route::RouteAware> crate::route::RouteAware for Latency<S> {}

impl<S, B, R> Service<Request<B>> for Latency<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Stopwatch>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| {
            let meta = request.meta().share();
            meta.remove(DownloadLatency);
            Ok(Stopwatch { meta, started: Instant::now() })
        })
    }
}

/// Stops the clock for [`Latency`].
#[derive(Debug)]
#[doc(hidden)]
pub struct Stopwatch {
    meta: Meta,
    started: Instant,
}

impl<B> After<B> for Stopwatch {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        let mut response = result?;
        let latency = self.started.elapsed();
        tracing::debug!(?latency, "the headers arrived");
        self.meta.set(DownloadLatency, latency.as_secs_f64());
        ext::attach(&mut response, &self.meta);
        Ok(response)
    }
}
