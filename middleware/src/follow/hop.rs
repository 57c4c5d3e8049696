//! What every kind of redirect has in common: the limits, the record, and the edit of the request.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, Method, Request, header};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Attempt, FollowUp, Head};
use crate::{
    Error, ErrorKind, Meta, RequestExt, Source, credentials, key,
    meta::shared::{DownloadSlot, LeftOrigin},
    urls,
};

key!(
    /// Follows neither `Location` nor a meta refresh.
    pub DontRedirect, "dont_redirect", bool
);
key!(
    /// The hops that are left. It can lower the layer's limit but not raise it.
    pub RedirectTtl, "redirect_ttl", u32
);
key!(
    /// The hops followed so far.
    pub RedirectTimes, "redirect_times", u32
);
key!(
    /// The URLs that redirected, oldest first.
    pub RedirectUrls, "redirect_urls", Vec<String>
);
key!(
    /// Why each hop was made.
    pub RedirectReasons, "redirect_reasons", Vec<Reason>
);

/// Why a hop was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Reason {
    /// A response with this status had a `Location`.
    Status(u16),
    /// Anything else, such as `meta refresh`.
    Other(String),
}

/// The limits on a chain of hops.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Hops {
    /// The most hops in one chain.
    pub max_times: u32,
    /// What each hop adds to the priority, in a crawler.
    pub priority_adjust: i32,
}

impl Default for Hops {
    fn default() -> Self {
        Self { max_times: 20, priority_adjust: 2 }
    }
}

impl Hops {
    /// At most `max_times` hops, of which each adds `priority_adjust` to the priority.
    pub fn new(max_times: u32, priority_adjust: i32) -> Self {
        Self { max_times, priority_adjust }
    }

    /// Records a hop from the response with this `head` and returns its edit, or `None` if the
    /// request may not or cannot go there.
    ///
    /// # Errors
    /// [`ErrorKind::TooManyRedirects`] when no hop is left.
    pub fn follow(
        &self,
        attempt: &mut Attempt,
        head: Head<'_>,
        mut to: Url,
        reason: Reason,
        to_get: bool,
    ) -> Result<Option<FollowUp>, Error> {
        let from = attempt.url()?;
        let can_resend = to_get || attempt.is_replayable();
        let source = Source::new(Arc::clone(&from), head.headers, head.extensions, attempt.source.as_deref());
        let meta = attempt.meta();
        if meta.get(DontRedirect)? == Some(true) || !can_resend {
            tracing::debug!(can_resend, "not following the redirect");
            return Ok(None);
        }
        if to.fragment().is_none() {
            to.set_fragment(from.fragment());
        }
        let to = Arc::new(to);
        if !urls::is_http(&to) || urls::to_uri(&to).is_err() {
            meta.count(format_args!("redirect/unusable_location"), 1);
            tracing::debug!(scheme = to.scheme(), "not following: the target is no usable http(s) URL");
            return Ok(None);
        }
        let times = meta.get(RedirectTimes)?.unwrap_or(0).saturating_add(1);
        let ttl = meta.get(RedirectTtl)?.unwrap_or(self.max_times);
        if ttl == 0 || times > self.max_times {
            meta.count(format_args!("redirect/max_reached"), 1);
            return Err(Error::new(
                ErrorKind::TooManyRedirects,
                format!("gave up after {} redirects", times - 1),
            ));
        }
        tracing::debug!(?reason, to = %urls::printable(&to), to_get, hops_left = ttl - 1, "redirecting");
        let mut chain = meta.get(RedirectUrls)?.unwrap_or_default();
        let mut reasons = meta.get(RedirectReasons)?.unwrap_or_default();
        chain.push(urls::printable(&from).into_owned());
        reasons.push(reason);
        meta.set(RedirectTimes, times);
        meta.set(RedirectTtl, ttl - 1);
        meta.set(RedirectUrls, chain);
        meta.set(RedirectReasons, reasons);
        if urls::origin(&from) != urls::origin(&to) {
            meta.set(LeftOrigin, true);
        }
        // A slot that was filled in belongs to the old host; one that the caller named stays.
        if meta.get(DownloadSlot)?.is_some_and(|slot| Some(&*slot.0) == from.host_str()) {
            meta.remove(DownloadSlot);
        }
        let hop = Hop { url: to, to_get, source: Arc::new(source) };
        Ok(Some(FollowUp { priority_adjust: self.priority_adjust, hop: Some(hop), ..FollowUp::default() }))
    }
}

/// Undoes the record of a chain that is to start again, as it does when retries stand above redirects.
pub(super) fn forget_chain(meta: &Meta) -> Result<(), Error> {
    if let Some((times, ttl)) = meta.get(RedirectTimes)?.zip(meta.get(RedirectTtl)?) {
        meta.set(RedirectTtl, ttl.saturating_add(times));
        meta.remove(RedirectTimes);
        meta.remove(RedirectUrls);
        meta.remove(RedirectReasons);
        meta.remove(LeftOrigin);
    }
    Ok(())
}

/// One step of a redirect.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hop {
    /// Where it goes.
    pub url: Arc<Url>,
    /// Whether the request becomes a GET and loses its body.
    pub to_get: bool,
    /// The response that redirected.
    pub source: Arc<Source>,
}

impl Hop {
    /// Changes the method, and removes the headers that must not make this hop.
    pub fn edit(&self, method: &mut Method, headers: &mut HeaderMap) {
        let (from, to) = (self.source.url(), &*self.url);
        let new_origin = urls::origin(from) != urls::origin(to);
        let goes = |(name, value): &(&HeaderName, &http::HeaderValue)| match **name {
            header::REFERER => true,
            header::COOKIE => from.host_str() != to.host_str() || urls::is_downgrade(from, to),
            header::HOST => new_origin,
            header::TRANSFER_ENCODING => self.to_get,
            _ => {
                self.to_get && name.as_str().starts_with("content-")
                    || new_origin && credentials::is_credential(name, value)
            }
        };
        for name in headers.iter().filter(goes).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            tracing::debug!(header = %name, "removed for this hop");
            headers.remove(name);
        }
        if self.to_get {
            *method = Method::GET;
        }
    }

    pub(super) fn apply<B: Default>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let mut method = request.method().clone();
        self.edit(&mut method, request.headers_mut());
        *request.method_mut() = method;
        if self.to_get {
            *request.body_mut() = B::default();
        }
        request.set_source(Arc::clone(&self.source));
        request.set_url(Arc::clone(&self.url))
    }
}

impl std::fmt::Debug for Hop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hop").field("url", &urls::printable(&self.url)).field("to_get", &self.to_get).finish()
    }
}
