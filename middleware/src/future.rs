//! The future that most layers share.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower::Service;

use crate::{BoxError, Error, trip};

/// What a layer does with the result of the service beneath it.
pub trait After<B> {
    /// The body of the response that it gives.
    type Body;

    /// Edits the result.
    ///
    /// # Errors
    /// The error that it was given, or one of its own.
    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<Self::Body>, Error>;
}

impl<B> After<B> for () {
    type Body = B;

    #[inline]
    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        result
    }
}

pin_project! {
    /// Either a refusal, or the inner service's future followed by an [`After`].
    #[must_use = "futures do nothing unless polled"]
    pub struct Refusable<F, A = ()> {
        #[pin]
        inner: Option<F>,
        after: Option<Result<A, Error>>,
    }
}

impl<F, A> Refusable<F, A> {
    /// Calls `inner` with the request as `prepare` leaves it, or refuses it if that fails.
    #[inline(always)]
    pub fn call<S, B>(
        inner: &mut S,
        mut request: Request<B>,
        prepare: impl FnOnce(&mut Request<B>) -> Result<A, Error>,
    ) -> Self
    where
        S: Service<Request<B>, Future = F>,
    {
        match prepare(&mut request) {
            Ok(after) => Self::new(inner.call(request), after),
            Err(error) => Self::refuse(&request, error),
        }
    }

    /// Waits for `inner`, and then applies `after`.
    #[inline(always)]
    pub(crate) fn new(inner: F, after: A) -> Self {
        Self { inner: Some(inner), after: Some(Ok(after)) }
    }

    /// Fails with `error`, which is about `request`.
    #[cold]
    pub(crate) fn refuse<B>(request: &Request<B>, error: Error) -> Self {
        Self { inner: None, after: Some(Err(trip::refuse(request, error))) }
    }

    /// What will be done with the result, while that is still to come.
    pub(crate) fn pending(self: Pin<&mut Self>) -> Option<&mut A> {
        self.project().after.as_mut()?.as_mut().ok()
    }
}

impl<F, A, B, E> Future for Refusable<F, A>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    A: After<B>,
{
    type Output = Result<Response<A::Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return this
                .after
                .take()
                .and_then(Result::err)
                .map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        let result = ready!(inner.poll(cx)).map_err(Error::wrap);
        match this.after.take() {
            Some(Ok(after)) => Poll::Ready(after.after(result)),
            _ => Poll::Pending,
        }
    }
}

/// A handle on `inner` for use after a wait. Whatever `poll_ready` reserved is given back first, or a
/// concurrency limit beneath would be held by a request that is only waiting.
pub(crate) fn detach<S: Clone>(inner: &mut S) -> S {
    *inner = inner.clone();
    inner.clone()
}

/// A boxed future, for the paths that wait.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pin_project! {
    /// The inner service's own future where a layer has nothing to wait for, and a boxed one otherwise.
    #[project = DetourProjection]
    #[allow(missing_docs)]
    #[must_use = "futures do nothing unless polled"]
    pub enum Detour<F, T> {
        Direct { #[pin] future: F },
        Boxed { future: BoxFuture<T> },
    }
}

impl<F: Future> Future for Detour<F, F::Output> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.project() {
            DetourProjection::Direct { future } => future.poll(cx),
            DetourProjection::Boxed { future } => future.as_mut().poll(cx),
        }
    }
}
