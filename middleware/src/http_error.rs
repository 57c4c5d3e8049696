//! Turns a status that the request does not handle into an error.
//!
//! Put it at the top, so that retries and redirects come first. The error keeps the response.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::http_error::HandleHttpStatusList;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", 404);
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().http_error().service(client);
//! let request = get("http://shop.example/")?;
//! assert_eq!(stack.clone().oneshot(request).await.unwrap_err().kind(), ErrorKind::HttpStatus);
//! let request = get("http://shop.example/")?.with(HandleHttpStatusList, [404]);
//! assert_eq!(stack.oneshot(request).await?.status(), 404);
//! # Ok(()) }
//! ```

use std::{
    any::Any,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower::{Layer, Service};
use url::Url;

pub use crate::meta::shared::{HandleHttpStatusAll, HandleHttpStatusList};
use crate::{
    BoxError, Error, FullBody, Meta, ResponseExt,
    future::{After, Refusable},
    meta::{Owner, shared},
    route::RouteAware,
    trip::Trip,
};

/// Lets 2xx through, and fails the rest with [`ErrorKind::HttpStatus`](crate::ErrorKind::HttpStatus).
#[derive(Clone, Debug, Default)]
pub struct HttpErrorLayer {
    allow_all: bool,
    allowed: Option<Arc<[u16]>>,
}

impl HttpErrorLayer {
    /// Only 2xx passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets these statuses through too. A request's own list replaces them.
    #[must_use]
    pub fn allow(mut self, statuses: impl IntoIterator<Item = u16>) -> Self {
        self.allowed = Some(statuses.into_iter().collect::<Arc<_>>()).filter(|list| !list.is_empty());
        self
    }

    /// Lets every status through, unless a request has its own list.
    #[must_use]
    pub fn allow_all(mut self, all: bool) -> Self {
        self.allow_all = all;
        self
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Verdict, Error> {
        let (_, url) = Trip::enter_at(request, Owner::HttpError)?;
        let meta = request.extensions().get().map(Meta::share);
        meta.as_ref().map(|meta| shared::handles(meta, http::StatusCode::OK)).transpose()?;
        Ok(Verdict { config: self.clone(), meta, url })
    }
}

impl<S> Layer<S> for HttpErrorLayer {
    type Service = HttpError<S>;

    fn layer(&self, inner: S) -> HttpError<S> {
        HttpError { inner, config: self.clone() }
    }
}

/// The service of [`HttpErrorLayer`].
#[derive(Clone, Debug)]
pub struct HttpError<S> {
    inner: S,
    config: HttpErrorLayer,
}

impl<S: RouteAware> RouteAware for HttpError<S> {}

impl<S, B, R> Service<Request<B>> for HttpError<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    R: 'static,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Verdict>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Judges the status for [`HttpError`].
#[doc(hidden)]
pub struct Verdict {
    config: HttpErrorLayer,
    meta: Option<Meta>,
    url: Arc<Url>,
}

impl std::fmt::Debug for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.config.fmt(f)
    }
}

impl<B: 'static> After<B> for Verdict {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        let response = result?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let own = self.meta.as_ref().map(|meta| shared::handles(meta, status)).transpose()?.flatten();
        let listed = self.config.allowed.is_some_and(|allowed| allowed.contains(&status.as_u16()));
        let handled = own.unwrap_or(self.config.allow_all || listed);
        tracing::debug!(status = status.as_u16(), handled, "judged the status");
        if handled {
            return Ok(response);
        }
        let url = response.url().unwrap_or(&self.url).clone();
        let meta = response.meta().map(Meta::share).or(self.meta);
        let whole = |body: B| {
            (&body as &dyn Any).downcast_ref::<FullBody>().map(|body| body.0.clone()).unwrap_or_default()
        };
        Err(Error::status_error(response.map(whole)).at(url).with_meta(meta.as_ref()))
    }
}
