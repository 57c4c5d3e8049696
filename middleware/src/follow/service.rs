//! The service that applies a policy's edits, in place or by handing them back.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Request, Response};
use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{Attempt, FollowUp, Head, Policy, spare::Spare};
use crate::{
    BoxError, Error, ErrorKind, Meta, Replay, ext,
    meta::{DownloadFlags, Owner},
    trip::{self, Trip},
};

/// A service that repeats requests as its [`Policy`] says.
///
/// Later attempts go through clones of the inner service as it was at the first call, so state that they
/// must see, such as a token, has to be shared between its clones.
#[derive(Debug)]
pub struct Follow<S, P> {
    inner: S,
    shared: Arc<Shared<S, P>>,
}

#[derive(Debug)]
struct Shared<S, P> {
    policy: P,
    /// What a second attempt clones its service from, so that a first attempt need not clone one.
    /// The lock spares `S` from having to be `Sync`.
    inner: OnceLock<Mutex<S>>,
}

impl<S, P> Follow<S, P> {
    /// Wraps `inner`.
    pub fn new(inner: S, policy: P) -> Self {
        Self { inner, shared: Arc::new(Shared { policy, inner: OnceLock::new() }) }
    }
}

impl<S: Clone, P> Clone for Follow<S, P> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: Arc::clone(&self.shared) }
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

    #[inline(always)]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (inner, shared) = (&mut self.inner, &self.shared);
        // With no extensions there is no key to own and no layer above, and making some would cost more than the rest.
        let (in_place, refusal) = match request.extensions().is_empty() {
            true => (true, None),
            false => {
                let refusal = check(&shared.policy, &mut request).err();
                (!Trip::is_deferred(&request), refusal.map(|error| trip::refuse(&request, error)))
            }
        };
        if in_place {
            shared.inner.get_or_init(|| Mutex::new(inner.clone()));
        }
        let deadline = shared.policy.deadline().filter(|_| in_place).and_then(start_timer);
        let spare = in_place.then(|| Spare::of(&request));
        let replayable = spare.as_ref().is_none_or(|spare| spare.body.is_some());
        ResponseFuture {
            attempt: Attempt::new(&request, replayable, deadline.as_ref().map(|timer| timer.deadline())),
            call: if refusal.is_none() { Some(inner.call(request)) } else { None },
            shared: Arc::clone(shared),
            again: None,
            refusal,
            spare,
            deadline,
        }
    }
}

#[cold]
fn start_timer(limit: Duration) -> Option<Pin<Box<Sleep>>> {
    Instant::now().checked_add(limit).map(|at| Box::pin(tokio::time::sleep_until(at)))
}

#[inline]
fn check<P: Policy<R>, R, B>(policy: &P, request: &mut Request<B>) -> Result<(), Error> {
    let above = Trip::enter(request, P::OWNER);
    if P::OWNER == Owner::Redirect && !Trip::is_deferred(request) {
        let each_hop = [
            Owner::Offsite,
            Owner::Robots,
            Owner::Auth,
            Owner::Cookies,
            Owner::Proxy,
            Owner::Slot,
            Owner::S3,
        ];
        above.must_precede(P::OWNER, &each_hop, "it would judge only the first hop of a redirect")?;
    }
    request.extensions().get().map_or(Ok(()), |meta| policy.check(meta))
}

/// The attempts after the first.
struct Again<S, B> {
    inner: S,
    /// The next attempt, and the wait before it.
    next: Option<Request<B>>,
    pause: Option<Pin<Box<Sleep>>>,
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
        // Absent if the request is deferred.
        spare: Option<Spare<B>>,
        deadline: Option<Pin<Box<Sleep>>>,
        again: Option<Box<Again<S, B>>>,
        shared: Arc<Shared<S, P>>,
    }
}

impl<S, P, B, R> ResponseFuture<S, P, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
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
        let Some(request) = again.next.take() else { return Poll::Pending };
        let replayable = this.spare.insert(Spare::of(&request)).body.is_some();
        *this.attempt = Attempt::new(&request, replayable, this.attempt.deadline);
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
        let (Some(spare), Some(inner)) = (this.spare.take(), this.shared.inner.get()) else {
            let by_status = Head::of(&result).map(|head| crate::error::is_unavailable(head.status));
            let outage = by_status.unwrap_or_else(|| result.as_ref().is_err_and(Error::is_outage));
            let deferred = Error::deferred(FollowUp { outage, ..follow_up });
            return Err(result.err().into_iter().fold(deferred, Error::caused_by));
        };
        let first = || Box::new(Again { inner: inner.lock().clone(), next: None, pause: None });
        let again = this.again.get_or_insert_with(first);
        let request = again.next.insert(spare.into_request(this.attempt));
        #[cfg(feature = "url")]
        match &follow_up.hop {
            Some(hop) => hop.apply(request)?,
            None if Trip::of(request).passed.contains(Owner::Redirect) => {}
            None => super::hop::forget_chain(this.attempt.meta())?,
        }
        Trip::enter(request, P::OWNER);
        again.pause = (!follow_up.delay.is_zero()).then(|| Box::pin(tokio::time::sleep(follow_up.delay)));
        Ok(())
    }

    fn poll_deadline(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Error> {
        let deadline = self.project().deadline.as_mut();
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
        if let (Some(_), super::attempt::Target::Url(url)) = (&self.again, &self.attempt.target) {
            let arrival = || ext::Arrival { url: Arc::clone(url), public: crate::address::looks_public(url) };
            response.extensions_mut().get_or_insert_with(arrival);
        }
    }
}

impl<S, P, B, R> Future for ResponseFuture<S, P, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
    P: Policy<R>,
    B: Replay,
{
    type Output = Result<Response<R>, Error>;

    #[inline(always)]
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
            match (this.shared.policy.judge(this.attempt, &mut result), &mut result) {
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
