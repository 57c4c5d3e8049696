//! Adds headers that a request lacks.
//!
//! One that is marked sensitive or named like a credential goes only to origins that you asked for
//! yourself: not where a link or a redirect has led to another origin.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::default_headers::DefaultHeadersLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let headers = DefaultHeadersLayer::new().header(http::header::USER_AGENT, "shopbot/1.0".parse()?);
//! let stack = ServiceBuilder::new().layer(headers).service(client);
//! stack.oneshot(get("http://shop.example/")?).await?;
//! assert_eq!(server.requests()[0].header("user-agent"), Some("shopbot/1.0"));
//! # Ok(()) }
//! ```

use std::{
    sync::{Arc, Once},
    task::{Context, Poll},
};

use http::{HeaderName, HeaderValue, Request, Response, header};
use tower::{Layer, Service};

use crate::{
    BoxError, Error, RequestExt, credentials,
    future::Refusable,
    meta::shared::LeftOrigin,
    route::RouteAware,
    trip::{self, Trip},
    urls,
};

/// Adds default request headers.
#[derive(Clone, Debug)]
pub struct DefaultHeadersLayer {
    headers: Arc<[(HeaderName, HeaderValue)]>,
    warning: Arc<Once>,
}

impl DefaultHeadersLayer {
    /// With Scrapy's `Accept` and `Accept-Language`.
    pub fn new() -> Self {
        let accept = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
        Self::empty()
            .header(header::ACCEPT, HeaderValue::from_static(accept))
            .header(header::ACCEPT_LANGUAGE, HeaderValue::from_static("en"))
    }

    /// With no headers.
    pub fn empty() -> Self {
        Self { headers: Arc::default(), warning: Arc::new(Once::new()) }
    }

    /// Adds or replaces a header.
    #[must_use]
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(credentials::is_credential(&name, &value));
        let others = self.headers.iter().filter(|(other, _)| *other != name).cloned();
        self.headers = others.chain([(name.clone(), value)]).collect();
        self
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        /// `Referer`, `Cookie`, `Accept-Encoding` and `Host` are usually still to come.
        const LATER: usize = 4;
        let _ = request.headers_mut().try_reserve(self.headers.len() + LATER);
        for (name, value) in &*self.headers {
            if value.is_sensitive() && !is_asked_for(request)? {
                let url = request.url()?;
                self.warning.call_once(|| {
                    let origin = urls::origin(&url);
                    tracing::warn!("the default header {name} is withheld from {origin}, which is not an origin that you asked for");
                });
            } else if let header::Entry::Vacant(entry) = request.headers_mut().entry(name) {
                tracing::debug!(header = %name, ?value, "added");
                entry.insert(value.clone());
            }
        }
        Ok(())
    }
}

fn is_asked_for<B>(request: &mut Request<B>) -> Result<bool, Error> {
    let url = request.url()?;
    Ok(!trip::is_set(request, LeftOrigin)?
        && Trip::of(request).source.as_ref().is_none_or(|source| source.is_home(&url)))
}

impl Default for DefaultHeadersLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for DefaultHeadersLayer {
    type Service = DefaultHeaders<S>;

    fn layer(&self, inner: S) -> DefaultHeaders<S> {
        DefaultHeaders { inner, config: self.clone() }
    }
}

/// The service of [`DefaultHeadersLayer`].
#[derive(Clone, Debug)]
pub struct DefaultHeaders<S> {
    inner: S,
    config: DefaultHeadersLayer,
}

impl<S: RouteAware> RouteAware for DefaultHeaders<S> {}

impl<S, B, R> Service<Request<B>> for DefaultHeaders<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}
