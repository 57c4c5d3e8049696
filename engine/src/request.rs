//! A request as a spider makes it and the frontier keeps it.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Serialize;

use crate::{
    BoxError, Fingerprint, IntoTarget, Meta, Page, Target, Url, VerbatimUrl,
    middleware::{
        self, Body, Key, RequestExt, Source,
        auth::{HttpPass, HttpUser},
        follow::Hop,
        urls,
    },
    page::{Encoded, FormData, Submission},
};

/// A request, with the `visit` that its callback will be given.
///
/// Building one never fails. One with a bad URL or header is logged and counted when it is handed over,
/// and costs nothing else.
pub struct Request<V = ()> {
    /// What the callback is given with the page.
    pub visit: V,
    /// Higher goes first.
    pub priority: i32,
    /// Skips the duplicate filter, and the offsite filter for its own URL.
    pub dont_filter: bool,
    /// The request's keys.
    pub meta: Meta,
    pub(crate) url: Arc<Url>,
    pub(crate) source: Option<Arc<Source>>,
    /// Absent for a plain GET, so that a queue of links stays small.
    pub(crate) extra: Option<Box<Extra>>,
}

#[derive(Default)]
pub(crate) struct Extra {
    pub(crate) method: Method,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// The URL as written, for `verbatim_url`.
    pub(crate) verbatim: Option<String>,
    unresolved: Option<Target>,
    error: Option<BoxError>,
}

impl<V> Request<V> {
    /// A GET request.
    pub fn get(target: impl IntoTarget, visit: V) -> Self {
        static NOWHERE: LazyLock<Arc<Url>> =
            LazyLock::new(|| Arc::new(Url::parse("about:blank").expect("a valid URL")));
        let (url, unresolved) = match target.into_target() {
            Target::Url(url) => (url, None),
            other => (Arc::clone(&NOWHERE), Some(other)),
        };
        let extra = unresolved.map(|target| Box::new(Extra { unresolved: Some(target), ..Extra::default() }));
        Self { visit, priority: 0, dont_filter: false, meta: Meta::new(), url, source: None, extra }
    }

    /// A POST request.
    pub fn post(target: impl IntoTarget, visit: V) -> Self {
        Self::get(target, visit).method(Method::POST)
    }

    /// The request that a browser would make for a [`Form`](crate::page::Form).
    pub fn submit(form: Submission, visit: V) -> Self {
        let mut request = Self::get(form.url, visit).method(form.method).body(form.body);
        request.headers_mut().extend(form.content_type.map(|value| (CONTENT_TYPE, value)));
        request
    }

