//! Sets `Referer` from the response that led to a request, under a referrer policy.
//!
//! That response is the request's [`Source`](crate::Source), which a redirect sets and which you set
//! for a link. The request's key comes first, then that response's `Referrer-Policy`, then the layer's
//! policy. A `Referer` that is already there is kept.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::referer::{Policy, ReferrerPolicy};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/old", Reply::redirect(301, "/new"));
//! # server.route("/new", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().redirects().referer().service(client);
//! stack.oneshot(get("http://shop.example/old")?.with(ReferrerPolicy, Policy::Origin)).await?;
//! assert_eq!(server.requests()[1].header("referer"), Some("http://shop.example/"));
//! # Ok(()) }
//! ```

use std::{
    str::FromStr,
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderValue, Request, Response, header::REFERER};
use tower::{Layer, Service};
use url::{Position, Url};

use crate::{
    BoxError, Error, ErrorKind, RequestExt,
    future::Refusable,
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
    urls,
};

key!(
    /// A policy's name, or a list of names in which the last known one wins. Unknown names are ignored.
    pub ReferrerPolicy, "referrer_policy", String
);

/// How much of the referring URL is sent: the W3C policies, and Scrapy's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// As `NoReferrerWhenDowngrade`, and never from `s3:`.
    #[default]
    ScrapyDefault,
    /// Nothing.
    NoReferrer,
    /// The URL, except from HTTPS to HTTP.
    NoReferrerWhenDowngrade,
    /// The URL, within one origin only.
    SameOrigin,
    /// The origin.
    Origin,
    /// The origin, except from HTTPS to HTTP.
    StrictOrigin,
    /// The URL within one origin, and the origin to others.
    OriginWhenCrossOrigin,
    /// The URL within one origin, and the origin to others except from HTTPS to HTTP.
    StrictOriginWhenCrossOrigin,
    /// The URL, always.
    UnsafeUrl,
}

const NAMES: [(&str, Policy); 9] = [
    ("scrapy-default", Policy::ScrapyDefault),
    ("no-referrer", Policy::NoReferrer),
    ("no-referrer-when-downgrade", Policy::NoReferrerWhenDowngrade),
    ("same-origin", Policy::SameOrigin),
    ("origin", Policy::Origin),
    ("strict-origin", Policy::StrictOrigin),
    ("origin-when-cross-origin", Policy::OriginWhenCrossOrigin),
    ("strict-origin-when-cross-origin", Policy::StrictOriginWhenCrossOrigin),
    ("unsafe-url", Policy::UnsafeUrl),
];

impl Policy {
    fn last_known(list: &str) -> Option<Self> {
        let known = |token: &str| NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(token.trim()));
        list.rsplit(',').find_map(known).map(|(_, policy)| *policy)
    }

    fn referer(self, from: &Arc<Url>, to: &Url) -> Option<HeaderValue> {
        let local = !from.has_host() || from.scheme() == "file";
        let (origin, downgrade) = (urls::origin(from), urls::is_downgrade(from, to));
        let same = || origin == urls::origin(to);
        let whole = match self {
            _ if local => None,
            Self::NoReferrer => None,
            Self::ScrapyDefault => (!downgrade && from.scheme() != "s3").then_some(true),
            Self::NoReferrerWhenDowngrade => (!downgrade).then_some(true),
            Self::SameOrigin => same().then_some(true),
            Self::Origin => Some(false),
            Self::StrictOrigin => (!downgrade).then_some(false),
            Self::OriginWhenCrossOrigin => Some(same()),
            Self::StrictOriginWhenCrossOrigin => (!downgrade).then(same),
            Self::UnsafeUrl => Some(true),
        }?;
        // Browsers, too, cut a very long one down to its origin.
        if whole && from[Position::BeforePath..Position::AfterQuery].len() <= 4096 {
            HeaderValue::from_maybe_shared(urls::sendable_text(from)).ok()
        } else {
            HeaderValue::try_from(format!("{origin}/")).ok()
        }
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        NAMES.iter().filter(|(_, named)| *named == policy).map(|(name, _)| *name).collect()
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let expected = || format!("expected one of {}", NAMES.map(|(name, _)| name).join(", "));
        Self::last_known(name).ok_or_else(|| Error::new(ErrorKind::InvalidRequest, expected()))
    }
}

/// Adds `Referer`.
#[derive(Clone, Debug, Default)]
pub struct RefererPolicyLayer(Policy);

impl RefererPolicyLayer {
    /// With Scrapy's default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// The policy where neither the request nor the referring response names one.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self(policy)
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let own = trip::read(request, ReferrerPolicy)?;
        Trip::enter(request, Owner::RefererPolicy);
        let source = request.extensions().get::<Trip>().and_then(|trip| trip.source.clone());
        let Some(source) = source.filter(|_| !request.headers().contains_key(REFERER)) else { return Ok(()) };
        let to = request.url()?;
        let named =
            [own.as_deref(), source.policy.as_deref()].into_iter().flatten().find_map(Policy::last_known);
        let policy = named.unwrap_or(self.0);
        let referer = policy.referer(&source.url, &to);
        tracing::debug!(?policy, ?referer, "chose the Referer");
        if let Some(referer) = referer {
            request.headers_mut().insert(REFERER, referer);
        }
        Ok(())
    }
}

impl<S> Layer<S> for RefererPolicyLayer {
    type Service = RefererPolicy<S>;

    fn layer(&self, inner: S) -> RefererPolicy<S> {
        RefererPolicy { inner, config: self.clone() }
    }
}

/// The service of [`RefererPolicyLayer`].
#[derive(Clone, Debug)]
pub struct RefererPolicy<S> {
    inner: S,
    config: RefererPolicyLayer,
}

impl<S: RouteAware> RouteAware for RefererPolicy<S> {}

impl<S, B, R> Service<Request<B>> for RefererPolicy<S>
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
