//! The one driver behind every layer that repeats a request.
//!
//! Retries, redirects and meta refreshes are each a [`Policy`] that looks at a result and may return
//! an edit, a [`FollowUp`]. [`Follow`] applies it and loops in place. For a request that has been
//! [deferred](crate::RequestExt::defer) it hands the edit back instead, so that a crawler can queue the
//! request again: a waiting retry then holds no slot, and each hop passes the crawler's filters.

#[cfg(feature = "url")]
mod hop;
mod spare;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri};
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep};
use tower::Service;

#[cfg(feature = "url")]
pub use self::hop::{
    DontRedirect, Hop, Hops, Reason, RedirectReasons, RedirectTimes, RedirectTtl, RedirectUrls,
};
use self::spare::Spare;
use crate::{
    BoxError, Error, ErrorKind, Meta, Replay, ext,
    meta::{DownloadFlags, Owner},
    trip::{self, Trip},
};

/// An edit that turns a request into its next attempt.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FollowUp {
    /// How long to wait first.
    pub delay: Duration,
    /// What to add to the priority, in a crawler.
    pub priority_adjust: i32,
    /// Whether the attempt failed as it would if the host were away; see [`Error::is_outage`].
    pub outage: bool,
    /// Where to go instead; `None` repeats the request as it was.
    #[cfg(feature = "url")]
    pub hop: Option<Hop>,
}

/// Decides whether a result is final.
pub trait Policy<B> {
    /// The layer whose keys this policy reads.
    const OWNER: Owner;

    /// How long all the attempts and waits together may take, when looping in place.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Reads the policy's keys before anything is sent, so that a bad one fails at once.
    ///
    /// # Errors
    /// If a key has the wrong type.
    fn check(&self, _meta: &Meta) -> Result<(), Error> {
        Ok(())
    }

    /// Returns the edit for another attempt, or `None` to let the result stand.
    ///
    /// # Errors
    /// An error takes the place of the result.
    fn judge(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<B>, Error>,
    ) -> Result<Option<FollowUp>, Error>;
}

/// The request that a [`Policy`] is judging.
#[derive(Debug)]
pub struct Attempt {
    method: Method,
    meta: Option<Meta>,
    target: Target,
    replayable: bool,
    deferred: bool,
    deadline: Option<Instant>,
    #[cfg(feature = "url")]
    source: Option<Arc<crate::Source>>,
}

/// The URL is parsed only if somebody has done so already, or once a policy needs it.
enum Target {
    Uri(Uri),
    #[cfg(feature = "url")]
    Url(Arc<crate::Url>),
}

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Uri(uri) => f.write_str(&crate::error::printable_url(&uri.to_string())),
            #[cfg(feature = "url")]
            Self::Url(url) => f.write_str(&crate::urls::printable(url)),
        }
    }
}

impl Attempt {
    #[inline]
    fn new<B>(request: &Request<B>, replayable: bool, deadline: Option<Instant>) -> Self {
        let trip = request.extensions().get::<Trip>();
        #[cfg(feature = "url")]
        let target = trip.and_then(|_| ext::known_url(request)).cloned().map(Target::Url);
        #[cfg(not(feature = "url"))]
        let target = None;
        Self {
            method: request.method().clone(),
            meta: request.extensions().get().map(Meta::share),
            target: Option::unwrap_or_else(target, || Target::Uri(request.uri().clone())),
            replayable,
            deferred: trip.is_some_and(|trip| trip.deferred),
            deadline,
            #[cfg(feature = "url")]
            source: trip.and_then(|trip| trip.source.clone()),
        }
    }

    /// The request's method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The request's keys, which are made on first use.
    pub fn meta(&mut self) -> &Meta {
        self.meta.get_or_insert_default()
    }

    /// The request's URL.
    ///
    /// # Errors
    /// If its `Uri` is not absolute.
    #[cfg(feature = "url")]
    pub fn url(&self) -> Result<Arc<crate::Url>, Error> {
        match &self.target {
            Target::Uri(uri) => crate::urls::from_uri(uri).map(Arc::new),
            Target::Url(url) => Ok(Arc::clone(url)),
        }
    }

    /// The URL as it may be printed.
    pub(crate) fn shown(&self) -> String {
        format!("{:?}", self.target)
    }

    /// Names this request in an error.
    #[cold]
    fn label(&self, error: Error) -> Error {
        error.at(self.shown()).with_meta(self.meta.as_ref())
    }

