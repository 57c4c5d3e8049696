//! Repeats a request that failed, with back-off, and waits as long as `Retry-After` says.
//!
//! A POST or PATCH is repeated only if it was never sent, unless [`RetryLayer::any_method`] is set. A
//! body that cannot be replayed is sent once. Put `ReadBodyLayer` beneath this one to repeat a request
//! whose body is cut or stalls, since that comes after the response's head.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::retry::RetryLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::status(503).then("captcha").then("tea"));
//! # let client = Client::builder().connector(server.connector()).build();
//! let is_blocked = |response: &http::Response<FullBody>| response.body().text().contains("captcha");
//! let retry = RetryLayer::new().times(5).when(is_blocked);
//! let stack = ServiceBuilder::new().layer(retry).read_body().service(client);
//! assert_eq!(stack.oneshot(get("http://shop.example/")?).await?.body().text(), "tea");
//! # Ok(()) }
//! ```

use std::{fmt, sync::Arc, time::Duration};

use http::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use tower::Layer;

use crate::{
    Classifier, Error, ErrorKind, Meta, error,
    follow::{Attempt, Follow, FollowUp, Head, Policy},
    key,
    meta::Owner,
    retry_after,
};

key!(
    /// No retry, for a status or an error.
    pub DontRetry, "dont_retry", bool
);
key!(
    /// The extra attempts allowed; 0 is none.
    pub MaxRetryTimes, "max_retry_times", u32
);
key!(
    /// What each retry adds to the priority, in a crawler.
    pub PriorityAdjust, "priority_adjust", i32
);
key!(
    /// The level of the line that is logged when the retries run out.
    pub GiveUpLogLevel, "give_up_log_level", LogLevel
);
key!(
    /// The retries so far, across redirects.
    pub RetryTimes, "retry_times", u32
);

/// A log level. JSON may give one of Python's names, in any case, or its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE", try_from = "serde_json::Value")]
pub enum LogLevel {
    /// `DEBUG`, 10
    Debug,
    /// `INFO`, 20
    Info,
    /// `WARNING`, 30
    Warning,
    /// `ERROR` or `CRITICAL`, 40 or 50
    Error,
}

impl TryFrom<serde_json::Value> for LogLevel {
    type Error = &'static str;

    fn try_from(level: serde_json::Value) -> Result<Self, &'static str> {
        match (level.as_u64(), level.as_str().map(str::to_ascii_uppercase).as_deref()) {
            (Some(..20), _) | (_, Some("DEBUG")) => Ok(Self::Debug),
            (Some(20..30), _) | (_, Some("INFO")) => Ok(Self::Info),
            (Some(30..40), _) | (_, Some("WARNING" | "WARN")) => Ok(Self::Warning),
            (Some(40..), _) | (_, Some("ERROR" | "CRITICAL")) => Ok(Self::Error),
            _ => Err("expected DEBUG, INFO, WARNING, ERROR or CRITICAL"),
        }
    }
}

/// The caller's own reason to retry a response; see [`RetryLayer::when`].
pub trait Predicate<B> {
    /// Whether the response is a failure.
    fn is_failure(&self, response: &Response<B>) -> bool;
}

impl<B> Predicate<B> for () {
    fn is_failure(&self, _: &Response<B>) -> bool {
        false
    }
}

impl<B, F: Fn(&Response<B>) -> bool> Predicate<B> for F {
    fn is_failure(&self, response: &Response<B>) -> bool {
        self(response)
    }
}

/// Retries twice, after about 0.5 s and 1 s, on network errors and on status 408, 429, 500, 502, 503,
/// 504, 522 and 524.
#[derive(Clone)]
pub struct RetryLayer<P = ()> {
    config: Config,
    predicate: P,
}

#[derive(Clone, Debug)]
struct Config {
    times: u32,
    codes: Arc<[u16]>,
    /// The lowest of them, which settles a success at a glance.
    lowest_code: u16,
    priority_adjust: i32,
    give_up_level: LogLevel,
    backoff: Duration,
    max_backoff: Duration,
    jitter: f64,
    max_retry_after: Duration,
    deadline: Option<Duration>,
    any_method: bool,
    classifier: Option<Classifier>,
}

