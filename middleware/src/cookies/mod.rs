//! Keeps cookies between requests, in any number of independent jars.
//!
//! A `Cookie` header that is already there is kept, and the jar's other cookies join it.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::cookies::{CookieJar, CookiesLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::ok().header("Set-Cookie", "id=1"));
//! # let client = Client::builder().connector(server.connector()).build();
//! let cookies = CookiesLayer::new();
//! let stack = ServiceBuilder::new().layer(cookies.clone()).service(client);
//! stack.oneshot(get("http://shop.example/")?.with(CookieJar, "alice")).await?;
//! assert_eq!(cookies.jars().get("alice").iter().count(), 1);
//! assert_eq!(cookies.jars().get("bob").iter().count(), 0);
//! # Ok(()) }
//! ```

mod jar;
mod jars;
mod parse;

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::SystemTime,
};

use http::{
    HeaderValue, Request, Response,
    header::{COOKIE, SET_COOKIE},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::{Layer, Service};
use url::Url;

pub use self::{
    jar::{Cookie, Jar},
    jars::Jars,
};
pub use crate::meta::shared::CookieJarName as CookieJar;
use crate::{
    BoxError, Error, ErrorKind, Meta, RequestExt,
    follow::Head,
    future::{After, Refusable},
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
    urls,
};

key!(
    /// No cookie from the jar or from [`RequestCookies`] is sent, and none is stored.
    pub DontMergeCookies, "dont_merge_cookies", bool
);
key!(
    /// Cookies to put in the jar for this request's URL, as `Secure` ones if that is HTTPS.
    pub RequestCookies, "cookies", GivenCookies, secret
);
key!(CookiesUrl, "_cookies_url", String);

/// Cookies that the caller gives. In JSON, an object of names and values, or a list of objects with
/// `name`, `value` and any of `domain`, `path` and `secure`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Spelling")]
pub struct GivenCookies(Vec<Given>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Given {
    name: String,
    value: Value,
    domain: Option<String>,
    path: Option<String>,
    secure: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Spelling {
    Object(BTreeMap<String, Value>),
    List(Vec<Given>),
}

impl From<Spelling> for GivenCookies {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Object(pairs) => pairs.into_iter().collect(),
            Spelling::List(list) => Self(list),
        }
    }
}

impl<N: Into<String>, V: Into<Value>> FromIterator<(N, V)> for GivenCookies {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(name, value)| Given { name: name.into(), value: value.into(), ..Given::default() })
                .collect(),
        )
    }
}

impl<N: Into<String>, V: Into<Value>, const COUNT: usize> From<[(N, V); COUNT]> for GivenCookies {
    fn from(pairs: [(N, V); COUNT]) -> Self {
        pairs.into_iter().collect()
    }
}

impl fmt::Debug for GivenCookies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|cookie| &cookie.name)).finish()
    }
}

/// Sends and stores cookies. Clones share their [`Jars`].
#[derive(Clone, Debug, Default)]
pub struct CookiesLayer(Jars);

impl CookiesLayer {
    /// With empty jars.
    pub fn new() -> Self {
        Self::default()
    }

    /// With these jars.
    pub fn with_jars(jars: Jars) -> Self {
        Self(jars)
    }

    /// The jars, to read, fork, save or load.
    pub fn jars(&self) -> &Jars {
        &self.0
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Store, Error> {
        let (passed, url) = Trip::enter_at(request, Owner::Cookies)?;
        passed.must_precede(Owner::Cookies, &[Owner::Cache], "one session would get another's pages")?;
        if trip::is_set(request, DontMergeCookies)? || !urls::is_http(&url) {
            return Ok(Store(None));
        }
        let jar = jars::label(trip::read(request, CookieJar)?);
        if let Some(given) = trip::read(request, RequestCookies)? {
            self.store_given(given, &jar, &url, request.meta())?;
        }
        let own = request
            .headers()
            .get_all(COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect::<Vec<_>>()
            .join(&b"; "[..]);
        let header = self.0.read(&jar, |jar| header(own, &jar.matching(&url, SystemTime::now()))).flatten();
        if let Some(header) = header {
            request.headers_mut().insert(COOKIE, header);
        }
        Ok(Store(Some((self.0.clone(), jar, url))))
    }

    /// Given cookies belong to the first URL. A retry restores those that the jar lacks, since it may be
    /// made by another process.
    #[cold]
    fn store_given(&self, given: GivenCookies, jar: &str, url: &Url, meta: &Meta) -> Result<(), Error> {
        let (first, here) = (meta.get(CookiesUrl)?, urls::printable(url));
        if first.as_ref().is_some_and(|first| *first != here) {
            return Ok(());
        }
        meta.set(CookiesUrl, here.into_owned());
        for Given { name, value, domain, path, secure } in given.0 {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let secure = secure.unwrap_or(url.scheme() == "https");
            let path = path.or_else(|| Some("/".to_owned()));
            let cookie = parse::SetCookie {
                name: name.as_bytes(),
                value: value.as_bytes(),
                domain,
                path,
                expires: None,
                secure,
            };
            if !self.0.write(jar, |jar| jar.insert(url, cookie, first.is_none(), SystemTime::now())) {
                let rule = "it must be for this host, at most 4096 bytes, and free of semicolons and control characters";
                return Err(Error::new(
                    ErrorKind::InvalidRequest,
                    format!("the cookie {name:?} cannot be sent: {rule}"),
                ));
            }
        }
        Ok(())
    }
}

/// The caller's `own` header, followed by those of `cookies` that it does not name.
fn header(mut text: Vec<u8>, cookies: &[&Cookie]) -> Option<HeaderValue> {
    if cookies.is_empty() {
        return None;
    }
    tracing::debug!(?cookies, "sending cookies");
    let own = text.len();
    text.reserve_exact(cookies.iter().map(|cookie| cookie.name.len() + cookie.value.len() + 3).sum());
    for cookie in cookies {
        let names = |pair: &[u8]| {
            pair.trim_ascii().strip_prefix(&*cookie.name).is_some_and(|rest| rest.starts_with(b"="))
        };
        if !text[..own].split(|byte| *byte == b';').any(names) {
            for part in [if text.is_empty() { &b""[..] } else { b"; " }, &cookie.name, b"=", &cookie.value] {
                text.extend_from_slice(part);
            }
        }
    }
    let mut header = HeaderValue::try_from(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}

impl<S> Layer<S> for CookiesLayer {
    type Service = Cookies<S>;

    fn layer(&self, inner: S) -> Cookies<S> {
        Cookies { inner, config: self.clone() }
    }
}

/// The service of [`CookiesLayer`].
#[derive(Clone, Debug)]
pub struct Cookies<S> {
    inner: S,
    config: CookiesLayer,
}

impl<S: RouteAware> RouteAware for Cookies<S> {}

impl<S, B, R> Service<Request<B>> for Cookies<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Store>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Stores a response's cookies for [`Cookies`].
#[doc(hidden)]
pub struct Store(Option<(Jars, String, Arc<Url>)>);

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl<B> After<B> for Store {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        if let (Some((jars, jar, url)), Some(head)) = (self.0, Head::of(&result)) {
            for header in head.headers.get_all(SET_COOKIE) {
                let accepted = jars.write(&jar, |jar| jar.store(&url, header, SystemTime::now()));
                let name = || {
                    header
                        .as_bytes()
                        .split_inclusive(|byte| *byte == b'=')
                        .next()
                        .filter(|name| name.ends_with(b"="))
                };
                tracing::debug!(cookie = %String::from_utf8_lossy(name().unwrap_or_default()), accepted, "received a cookie");
            }
        }
        result
    }
}
