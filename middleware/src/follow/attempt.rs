//! What a policy knows of the request that it judges.

#[cfg(feature = "url")]
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Uri};
use tokio::time::Instant;

use crate::{Error, Meta, trip::Trip};

/// The request that a [`Policy`](super::Policy) is judging.
#[derive(Debug)]
pub struct Attempt {
    pub(super) method: Method,
    pub(super) meta: Option<Meta>,
    pub(super) target: Target,
    pub(super) replayable: bool,
    pub(super) deferred: bool,
    pub(super) deadline: Option<Instant>,
    #[cfg(feature = "url")]
    pub(super) source: Option<Arc<crate::Source>>,
}

/// The URL is parsed only if somebody has done so already, or once a policy needs it.
pub(super) enum Target {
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
    #[inline(always)]
    pub(super) fn new<B>(request: &Request<B>, replayable: bool, deadline: Option<Instant>) -> Self {
        let trip = request.extensions().get::<Trip>();
        #[cfg(feature = "url")]
        let target = trip.and_then(|trip| trip.url_of(request.uri())).cloned().map(Target::Url);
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
    pub(super) fn label(&self, error: Error) -> Error {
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
