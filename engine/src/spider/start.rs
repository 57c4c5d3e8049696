//! Marks start requests.

use tower::{Layer, util::MapResponse};

use super::Out;
use crate::middleware::key;

key!(
    /// True on start requests. At equal priority they leave the queue oldest first, after other requests.
    pub IsStartRequest, "is_start_request", bool
);

/// Writes [`IsStartRequest`].
pub struct StartLayer<V, I>(fn(Out<V, I>) -> Out<V, I>);

impl<V, I> StartLayer<V, I> {
    /// The layer.
    pub fn new() -> Self {
        Self(|out| {
            for request in out.requests.iter().filter(|_| out.source.is_none()) {
                request.meta.set(IsStartRequest, true);
            }
            out
        })
    }
}

impl<V, I> Default for StartLayer<V, I> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V, I> std::fmt::Debug for StartLayer<V, I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StartLayer")
    }
}

impl<S, V, I> Layer<S> for StartLayer<V, I> {
    type Service = MapResponse<S, fn(Out<V, I>) -> Out<V, I>>;

    fn layer(&self, inner: S) -> Self::Service {
        MapResponse::new(inner, self.0)
    }
}
