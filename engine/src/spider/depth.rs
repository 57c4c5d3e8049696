//! Counts how many links from a start request each request is, and limits that.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{TryFutureExt, future::MapOk};
use tower::{Layer, Service};

use super::{Call, Out};
use crate::{Stats, middleware::key, pipeline::Counter};

key!(
    /// How many links were followed to get here. On a start request it is the base to count from.
    pub Depth, "depth", u32
);
key!(
    /// Gives this link depth 0. It is removed when read.
    pub DepthReset, "depth_reset", bool
);

/// Writes [`Depth`], drops requests past a limit, and can make depth cost priority.
#[derive(Clone, Debug)]
pub struct DepthLayer {
    limit: u32,
    priority: i32,
    verbose: bool,
    stats: Stats,
    deepest: Counter,
}

impl DepthLayer {
    /// With no limit, counting into `stats`.
    pub fn new(stats: &Stats) -> Self {
        Self {
            limit: 0,
            priority: 0,
            verbose: false,
            stats: stats.clone(),
            deepest: stats.counter("request_depth_max"),
        }
    }

    /// The greatest depth that is followed; 0 is no limit.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    /// The priority that each step of depth costs.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Whether requests are counted for each depth.
    #[must_use]
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    fn apply<V, I>(&self, mut out: Out<V, I>) -> Out<V, I> {
        let count =
            |depth: u32| self.verbose.then(|| self.stats.inc(&format!("request_depth_count/{depth}")));
        let parent = out.source.as_ref().map(|_| {
            out.meta.get(Depth).ok().flatten().unwrap_or_else(|| {
                count(0);
                0
            })
        });
        out.requests.retain_mut(|request| {
            let reset = matches!(request.meta.get(DepthReset), Ok(Some(true)));
            request.meta.remove(DepthReset);
            let Some(parent) = parent else { return true };
            let depth = if reset { 0 } else { parent.saturating_add(1) };
            if self.limit != 0 && depth > self.limit {
                self.stats.inc("depth/request_ignored_count");
                return false;
            }
            request.meta.set(Depth, depth);
            request.priority = request
                .priority
                .saturating_sub(self.priority.saturating_mul(depth.try_into().unwrap_or(i32::MAX)));
            self.deepest.max(depth.into());
            count(depth);
            true
        });
        out
    }
}

impl<S> Layer<S> for DepthLayer {
    type Service = WithDepth<S>;

    fn layer(&self, inner: S) -> WithDepth<S> {
        WithDepth { inner, config: Arc::new(self.clone()) }
    }
}

/// The service of [`DepthLayer`].
#[derive(Clone, Debug)]
pub struct WithDepth<S> {
    inner: S,
    config: Arc<DepthLayer>,
}

/// What a spider layer does to the output of the service inside it.
pub(super) type Edit<V, I> = Box<dyn FnOnce(Out<V, I>) -> Out<V, I> + Send>;

impl<S: Service<Call<V, I>, Response = Out<V, I>>, V, I> Service<Call<V, I>> for WithDepth<S> {
    type Response = Out<V, I>;
    type Error = S::Error;
    type Future = MapOk<S::Future, Edit<V, I>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call<V, I>) -> Self::Future {
        let config = Arc::clone(&self.config);
        self.inner.call(call).map_ok(Box::new(move |out| config.apply(out)))
    }
}