    /// Sets the method.
    #[must_use]
    pub fn method(mut self, method: Method) -> Self {
        self.extra().method = method;
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let name = name.as_ref();
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_ref()).ok());
        if pair.and_then(|(name, value)| self.headers_mut().try_append(name, value).ok()).is_none() {
            self.extra().error =
                Some(format!("the header {name:?} has a character that HTTP does not allow").into());
        }
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.extra().body = body.into();
        self
    }

    /// Sets a JSON body, and asks for JSON back.
    #[must_use]
    pub fn json(mut self, value: &impl Serialize) -> Self {
        self.headers_mut()
            .entry(ACCEPT)
            .or_insert(HeaderValue::from_static("application/json, text/javascript, */*; q=0.01"));
        let body = serde_json::to_vec(value)
            .map_err(|error| self.extra().error = Some(error.into()))
            .unwrap_or_default();
        self.encoded(Encoded {
            content_type: HeaderValue::from_static("application/json"),
            body: body.into(),
        })
    }

    /// Sets a URL-encoded form body.
    #[must_use]
    pub fn form(self, fields: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.encoded(fields.into_iter().collect::<FormData>().urlencoded())
    }

    /// Sets a `multipart/form-data` body.
    #[must_use]
    pub fn multipart(self, data: &FormData) -> Self {
        self.encoded(data.multipart())
    }

    fn encoded(mut self, Encoded { content_type, body }: Encoded) -> Self {
        self.headers_mut().entry(CONTENT_TYPE).or_insert(content_type);
        self.body(body)
    }

    /// Sets a meta key.
    #[must_use]
    pub fn with<K: Key>(self, key: K, value: impl Into<K::Value>) -> Self {
        self.meta.set(key, value.into());
        self
    }

    /// Sets a meta key that the links of this request's page inherit, and pass on.
    #[must_use]
    pub fn sticky<K: Key + Copy>(self, key: K, value: impl Into<K::Value>) -> Self {
        self.meta.stick(key);
        self.with(key, value)
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Skips the duplicate filter, and the offsite filter for its own URL.
    #[must_use]
    pub fn dont_filter(self) -> Self {
        Self { dont_filter: true, ..self }
    }

    /// The URL. For a request made from text it is `about:blank` until the request is handed over.
    pub fn url(&self) -> &Arc<Url> {
        &self.url
    }

    /// The method.
    pub fn http_method(&self) -> &Method {
        self.extra.as_ref().map_or(&Method::GET, |extra| &extra.method)
    }

    /// The body.
    pub fn body_bytes(&self) -> &[u8] {
        self.extra.as_ref().map_or(&[], |extra| &extra.body)
    }

    /// The value of a header that was given.
    pub fn header_value(&self, name: &str) -> Option<&HeaderValue> {
        self.extra.as_ref()?.headers.get(name)
    }

    /// The headers, to change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.extra().headers
    }

    /// What the duplicate filter knows it by, unless the crawler was given another function.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of_request(self)
    }

    fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// Settles the URL, against `page` if there is one. `false` means that it leads nowhere.
    pub(crate) fn resolve(&mut self, page: Option<&Page>) -> Result<bool, BoxError> {
        let mut extra = self.extra.take().unwrap_or_default();
        let verbatim = self.meta.get(VerbatimUrl)? == Some(true);
        let mut url = match (extra.error.take(), extra.unresolved.take()) {
            (Some(error), _) => return Err(error),
            (_, Some(Target::Nothing)) => return Ok(false),
            (_, Some(Target::Text(text))) => {
                let parsed = page.map_or_else(|| Url::parse(&text), |page| page.join(&text));
                let url = parsed.map_err(|cause| urls::invalid(&text, cause))?;
                let as_written = Url::parse(&text).is_ok_and(|absolute| urls::userinfo(&absolute).is_none());
                extra.verbatim = (verbatim && as_written).then_some(text);
                url
            }
            _ => Url::clone(&self.url),
        };
        // Credentials move to where they are masked, and kept to their origin.
        if let Some((user, password)) =
            urls::userinfo(&url).filter(|_| urls::is_http(&url) || url.scheme() == "ftp")
        {
            if url.scheme() == "ftp" {
                for (name, value) in [("ftp_user", user), ("ftp_password", password)] {
                    self.meta.set_json(name, self.meta.get_json(name).unwrap_or(value.into()));
                }
            } else if !self.meta.contains(HttpUser) {
                self.meta.set(HttpUser, user);
                self.meta.set(HttpPass, password);
                self.meta.stick(HttpUser);
                self.meta.stick(HttpPass);
            }
            url = Url::parse(&urls::printable(&url))?;
        }
        self.url = Arc::new(if verbatim { url } else { urls::escape(url) });
        urls::to_uri(&self.url)?;
        let plain = extra.method == Method::GET
            && extra.headers.is_empty()
            && extra.body.is_empty()
            && extra.verbatim.is_none();
        self.extra = (!plain).then_some(extra);
        Ok(true)
    }

    /// One attempt at this request. It shares the keys, and leaves everything else here as it is.
    pub(crate) fn attempt(&self) -> Result<http::Request<Body>, middleware::Error> {
        let mut request = http::Request::new(Body::empty());
        // Room for the default stack's headers, and the response's after them.
        request.headers_mut().reserve(12);
        match self.extra.as_ref().and_then(|extra| extra.verbatim.as_deref()) {
            Some(text) => request.set_url_verbatim(text)?,
            None => request.set_url(Arc::clone(&self.url))?,
        }
        if let Some(extra) = &self.extra {
            *request.method_mut() = extra.method.clone();
            request.headers_mut().extend(extra.headers.clone());
            *request.body_mut() = extra.body.clone().into();
        }
        request.extensions_mut().insert(self.meta.share());
        if let Some(source) = &self.source {
            request.set_source(Arc::clone(source));
        }
        Ok(request)
    }

    pub(crate) fn redirect(&mut self, hop: &Hop) {
        if let Some(extra) = &mut self.extra {
            hop.edit(&mut extra.method, &mut extra.headers);
            extra.verbatim = None;
            if hop.to_get {
                extra.body.clear();
            }
        }
        (self.url, self.source) = (Arc::clone(&hop.url), Some(Arc::clone(&hop.source)));
    }
}

impl<V> fmt::Debug for Request<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} {} {:?}>", self.http_method(), urls::printable(&self.url), self.meta)
    }
}
