//! Obeys robots.txt, and passes its `Crawl-delay` to a `SlotLayer` beneath.
//!
//! Each origin's file is fetched once a day, through the layers beneath, with its own retries and
//! redirects and on the route of the request that needed it. A 4xx allows everything. While it answers
//! 429 or 5xx, or not at all, the origin's requests fail unsent, and it is asked again a minute later.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::robots::RobotsLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/robots.txt", "User-agent: shopbot\nDisallow: /cart");
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().layer(RobotsLayer::new().user_agent("shopbot")).slot().service(client);
//! let error = stack.oneshot(get("http://shop.example/cart")?).await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::RobotsForbidden);
//! # Ok(()) }
//! ```

mod rules;

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use foldhash::HashMap;
use http::{HeaderValue, Request, Response, header::USER_AGENT};
use http_body::Body;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};
use tower::{Layer, Service, ServiceExt};
use url::Url;

pub use self::rules::RobotsTxt;
use crate::{
    BoxError, Error, ErrorKind, Meta, Replay, RequestExt,
    follow::Head,
    future::{Detour, Refusable, detach},
    gather::Gather,
    key,
    meta::{Owner, Owners},
    redirect::RedirectLayer,
    retry::RetryLayer,
    route::RouteAware,
    trip::{self, Trip},
    urls,
};

key!(
    /// Skips the check, and the fetch.
    pub DontObeyRobotsTxt, "dont_obey_robotstxt", bool
);

/// Refuses what robots.txt forbids, with [`ErrorKind::RobotsForbidden`]. Clones share what they have fetched.
#[derive(Clone, Debug)]
pub struct RobotsLayer(Arc<Config>);

#[derive(Clone, Debug)]
struct Config {
    user_agent: Option<String>,
    max_crawl_delay: Duration,
    retry: RetryLayer,
    known: Arc<Mutex<Known>>,
}

/// Past this many origins, half are forgotten, and fetched again if they are needed.
const MOST_ORIGINS: usize = 100_000;

type Known = HashMap<String, Arc<OnceCell<Answer>>>;

struct Answer {
    rules: Result<RobotsTxt, Error>,
    /// The request's `proxy`. A failure on one route says nothing about another.
    proxy: Option<Value>,
    until: Instant,
}

impl std::fmt::Debug for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Answer").field("available", &self.rules.is_ok()).finish_non_exhaustive()
    }
}

impl RobotsLayer {
    /// Rules are chosen by each request's `User-Agent`.
    pub fn new() -> Self {
        let max_crawl_delay = Duration::from_secs(300);
        Self(Arc::new(Config {
            user_agent: None,
            max_crawl_delay,
            retry: RetryLayer::new(),
            known: Arc::default(),
        }))
    }

    /// Chooses rules by this name instead.
    #[must_use]
    pub fn user_agent(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).user_agent = Some(name.into());
        self
    }

    /// The longest `Crawl-delay` that is honoured in full. The default is five minutes; zero ignores it.
    #[must_use]
    pub fn max_crawl_delay(mut self, longest: Duration) -> Self {
        Arc::make_mut(&mut self.0).max_crawl_delay = longest;
        self
    }

    /// How the request for robots.txt is retried.
    #[must_use]
    pub fn retry(mut self, retry: RetryLayer) -> Self {
        Arc::make_mut(&mut self.0).retry = retry;
        self
    }
}

impl Config {
    /// The URL and the answer for its origin, which may be yet to come; `None` if the request is exempt.
    #[allow(clippy::type_complexity)]
    fn lookup<B>(
        &self,
        request: &mut Request<B>,
    ) -> Result<Option<(Arc<Url>, Arc<OnceCell<Answer>>)>, Error> {
        Trip::enter(request, Owner::Robots).must_precede(
            Owner::Robots,
            &[Owner::Slot],
            "Crawl-delay would be ignored",
        )?;
        let url = request.url()?;
        if trip::is_set(request, DontObeyRobotsTxt)? || !urls::is_http(&url) {
            return Ok(None);
        }
        let (origin, now) = (urls::origin(&url), Instant::now());
        let holds = |answer: &Answer| {
            answer.until > now && (answer.rules.is_ok() || answer.proxy == proxy_of(request))
        };
        let origins = &mut *self.known.lock();
        let cell =
            origins.get(&*origin).filter(|cell| cell.get().is_none_or(holds)).cloned().unwrap_or_else(|| {
                if origins.len() >= MOST_ORIGINS {
                    // One that a request holds may be on its way.
                    origins.retain(|_, cell| Arc::strong_count(cell) > 1 || fastrand::bool());
                }
                Arc::clone(origins.entry(origin.into_owned()).insert_entry(Arc::default()).get())
            });
        Ok(Some((url, cell)))
    }