/// The service of [`RetryLayer`].
pub type Retry<S, P = ()> = Follow<S, RetryLayer<P>>;

impl RetryLayer {
    /// The defaults.
    pub fn new() -> Self {
        let config = Config {
            times: 2,
            codes: retry_after::RETRIED_STATUSES.into(),
            lowest_code: retry_after::RETRIED_STATUSES.into_iter().min().unwrap_or(u16::MAX),
            priority_adjust: -1,
            give_up_level: LogLevel::Error,
            backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(60),
            jitter: 0.5,
            max_retry_after: retry_after::DEFAULT_CAP,
            deadline: None,
            any_method: false,
            classifier: None,
        };
        Self { config, predicate: () }
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> RetryLayer<P> {
    /// The extra attempts allowed.
    #[must_use]
    pub fn times(mut self, times: u32) -> Self {
        self.config.times = times;
        self
    }

    /// The statuses to retry.
    #[must_use]
    pub fn http_codes(mut self, codes: impl IntoIterator<Item = u16>) -> Self {
        self.config.codes = codes.into_iter().collect();
        self.config.lowest_code = self.config.codes.iter().copied().min().unwrap_or(u16::MAX);
        self
    }

    /// What each retry adds to the priority, in a crawler. The default is -1.
    #[must_use]
    pub fn priority_adjust(mut self, adjust: i32) -> Self {
        self.config.priority_adjust = adjust;
        self
    }

    /// The level of the line that is logged when the retries run out. The default is an error.
    #[must_use]
    pub fn give_up_log_level(mut self, level: LogLevel) -> Self {
        self.config.give_up_level = level;
        self
    }

    /// The wait before the first retry, which doubles for each later one. Zero is no wait.
    #[must_use]
    pub fn backoff(mut self, first: Duration) -> Self {
        self.config.backoff = first;
        self
    }

    /// Where the doubling stops. The default is a minute.
    #[must_use]
    pub fn max_backoff(mut self, longest: Duration) -> Self {
        self.config.max_backoff = longest;
        self
    }

    /// The share, from 0 to 1, by which a wait is made longer or shorter at random. The default is 0.5.
    #[must_use]
    pub fn jitter(mut self, share: f64) -> Self {
        self.config.jitter = share;
        self
    }

    /// The longest `Retry-After` that is honoured in full. The default is five minutes.
    #[must_use]
    pub fn max_retry_after(mut self, longest: Duration) -> Self {
        self.config.max_retry_after = longest;
        self
    }

    /// A limit on all the attempts and waits of one request together.
    #[must_use]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.config.deadline = Some(limit);
        self
    }

    /// Also repeats a POST or PATCH that the server may have acted on, as Scrapy does.
    #[must_use]
    pub fn any_method(mut self, any: bool) -> Self {
        self.config.any_method = any;
        self
    }

    /// Says what the errors of another client mean. An error that it does not know counts as a network
    /// failure after the request was sent.
    #[must_use]
    pub fn classifier(mut self, classifier: Classifier) -> Self {
        self.config.classifier = Some(classifier);
        self
    }

    /// Also retries the responses for which `is_failure` is true, such as a 200 that is a block page. If
    /// the last attempt is one too, the request fails with [`ErrorKind::Blocked`].
    pub fn when<F>(self, is_failure: F) -> RetryLayer<F> {
        RetryLayer { config: self.config, predicate: is_failure }
    }
}

impl<P> fmt::Debug for RetryLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RetryLayer").field(&self.config).finish()
    }
}

impl<S, P: Clone> Layer<S> for RetryLayer<P> {
    type Service = Retry<S, P>;

    fn layer(&self, inner: S) -> Retry<S, P> {
        Follow::new(inner, self.clone())
    }
}

impl<B, P: Predicate<B>> Policy<B> for RetryLayer<P> {
    const OWNER: Owner = Owner::Retry;

    fn deadline(&self) -> Option<Duration> {
        self.config.deadline
    }

