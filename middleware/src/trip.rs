//! What the layers of one stack tell each other about a request. It flows downward only, by value, so
//! each hop of a redirect starts afresh.

use http::Request;
#[cfg(feature = "url")]
use {
    crate::{
        Source, Url,
        aim::{Aim, Spot},
        route::Route,
    },
    http::Uri,
    std::sync::Arc,
};

use crate::{
    Error, ErrorKind, Key, Meta,
    meta::{Owner, Owners},
};

#[derive(Clone, Default)]
pub(crate) struct Trip {
    /// The layers that the request has passed.
    pub(crate) passed: Owners,
    /// The layers that count as present although the request has not passed them.
    pub(crate) excused: Owners,
    pub(crate) deferred: bool,
    #[cfg(feature = "url")]
    pub(crate) aim: Option<Aim>,
    #[cfg(feature = "url")]
    pub(crate) source: Option<Arc<Source>>,
    #[cfg(feature = "url")]
    pub(crate) route: Route,
    /// Set by `SizeLimitLayer`, for the layers beneath it that measure a body themselves.
    #[cfg(feature = "url")]
    pub(crate) limits: crate::limits::Limits,
    #[cfg(feature = "slot")]
    pub(crate) crawl_delay: Option<std::time::Duration>,
    #[cfg(feature = "autothrottle")]
    pub(crate) slot: Option<Arc<crate::slot::SlotState>>,
}

impl Trip {
    #[inline]
    pub(crate) fn of<B>(request: &mut Request<B>) -> &mut Self {
        request.extensions_mut().get_or_insert_default()
    }

    #[inline]
    pub(crate) fn is_deferred<B>(request: &Request<B>) -> bool {
        request.extensions().get::<Self>().is_some_and(|trip| trip.deferred)
    }

    /// Records that the request has reached `layer`, and gives the layers above it.
    #[inline]
    pub(crate) fn enter<B>(request: &mut Request<B>, layer: Owner) -> Owners {
        // A plain lookup costs half of what one that may insert does.
        match request.extensions_mut().get_mut::<Self>() {
            Some(trip) => trip.pass(layer),
            None => Self::of(request).pass(layer),
        }
    }

    /// The same, for a layer that has the trip in hand.
    #[inline]
    pub(crate) fn pass(&mut self, layer: Owner) -> Owners {
        let above = self.passed;
        self.passed = above.with(layer);
        above
    }

    /// As [`enter`](Self::enter), with the request's URL, in one look at the extensions.
    #[cfg(feature = "url")]
    #[inline]
    pub(crate) fn enter_at<B>(request: &mut Request<B>, layer: Owner) -> Result<(Owners, Arc<Url>), Error> {
        let spot = Spot::of(request.uri());
        if let Some(trip) = request.extensions_mut().get_mut::<Self>()
            && let Some(url) = trip.aim.as_ref().filter(|aim| aim.is_at(spot)).map(|aim| Arc::clone(&aim.url))
        {
            return Ok((trip.pass(layer), url));
        }
        Ok((Self::enter(request, layer), crate::RequestExt::url(request)?))
    }

    /// The full URL, if it has been parsed and still stands for `now`.
    #[cfg(feature = "url")]
    #[inline]
    pub(crate) fn url_of(&self, now: &Uri) -> Option<&Arc<Url>> {
        self.aim.as_ref().filter(|aim| aim.is_at(Spot::of(now)) || aim.is_spelled(now)).map(|aim| &aim.url)
    }
}

impl Owners {
    /// Refuses a stack in which one of `others` stands above `layer`, given the layers passed so far.
    #[inline]
    pub(crate) fn must_precede(self, layer: Owner, others: &[Owner], harm: &str) -> Result<(), Error> {
        match others.iter().find(|other| self.contains(**other)) {
            None => Ok(()),
            Some(other) => Err(Error::new(
                ErrorKind::InvalidRequest,
                format!("{other} stands above {layer}, so {harm}; add {layer} to the stack before {other}"),
            )),
        }
    }
}

/// Reads a key of a request that may have no [`Meta`].
#[inline]
pub(crate) fn read<K: Key, B>(request: &Request<B>, key: K) -> Result<Option<K::Value>, Error> {
    request.extensions().get::<Meta>().map_or(Ok(None), |meta| meta.get(key))
}

/// Whether a boolean key of a request is true.
#[inline]
pub(crate) fn is_set<K: Key<Value = bool>, B>(request: &Request<B>, key: K) -> Result<bool, Error> {
    Ok(read(request, key)? == Some(true))
}

/// The URL of a request that a client may send: it is HTTP, and every control has been read.
#[cfg(feature = "url")]
pub(crate) fn sendable_url<B>(request: &mut Request<B>) -> Result<Arc<Url>, Error> {
    let url = crate::RequestExt::url(request)?;
    if !crate::urls::is_http(&url) {
        let message = format!("nothing in this stack fetches {}: URLs", url.scheme());
        return Err(Error::new(ErrorKind::UnsupportedScheme, message));
    }
    check_owners(request).map(|()| url)
}

/// Refuses a request that is about to be sent with a control that no layer has read.
pub(crate) fn check_owners<B>(request: &Request<B>) -> Result<(), Error> {
    let Some(meta) = request.extensions().get::<Meta>() else { return Ok(()) };
    let present = request.extensions().get::<Trip>().map_or(0, |trip| trip.passed.0 | trip.excused.0);
    match meta.unowned(Owners(present)) {
        None => Ok(()),
        Some(key) => Err(Error::new(
            ErrorKind::InvalidRequest,
            format!("nothing reads the meta key `{}`: add {} to the stack", key.name, key.owner),
        )),
    }
}

/// Names the request in an error about it.
#[cold]
pub(crate) fn refuse<B>(request: &Request<B>, error: Error) -> Error {
    #[cfg(feature = "url")]
    let error = match crate::ext::known_url(request) {
        Some(url) => error.at(url),
        None => error,
    };
    error.at(request.uri()).with_meta(request.extensions().get())
}
