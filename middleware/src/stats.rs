//! Sends what the layers count, under Scrapy's names, to a collector of your own.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", 503);
//! # let client = Client::builder().connector(server.connector()).build();
//! let print = |name: &str, amount| println!("{name} +{amount}");
//! let stack = ServiceBuilder::new().stats(print).retries().service(client);
//! stack.oneshot(get("http://shop.example/")?).await?; // prints `retry/count +1` and more
//! # Ok(()) }
//! ```

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::Request;
use tower::{Layer, Service};

use crate::RequestExt;

/// A collector of named counts. A closure `Fn(&str, u64)` is one.
pub trait Stats: Send + Sync {
    /// Adds `amount` to the count called `name`.
    fn add(&self, name: fmt::Arguments<'_>, amount: u64);
}

impl<F: Fn(&str, u64) + Send + Sync> Stats for F {
    fn add(&self, name: fmt::Arguments<'_>, amount: u64) {
        self(&name.to_string(), amount);
    }
}

/// Has the layers beneath it count into a [`Stats`].
#[derive(Clone)]
pub struct StatsLayer(Arc<dyn Stats>);

impl StatsLayer {
    /// Counts into `stats`.
    pub fn new(stats: impl Stats + 'static) -> Self {
        Self(Arc::new(stats))
    }
}

impl fmt::Debug for StatsLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatsLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for StatsLayer {
    type Service = Counted<S>;

    fn layer(&self, inner: S) -> Counted<S> {
        Counted { inner, config: self.clone() }
    }
}

/// The service of [`StatsLayer`].
#[derive(Clone, Debug)]
pub struct Counted<S> {
    inner: S,
    config: StatsLayer,
}

#[cfg(feature = "url")]
impl<S: crate::route::RouteAware> crate::route::RouteAware for Counted<S> {}

impl<S: Service<Request<B>>, B> Service<Request<B>> for Counted<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        request.meta().count_into(Arc::clone(&self.config.0));
        self.inner.call(request)
    }
}
