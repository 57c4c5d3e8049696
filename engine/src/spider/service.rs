//! A spider as a tower service.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use tower::{Service, util::BoxCloneSyncService};

use super::{Failure, Out, Spider};
use crate::{
    BoxError, Page, Request, Stats, Url,
    middleware::{self, ErrorKind, urls},
    pipeline::from_panic,
};

/// The spider with the layers that are around it so far.
pub type SpiderService<V, I> = BoxCloneSyncService<Call<V, I>, Out<V, I>, BoxError>;

/// The request of the spider's service.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<V, I> {
    /// What the spider is given.
    pub input: Input<V>,
    /// Where it emits. A layer that answers by itself returns this.
    pub out: Out<V, I>,
}

/// What a spider is given.
#[non_exhaustive]
pub enum Input<V> {
    /// Some of the start requests, which it passes on so that the layers see them.
    Start(Vec<Request<V>>),
    /// A page for the callback.
    Page(Arc<Page>, V),
    /// A failure for the errback.
    Failure(Failure, V),
}

impl<V> fmt::Debug for Input<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(requests) => requests.fmt(f),
            Self::Page(page, _) => page.fmt(f),
            Self::Failure(failure, _) => failure.fmt(f),
        }
    }
}

pub(crate) struct Callbacks<S>(pub(crate) Arc<S>);

impl<S> Clone for Callbacks<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: Spider> Service<Call<S::Visit, S::Item>> for Callbacks<S> {
    type Response = Out<S::Visit, S::Item>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, Call { input, mut out }: Call<S::Visit, S::Item>) -> Self::Future {
        let spider = Arc::clone(&self.0);
        Box::pin(async move {
            let is_errback = matches!(input, Input::Failure(..));
            let callback = async {
                match input {
                    Input::Start(requests) => requests.into_iter().for_each(|request| out.request(request)),
                    Input::Page(page, visit) => spider.parse(&page, visit, &mut out).await?,
                    Input::Failure(failure, visit) => spider.failed(failure, visit, &mut out).await?,
                }
                Ok::<_, BoxError>(())
            };
            match AssertUnwindSafe(callback).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => match error.downcast_ref::<middleware::Error>() {
                    Some(error) if is_errback => unhandled(&out.stats(), error),
                    _ => spider_error(&out.stats(), out.url(), "error", &error),
                },
                Err(panic) => spider_error(&out.stats(), out.url(), "panic", &from_panic(panic)),
            }
            Ok(out)
        })
    }
}

/// Logs and counts a failed request that no errback took.
fn unhandled(stats: &Stats, error: &middleware::Error) {
    if let Some(status) = error.status() {
        stats.inc("httperror/response_ignored_count");
        stats.inc(&format!("httperror/response_ignored_status_count/{}", status.as_u16()));
    }
    match error.kind() {
        ErrorKind::Ignored => tracing::debug!("{error:#}"),
        ErrorKind::RobotsForbidden if std::error::Error::source(error).is_none() => {
            tracing::debug!("{error:#}")
        }
        ErrorKind::HttpStatus => tracing::warn!("{error:#}"),
        _ => tracing::error!("{error:#}"),
    }
}

/// Logs and counts an error or a panic in a callback or a spider layer.
pub(crate) fn spider_error(stats: &Stats, url: Option<&Url>, kind: &str, error: &dyn fmt::Display) {
    stats.inc("spider_exceptions/count");
    stats.inc(&format!("spider_exceptions/{kind}"));
    tracing::error!(
        "the spider failed on {}: {error:#}",
        url.map_or("its start requests".into(), urls::printable)
    );
}