    /// Whether the body can be sent again.
    pub fn is_replayable(&self) -> bool {
        self.replayable
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.deferred
    }

    /// Whether a wait would end before the deadline.
    pub(crate) fn has_time_for(&self, wait: Duration) -> bool {
        self.deadline.is_none_or(|deadline| wait < deadline.saturating_duration_since(Instant::now()))
    }
}

/// The status, headers and extensions of a response.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Head<'a> {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: &'a HeaderMap,
    /// Its extensions.
    pub extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    /// The head of a result, even if a layer beneath has turned its status into an error.
    #[inline]
    pub fn of<B>(result: &'a Result<Response<B>, Error>) -> Option<Self> {
        fn head<B>(response: &Response<B>) -> Head<'_> {
            Head { status: response.status(), headers: response.headers(), extensions: response.extensions() }
        }
        match result {
            Ok(response) => Some(head(response)),
            Err(error) => error.response().map(head),
        }
    }
}

/// A service that repeats requests as its [`Policy`] says.
#[derive(Debug)]
pub struct Follow<S, P> {
    inner: S,
    policy: Arc<P>,
}

impl<S, P> Follow<S, P> {
    /// Wraps `inner`.
    pub fn new(inner: S, policy: P) -> Self {
        Self { inner, policy: Arc::new(policy) }
    }
}

impl<S: Clone, P> Clone for Follow<S, P> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), policy: Arc::clone(&self.policy) }
    }
}

#[cfg(feature = "url")]
impl<S: crate::route::RouteAware, P> crate::route::RouteAware for Follow<S, P> {}

impl<S, P, B, R> Service<Request<B>> for Follow<S, P>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
    P: Policy<R>,
    B: Replay,
{
    type Response = Response<R>;
    type Error = Error;
    type Future = ResponseFuture<S, P, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let refusal = check(&*self.policy, &mut request).err().map(|error| trip::refuse(&request, error));
        let mut attempt = Attempt::new(&request, true, None);
        let again = (!attempt.deferred).then(|| {
            let spare = Spare::of(&request);
            attempt.replayable = spare.body.is_some();
            let deadline = self.policy.deadline().and_then(start_timer);
            attempt.deadline = deadline.as_ref().map(|timer| timer.deadline());
            Box::new(Again {
                inner: self.inner.clone(),
                spare,
                next: None,
                pause: None,
                deadline,
                repeated: false,
            })
        });
        let policy = Arc::clone(&self.policy);
        match refusal {
            None => ResponseFuture { call: Some(self.inner.call(request)), refusal, attempt, again, policy },
            Some(_) => ResponseFuture { call: None, refusal, attempt, again, policy },
        }
    }
}

#[cold]
fn start_timer(limit: Duration) -> Option<Pin<Box<Sleep>>> {
    Instant::now().checked_add(limit).map(|at| Box::pin(tokio::time::sleep_until(at)))
}

#[inline]
fn check<P: Policy<R>, R, B>(policy: &P, request: &mut Request<B>) -> Result<(), Error> {
    // With no extensions there is no key to own and no layer above, and making some would cost more than the rest.
    if request.extensions().is_empty() {
        return Ok(());
    }
    let trip = Trip::enter(request, P::OWNER);
    if P::OWNER == Owner::Redirect && !trip.deferred {
        let each_hop = [
            Owner::Offsite,
            Owner::Robots,
            Owner::Auth,
            Owner::Cookies,
            Owner::Proxy,
            Owner::Slot,
            Owner::S3,
        ];
        trip.must_precede(P::OWNER, &each_hop, "it would judge only the first hop of a redirect")?;
    }
    request.extensions().get().map_or(Ok(()), |meta| policy.check(meta))
}

/// What looping in place needs.
struct Again<S, B> {
    inner: S,
    spare: Spare<B>,
    /// The next attempt, and the wait before it.
    next: Option<Box<Request<B>>>,
    pause: Option<Pin<Box<Sleep>>>,
    deadline: Option<Pin<Box<Sleep>>>,
    repeated: bool,
}

pin_project! {
    /// The future of [`Follow`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, P, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        call: Option<S::Future>,
        refusal: Option<Error>,
        attempt: Attempt,
        again: Option<Box<Again<S, B>>>,
        policy: Arc<P>,
    }
}