    fn judge<B>(&self, answer: &Answer, url: &Url, request: &mut Request<B>) -> Result<(), Error> {
        let own = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok());
        let agent = self.user_agent.as_deref().or(own).unwrap_or_default();
        let refusal = match answer.rules.as_ref().map(|rules| rules.judge(agent, url)) {
            Ok((true, crawl_delay)) => {
                let crawl_delay = crawl_delay.map(|delay| delay.min(self.max_crawl_delay));
                tracing::debug!(agent, ?crawl_delay, "robots.txt allows it");
                #[cfg(feature = "slot")]
                {
                    Trip::of(request).crawl_delay = crawl_delay;
                }
                return Ok(());
            }
            Ok(_) => Error::new(ErrorKind::RobotsForbidden, "forbidden by robots.txt"),
            Err(cause) => Error::new(ErrorKind::RobotsForbidden, "not sent, since robots.txt is unavailable")
                .caused_by(cause.summary()),
        };
        tracing::debug!(agent, "{refusal}");
        request.meta().count(format_args!("robotstxt/forbidden"), 1);
        Err(refusal)
    }

    /// An error is about this one request, and is not remembered for the origin.
    async fn fetch<S, B, R>(&self, inner: S, ask: Ask, url: &Url) -> Result<Answer, Error>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
        B: Replay,
        R: Body<Error: Into<BoxError>>,
    {
        let Ask { meta, trip, user_agent, proxy } = ask;
        let mut request = Request::new(B::default());
        request.extensions_mut().insert(meta.share());
        request.extensions_mut().insert(trip);
        request.headers_mut().extend(user_agent.map(|agent| (USER_AGENT, agent)));
        request.set_url(urls::parse(&format!("{}/robots.txt", urls::origin(url)))?)?;
        tracing::debug!(origin = %urls::origin(url), "fetching robots.txt");
        meta.count(format_args!("robotstxt/request_count"), 1);
        let result = RedirectLayer::new().layer(self.retry.layer(inner)).oneshot(request).await;
        let status = Head::of(&result).map(|head| head.status);
        if let Some(status) = status {
            meta.count(format_args!("robotstxt/response_count"), 1);
            meta.count(format_args!("robotstxt/response_status_count/{}", status.as_u16()), 1);
        }
        let rules = match (status, result.map(Response::into_body)) {
            (Some(status), _) if crate::error::is_unavailable(status) => Err(Error::for_status(status)),
            (Some(status), Ok(body)) if status.is_success() => {
                let (mut body, mut gather) = (pin!(body), Gather::default());
                let read = std::future::poll_fn(|cx| gather.poll(body.as_mut(), rules::MOST_BYTES, cx)).await;
                read.map(|_| RobotsTxt::parse(&gather.take()))
            }
            (None, Err(error)) if error.kind().is_transient() => Err(error),
            (None, Err(error)) => match error.kind() {
                // The RFC treats an endless redirect as it does a 404; an offline cache has nothing to obey.
                ErrorKind::TooManyRedirects | ErrorKind::CacheMiss => Ok(RobotsTxt::default()),
                ErrorKind::InvalidRequest | ErrorKind::ForbiddenAddress => return Err(error),
                _ => Err(error),
            },
            _ => Ok(RobotsTxt::default()),
        };
        if let Err(error) = &rules {
            meta.count(format_args!("robotstxt/exception_count/{}", error.kind()), 1);
        }
        let until = Instant::now() + Duration::from_secs(if rules.is_ok() { 24 * 3600 } else { 60 });
        Ok(Answer { rules, proxy, until })
    }
}

fn proxy_of<B>(request: &Request<B>) -> Option<Value> {
    request.extensions().get::<Meta>()?.get_json("proxy")
}

/// What the request for robots.txt keeps of the request that needs it.
struct Ask {
    meta: Meta,
    trip: Trip,
    user_agent: Option<HeaderValue>,
    proxy: Option<Value>,
}

impl Ask {
    fn for_request<B>(request: &mut Request<B>) -> Self {
        let trip = Trip::of(request);
        let excused = Owners(trip.excused.0 | trip.passed.0);
        let trip =
            Trip { excused, route: trip.route.clone(), source: trip.source.clone(), ..Trip::default() };
        let (user_agent, proxy) = (request.headers().get(USER_AGENT).cloned(), proxy_of(request));
        Self { meta: request.meta().for_side_request(), trip, user_agent, proxy }
    }
}

impl Default for RobotsLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for RobotsLayer {
    type Service = Robots<S>;

    fn layer(&self, inner: S) -> Robots<S> {
        Robots { inner, config: self.clone() }
    }
}

/// The service of [`RobotsLayer`].
#[derive(Clone, Debug)]
pub struct Robots<S> {
    inner: S,
    config: RobotsLayer,
}

impl<S: RouteAware> RouteAware for Robots<S> {}

impl<S, B, R> Service<Request<B>> for Robots<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone + Send + 'static,
    S::Future: Send,
    B: Replay + Send + 'static,
    R: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Detour<Refusable<S::Future>, Result<Response<R>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let verdict = match self.config.0.lookup(&mut request) {
            Ok(Some((url, cell))) => match cell.get() {
                Some(answer) => self.config.0.judge(answer, &url, &mut request),
                None => {
                    let (config, inner) = (Arc::clone(&self.config.0), detach(&mut self.inner));
                    let future = async move {
                        let (ask, fetcher) = (Ask::for_request(&mut request), inner.clone());
                        let answer = cell.get_or_try_init(|| config.fetch(fetcher, ask, &url)).await;
                        let verdict = answer.and_then(|answer| config.judge(answer, &url, &mut request));
                        verdict.map_err(|error| trip::refuse(&request, error))?;
                        inner.oneshot(request).await.map_err(Error::wrap)
                    };
                    return Detour::Boxed { future: Box::pin(future) };
                }
            },
            exempt => exempt.map(drop),
        };
        Detour::Direct { future: Refusable::call(&mut self.inner, request, |_| verdict) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_100_000_origins_about_half_are_forgotten() {
        let RobotsLayer(config) = RobotsLayer::new();
        config.known.lock().extend((1..100_000).map(|n| (n.to_string(), Arc::default())));
        let known_after = |url| {
            config.lookup(&mut crate::get(url).unwrap()).unwrap();
            config.known.lock().len()
        };
        assert_eq!(known_after("http://a.test/"), 100_000);
        assert!((45_000..55_000).contains(&known_after("http://b.test/")));
    }
}
