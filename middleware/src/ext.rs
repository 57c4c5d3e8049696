//! Methods on `http`'s requests and responses.

use http::{Request, Response};
#[cfg(feature = "url")]
use {
    crate::{Body, Error, Source, Url, urls},
    std::sync::Arc,
};

use crate::{Key, Meta, meta::Owners, trip::Trip};

/// A GET request for any URL: one that needs escaping, has a fragment, or is `file:` or `data:`.
///
/// # Errors
/// If it is not an absolute URL, or is too long to send.
#[cfg(feature = "url")]
pub fn get(url: impl AsRef<str>) -> Result<Request<Body>, Error> {
    let mut request = Request::new(Body::empty());
    request.set_url(urls::parse(url.as_ref())?)?;
    Ok(request)
}

/// Keys and URLs on an [`http::Request`].
pub trait RequestExt: Sized + sealed::Sealed {
    /// The request's keys, which are made on first use. [`share`](Meta::share) them to read what the
    /// layers wrote.
    fn meta(&mut self) -> &Meta;

    /// Sets a key, for chaining.
    #[must_use]
    fn with<K: Key>(mut self, key: K, value: impl Into<K::Value>) -> Self {
        self.meta().set(key, value.into());
        self
    }

    /// Counts these layers as present, so that the client accepts their keys although nothing reads
    /// them. It is for layers that a setting has turned off. An excused `OffsiteLayer` lets the request pass.
    fn excuse(&mut self, layers: Owners);

    /// Makes retries and redirects come back as [`ErrorKind::Deferred`](crate::ErrorKind::Deferred)
    /// instead of looping in place, for a caller with its own queue. That caller needs `SlotLayer` to
    /// honour `Retry-After`.
    fn defer(&mut self);

    /// The full URL: the one given to [`set_url`](Self::set_url), or else the `Uri`, parsed once.
    ///
    /// # Errors
    /// If the `Uri` is not absolute.
    #[cfg(feature = "url")]
    fn url(&mut self) -> Result<Arc<Url>, Error>;

    /// Sets the full URL and the `Uri`, which gets no user, password or fragment.
    ///
    /// # Errors
    /// If HTTP cannot carry the URL.
    #[cfg(feature = "url")]
    fn set_url(&mut self, url: impl Into<Arc<Url>>) -> Result<(), Error>;

    /// As [`set_url`](Self::set_url), with the path and query sent as written. Only what no request line can
    /// carry is escaped.
    ///
    /// # Errors
    /// If it is not an absolute URL that HTTP can carry.
    #[cfg(feature = "url")]
    fn set_url_verbatim(&mut self, url: &str) -> Result<(), Error>;

    /// Says which response led to this request. That decides the `Referer`, and which schemes,
    /// addresses and credentials are allowed.
    #[cfg(feature = "url")]
    fn set_source(&mut self, source: Arc<Source>);
}

impl<B> RequestExt for Request<B> {
    #[inline]
    fn meta(&mut self) -> &Meta {
        self.extensions_mut().get_or_insert_default::<Meta>()
    }

    fn excuse(&mut self, layers: Owners) {
        Trip::of(self).excused.0 |= layers.0;
    }

    fn defer(&mut self) {
        Trip::of(self).deferred = true;
    }

    #[cfg(feature = "url")]
    #[inline]
    fn url(&mut self) -> Result<Arc<Url>, Error> {
        if let Some(url) = known_url(self) {
            return Ok(Arc::clone(url));
        }
        let url = Arc::new(urls::from_uri(self.uri())?);
        aim(self, Arc::clone(&url), self.uri().clone());
        Ok(url)
    }

    #[cfg(feature = "url")]
    fn set_url(&mut self, url: impl Into<Arc<Url>>) -> Result<(), Error> {
        let url = url.into();
        urls::to_uri(&url).map(|uri| aim(self, url, uri))
    }

    #[cfg(feature = "url")]
    fn set_url_verbatim(&mut self, text: &str) -> Result<(), Error> {
        let url = Arc::new(Url::parse(text).map_err(|cause| urls::invalid(text, cause))?);
        urls::to_uri_verbatim(&url, text).map(|uri| aim(self, url, uri))
    }

    #[cfg(feature = "url")]
    fn set_source(&mut self, source: Arc<Source>) {
        Trip::of(self).source = Some(source);
    }
}

#[cfg(feature = "url")]
#[inline]
fn aim<B>(request: &mut Request<B>, url: Arc<Url>, uri: http::Uri) {
    *request.uri_mut() = uri.clone();
    Trip::of(request).aim = Some(crate::aim::Aim::new(url, uri));
}

/// The full URL, if it has been parsed and the `Uri` has not changed since.
#[cfg(feature = "url")]
#[inline]
pub(crate) fn known_url<B>(request: &Request<B>) -> Option<&Arc<Url>> {
    request.extensions().get::<Trip>()?.url_of(request.uri())
}

/// Where a response came from.
#[cfg(feature = "url")]
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) url: Arc<Url>,
    /// Whether its address was a public one.
    pub(crate) public: bool,
}

/// Keys and URLs on an [`http::Response`].
pub trait ResponseExt: sealed::Sealed {
    /// The keys of its request. Absent if the request had none and no layer wrote any.
    fn meta(&self) -> Option<&Meta>;

    /// The URL of the last hop. Over a client that is neither ours nor behind one of our adapters, it is
    /// absent unless a redirect was followed.
    #[cfg(feature = "url")]
    fn url(&self) -> Option<&Url>;
}

impl<B> ResponseExt for Response<B> {
    fn meta(&self) -> Option<&Meta> {
        self.extensions().get()
    }

    #[cfg(feature = "url")]
    fn url(&self) -> Option<&Url> {
        self.extensions().get::<Arrival>().map(|arrival| &*arrival.url)
    }
}

/// Puts the request's keys on its response.
#[inline]
pub(crate) fn attach<B>(response: &mut Response<B>, meta: &Meta) {
    if response.extensions().get::<Meta>().is_none() {
        response.extensions_mut().insert(meta.share());
    }
}

mod sealed {
    #[allow(unreachable_pub, reason = "a supertrait that keeps others from implementing the public ones")]
    pub trait Sealed {}
    impl<B> Sealed for http::Request<B> {}
    impl<B> Sealed for http::Response<B> {}
}