impl<S, P, B, R> ResponseFuture<S, P, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    P: Policy<R>,
    B: Replay,
{
    /// Starts the next attempt once its wait is over.
    #[cold]
    fn poll_restart(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        if let Some(error) = this.refusal.take() {
            return Poll::Ready(Err(error));
        }
        let Some(again) = this.again else { return Poll::Pending };
        if let Some(pause) = &mut again.pause {
            ready!(pause.as_mut().poll(cx));
        }
        ready!(again.inner.poll_ready(cx)).map_err(Error::wrap)?;
        let Some(request) = again.next.take().map(|request| *request) else { return Poll::Pending };
        again.spare = Spare::of(&request);
        *this.attempt = Attempt::new(&request, again.spare.body.is_some(), this.attempt.deadline);
        this.call.set(Some(again.inner.call(request)));
        Poll::Ready(Ok(()))
    }

    /// Prepares the attempt that follows `result`, or hands the edit back as an error.
    #[cold]
    fn repeat(
        self: Pin<&mut Self>,
        follow_up: FollowUp,
        result: Result<Response<R>, Error>,
    ) -> Result<(), Error> {
        let this = self.project();
        this.attempt.meta().remove(DownloadFlags);
        let Some(again) = this.again else {
            let by_status = Head::of(&result).map(|head| crate::error::is_unavailable(head.status));
            let outage = by_status.unwrap_or_else(|| result.as_ref().is_err_and(Error::is_outage));
            let deferred = Error::deferred(FollowUp { outage, ..follow_up });
            return Err(result.err().into_iter().fold(deferred, Error::caused_by));
        };
        let request = again.next.insert(Box::new(again.spare.take(this.attempt)));
        #[cfg(feature = "url")]
        match &follow_up.hop {
            Some(hop) => hop.apply(request)?,
            None if Trip::of(request).passed.contains(Owner::Redirect) => {}
            None => hop::forget_chain(this.attempt.meta())?,
        }
        Trip::enter(request, P::OWNER);
        again.pause = (!follow_up.delay.is_zero()).then(|| Box::pin(tokio::time::sleep(follow_up.delay)));
        again.repeated = true;
        Ok(())
    }

    fn poll_deadline(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Error> {
        let deadline = self.project().again.as_mut().and_then(|again| again.deadline.as_mut());
        let passed = deadline.map_or(Poll::Pending, |deadline| deadline.as_mut().poll(cx));
        passed.map(|()| Error::new(ErrorKind::Timeout, "the deadline for all attempts passed"))
    }

    /// Gives the final response its keys and its URL.
    #[inline]
    fn describe(&self, response: &mut Response<R>) {
        if let Some(meta) = &self.attempt.meta {
            ext::attach(response, meta);
        }
        #[cfg(feature = "url")]
        if let (Some(Again { repeated: true, .. }), Target::Url(url)) =
            (self.again.as_deref(), &self.attempt.target)
        {
            let arrival = || ext::Arrival { url: Arc::clone(url), public: crate::address::looks_public(url) };
            response.extensions_mut().get_or_insert_with(arrival);
        }
    }
}

impl<S, P, B, R> Future for ResponseFuture<S, P, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    P: Policy<R>,
    B: Replay,
{
    type Output = Result<Response<R>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let error = loop {
            let mut this = self.as_mut().project();
            let mut result = match this.call.as_mut().as_pin_mut().map(|call| call.poll(cx)) {
                Some(Poll::Ready(result)) => result.map_err(Error::wrap),
                Some(Poll::Pending) => break ready!(self.as_mut().poll_deadline(cx)),
                None => match self.as_mut().poll_restart(cx) {
                    Poll::Ready(Ok(())) => continue,
                    Poll::Ready(Err(error)) => break error,
                    Poll::Pending => break ready!(self.as_mut().poll_deadline(cx)),
                },
            };
            // The finished future may hold a permit that the next attempt needs.
            this.call.set(None);
            if this.attempt.meta.is_none() {
                let from_beneath =
                    result.as_ref().map_or_else(Error::meta, |response| response.extensions().get());
                this.attempt.meta = from_beneath.map(Meta::share);
            }
            match (this.policy.judge(this.attempt, &mut result), &mut result) {
                (Ok(None), Ok(response)) => {
                    self.describe(response);
                    return Poll::Ready(result);
                }
                (Ok(None), Err(_)) => return Poll::Ready(result.map_err(|error| self.attempt.label(error))),
                (Err(error), _) => break error,
                (Ok(Some(follow_up)), _) => {
                    if let Err(error) = self.as_mut().repeat(follow_up, result) {
                        break error;
                    }
                }
            }
        };
        Poll::Ready(Err(self.attempt.label(error)))
    }
}
