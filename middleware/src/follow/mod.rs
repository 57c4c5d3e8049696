//! The one driver behind every layer that repeats a request.
//!
//! Retries, redirects and meta refreshes are each a [`Policy`] that looks at a result and may return
//! an edit, a [`FollowUp`]. [`Follow`] applies it and loops in place. For a request that has been
//! [deferred](crate::RequestExt::defer) it hands the edit back instead, so that a crawler can queue the
//! request again: a waiting retry then holds no slot, and each hop passes the crawler's filters.

mod attempt;
#[cfg(feature = "url")]
mod hop;
mod service;
mod spare;

use std::time::Duration;

use http::{Extensions, HeaderMap, Response, StatusCode};

#[cfg(feature = "url")]
pub use self::hop::{
    DontRedirect, Hop, Hops, Reason, RedirectReasons, RedirectTimes, RedirectTtl, RedirectUrls,
};
pub use self::{
    attempt::Attempt,
    service::{Follow, ResponseFuture},
};
use crate::{Error, Meta, meta::Owner};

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