    fn check(&self, meta: &Meta) -> Result<(), Error> {
        meta.get(DontRetry)
            .and(meta.get(MaxRetryTimes))
            .and(meta.get(PriorityAdjust))
            .and(meta.get(GiveUpLogLevel))
            .map(drop)
    }

    #[inline]
    fn judge(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<B>, Error>,
    ) -> Result<Option<FollowUp>, Error> {
        if let Ok(response) = result
            && !self.config.lists(response.status())
            && !self.predicate.is_failure(response)
        {
            return Ok(None);
        }
        self.config.judge_failure(attempt, result)
    }
}

impl Config {
    #[inline]
    fn lists(&self, status: StatusCode) -> bool {
        status.as_u16() >= self.lowest_code && self.codes.contains(&status.as_u16())
    }

    /// Judges an error, a listed status, or a response that the predicate has rejected.
    #[cold]
    fn judge_failure<B>(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<B>, Error>,
    ) -> Result<Option<FollowUp>, Error> {
        if let (Err(error), Some(classifier)) = (&mut *result, self.classifier) {
            error.reclassify(classifier);
        }
        match (Head::of(result), &*result) {
            (Some(head), _) if self.lists(head.status) => {
                let asked = retry_after::wait(head.status, head.headers, self.max_retry_after);
                self.retry(attempt, &error::status_text(head.status), true, asked)
            }
            (_, Ok(_)) => {
                let blocked = || Error::new(ErrorKind::Blocked, "the retry predicate rejected the response");
                self.retry(attempt, ErrorKind::Blocked.as_str(), true, None)?.ok_or_else(blocked).map(Some)
            }
            (_, Err(error)) if error.kind().is_transient() => {
                self.retry(attempt, error.kind().as_str(), !error.kind().is_unsent(), None)
            }
            _ => Ok(None),
        }
    }

    #[cold]
    fn retry(
        &self,
        attempt: &mut Attempt,
        reason: &str,
        sent: bool,
        asked: Option<Duration>,
    ) -> Result<Option<FollowUp>, Error> {
        let meta = attempt.meta().share();
        meta.blame();
        let harmless = !sent || self.any_method || attempt.method().is_idempotent();
        if meta.get(DontRetry)? == Some(true) || !harmless || !attempt.is_replayable() {
            tracing::debug!(reason, harmless, replayable = attempt.is_replayable(), "not retrying");
            return Ok(None);
        }
        let done = meta.get(RetryTimes)?.unwrap_or(0);
        let backoff = self.backoff.saturating_mul(1 << done.min(31)).min(self.max_backoff);
        let backoff = crate::jitter::spread(backoff, crate::jitter::factor(self.jitter));
        // In a crawler the whole slot waits for `Retry-After`, and this request keeps its place in it.
        let delay = asked.filter(|_| !attempt.is_deferred()).map_or(backoff, |asked| asked.max(backoff));
        if done >= meta.get(MaxRetryTimes)?.unwrap_or(self.times) || !attempt.has_time_for(delay) {
            meta.count(format_args!("retry/max_reached"), 1);
            let line =
                format!("gave up on {} after {} attempts: {reason}", attempt.shown(), u64::from(done) + 1);
            match meta.get(GiveUpLogLevel)?.unwrap_or(self.give_up_level) {
                LogLevel::Debug => tracing::debug!("{line}"),
                LogLevel::Info => tracing::info!("{line}"),
                LogLevel::Warning => tracing::warn!("{line}"),
                LogLevel::Error => tracing::error!("{line}"),
            }
            return Ok(None);
        }
        meta.set(RetryTimes, done + 1);
        meta.count(format_args!("retry/count"), 1);
        meta.count(format_args!("retry/reason_count/{reason}"), 1);
        tracing::debug!(reason, retry_times = done + 1, ?delay, "retrying");
        let priority_adjust = meta.get(PriorityAdjust)?.unwrap_or(self.priority_adjust);
        Ok(Some(FollowUp {
            delay,
            priority_adjust,
            outage: false,
            #[cfg(feature = "url")]
            hop: None,
        }))
    }
}
