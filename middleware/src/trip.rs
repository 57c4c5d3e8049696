//! What the layers of one stack tell each other about a request. It flows downward only, by value, so
//! each hop of a redirect starts afresh.

use http::Request;
#[cfg(feature = "url")]
use {
    crate::{Source, Url, route::Route},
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
    /// The full URL, with the `Uri` that it stood for, which shows when another layer has changed that.
    #[cfg(feature = "url")]
    pub(crate) url: Option<(Arc<Url>, http::Uri)>,
    #[cfg(feature = "url")]
    pub(crate) source: Option<Arc<Source>>,
    #[cfg(feature = "url")]
    pub(crate) route: Route,
    #[cfg(feature = "ftp")]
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

    /// Records that the request has reached `layer`.
    #[inline]
    pub(crate) fn enter<B>(request: &mut Request<B>, layer: Owner) -> &mut Self {
        let trip = Self::of(request);
        trip.passed = trip.passed.with(layer);
        trip
    }

    /// The full URL, if it has been parsed and still stands for `now`.
    #[cfg(feature = "url")]
    #[inline]
    pub(crate) fn url_of(&self, now: &http::Uri) -> Option<&Arc<Url>> {
        // Clones share their bytes, so the pointers nearly always settle it.
        fn same(then: Option<&str>, now: Option<&str>) -> bool {
            then.map(std::ptr::from_ref) == now.map(std::ptr::from_ref) || then == now
        }
        let (url, then) = self.url.as_ref()?;
        (same(then.path_and_query().map(|it| it.as_str()), now.path_and_query().map(|it| it.as_str()))
            && same(then.authority().map(|it| it.as_str()), now.authority().map(|it| it.as_str()))
            && same(then.scheme_str(), now.scheme_str()))
        .then_some(url)
    }

    /// Refuses a stack in which one of `others` stands above `layer`.
    #[inline]
    pub(crate) fn must_precede(&self, layer: Owner, others: &[Owner], harm: &str) -> Result<(), Error> {
        match others.iter().find(|other| self.passed.contains(**other)) {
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
