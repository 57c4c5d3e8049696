//! Sends requests through an HTTP, HTTPS or SOCKS5 proxy.
//!
//! The request's key comes first, then the layer's pool, then the environment's `http_proxy`,
//! `https_proxy`, `ftp_proxy`, `all_proxy` and `no_proxy`. A SOCKS5 proxy is given host names, so DNS does not leak.
//! Credentials and proxy headers reach the proxy alone: for HTTPS they go on `CONNECT`.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::proxy::{Proxy, ProxyLayer, ProxyPool};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! # server.define("one.example", tower_crawl_testserver::Host::proxy());
//! let pool = ProxyPool::new(["http://bob:pw@one.example:3128", "socks5://two.example:1080"])?;
//! let stack = ServiceBuilder::new().retries().layer(ProxyLayer::new().pool(pool)).service(client);
//! let response = stack.oneshot(get("http://shop.example/")?).await?;
//! assert_eq!(response.meta().unwrap().get(Proxy)?.flatten().unwrap(), "http://one.example:3128");
//! # Ok(()) }
//! ```

mod environment;
mod pool;

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::PROXY_AUTHORIZATION};
use serde::{Deserialize, Serialize};
use tower::{Layer, Service};
use url::Url;

use self::environment::Environment;
pub use self::pool::ProxyPool;
use crate::{
    BoxError, Error, ErrorKind, Meta, RequestExt, credentials,
    future::{After, Refusable},
    key,
    meta::{Owner, shared::CookieJarName},
    route::{ProxyServer, RouteAware},
    trip::{self, Trip},
    urls,
};

key!(
    /// The proxy's URL, or `None` to go direct. Its credentials are moved out of this value, and the proxy
    /// that the pool or the environment chose is written here.
    pub Proxy, "proxy", Option<String>
);
key!(
    /// Headers for the proxy alone.
    pub ProxyHeaders, "proxy_headers", BTreeMap<String, String>, secret
);
key!(AuthProxy, "_auth_proxy", Login);
key!(ChosenProxy, "_scheme_proxy", String);
key!(ProxySession, "_proxy_session", u64);

/// Credentials, with the proxy that they belong to.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Login {
    proxy: String,
    credentials: Option<(String, String)>,
    header: Option<String>,
}

/// Writes the proxy into the request's [`Route`](crate::route::Route).
#[derive(Clone, Debug, Default)]
pub struct ProxyLayer {
    pool: Option<Arc<ProxyPool>>,
    environment: Option<Arc<Environment>>,
    utf8: bool,
}

impl ProxyLayer {
    /// Requests go direct unless they name a proxy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requests that name no proxy follow the environment's variables, as they are now.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// As [`from_env`](Self::from_env), with the variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        Self { environment: Environment::read(lookup).map(Arc::new), ..Self::default() }
    }

    /// Requests that name no proxy use this pool, and none may go direct.
    #[must_use]
    pub fn pool(mut self, pool: ProxyPool) -> Self {
        self.pool = Some(Arc::new(pool));
        self
    }

    /// Encodes credentials as UTF-8 instead of Latin-1.
    #[must_use]
    pub fn utf8_credentials(mut self, utf8: bool) -> Self {
        self.utf8 = utf8;
        self
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Watch, Error> {
        Trip::enter(request, Owner::Proxy).must_precede(
            Owner::Proxy,
            &[Owner::Ftp],
            "FTP would go direct",
        )?;
        let given_header = request.headers_mut().remove(PROXY_AUTHORIZATION);
        let named = trip::read(request, Proxy)?;
        if named.is_none() && self.pool.is_none() && self.environment.is_none() {
            return Ok(Watch(None));
        }
        let (url, meta) = (request.url()?, request.meta().share());
        // What this layer chose for an earlier attempt is chosen afresh.
        let chosen_before = meta.get(ChosenProxy)?;
        let named = named.filter(|named| named.is_none() || *named != chosen_before);
        let is_named = named.is_some();
        let mut session = meta.get(ProxySession)?.unwrap_or(0);
        meta.on_blame(Box::new(|meta| meta.set(ProxySession, fastrand::u64(1..1 << 53))));
        let proxy = match (named.map(|named| named.filter(|text| !text.trim().is_empty())), &self.pool) {
            _ if !url.has_host() => None,
            (Some(Some(named)), _) => Some(parse(&named, self.utf8)?),
            (Some(None), Some(_)) => {
                return Err(Error::new(
                    ErrorKind::InvalidRequest,
                    "`proxy` is null, but with a proxy pool nothing goes direct",
                ));
            }
            (Some(None), None) => None,
            (None, Some(pool)) => {
                let (pool, host) = (Arc::clone(pool), url.host_str().unwrap_or_default().to_owned());
                let (chosen, pool_session) = pool.choose(&host, meta.get(CookieJarName)?);
                let ProxyServer { url, credentials, .. } = &pool.proxies[chosen];
                let proxy = with_login(url.clone(), credentials.clone(), self.utf8);
                meta.on_blame(Box::new(move |_| pool.rest_for(chosen, host)));
                session = pool_session;
                Some(proxy)
            }
            (None, None) => {
                let text = self.environment.as_ref().and_then(|it| it.proxy_for(request.uri()));
                text.map(|text| parse(text, self.utf8)).transpose()?
            }
        };
        let Some(mut proxy) = proxy else {
            if !is_named {
                meta.remove(Proxy);
            }
            meta.on_blame(Box::new(|_| {}));
            tracing::debug!("going direct");
            return Ok(Watch(None));
        };
        self.settle(&mut proxy, &meta, is_named, given_header)?;
        tracing::debug!(proxy = proxy.url.as_str(), session, "going through a proxy");
        let route = &mut Trip::of(request).route;
        (route.proxy, route.session) = (Some(Arc::new(proxy)), session);
        Ok(Watch(Some(meta)))
    }

    /// Records the proxy in `meta` without its credentials, and gives it those that were kept for it.
    fn settle(
        &self,
        proxy: &mut ProxyServer,
        meta: &Meta,
        is_named: bool,
        given: Option<HeaderValue>,
    ) -> Result<(), Error> {
        let name = urls::origin(&proxy.url).into_owned();
        let mut login = match meta.get(AuthProxy)? {
            Some(login) if login.proxy == name => login,
            Some(other) if !is_named => other,
            _ => Login { proxy: name.clone(), ..Login::default() },
        };
        if login.proxy == name {
            if is_named {
                login.credentials = proxy.credentials.take().or(login.credentials);
                *proxy = with_login(proxy.url.clone(), login.credentials.clone(), self.utf8);
            }
            login.header = given.and_then(|given| given.to_str().ok().map(str::to_owned)).or(login.header);
            if let Some(header) = login.header.as_deref().filter(|_| proxy.credentials.is_none()) {
                add_header(&mut proxy.headers, PROXY_AUTHORIZATION.as_str(), header)
                    .ok_or_else(|| meta.wrong_value::<Proxy>())?;
            }
        }
        for (name, value) in meta.get(ProxyHeaders)?.unwrap_or_default() {
            add_header(&mut proxy.headers, &name, &value)
                .ok_or_else(|| meta.wrong_value::<ProxyHeaders>())?;
        }
        meta.set(AuthProxy, login);
        if !is_named {
            meta.set(ChosenProxy, name.clone());
        }
        meta.set(Proxy, Some(name));
        Ok(())
    }
}

fn add_header(headers: &mut HeaderMap, name: &str, value: &str) -> Option<()> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    headers.try_insert(HeaderName::try_from(name).ok()?, value).ok().map(drop)
}

/// Reads a proxy's URL, whose scheme may be left out.
fn parse(text: &str, utf8: bool) -> Result<ProxyServer, Error> {
    let text = text.trim();
    let url = urls::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") })?;
    // A `/`, `?` or `#` in a password ends the host early, and the rest would be taken for a path.
    let misread = url[url::Position::BeforePath..].contains('@');
    if misread || !url.has_host() || !matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") {
        let shown = crate::error::without_userinfo(text);
        let message = format!(
            "the proxy {shown:?} is not an http, https or socks5 URL with its credentials percent-encoded"
        );
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    Ok(with_login(urls::parse(&urls::origin(&url))?, urls::userinfo(&url), utf8))
}

fn with_login(url: Url, credentials: Option<(String, String)>, utf8: bool) -> ProxyServer {
    let basic = credentials
        .iter()
        .map(|(user, password)| (PROXY_AUTHORIZATION, credentials::basic(user, password, utf8)));
    ProxyServer { url, headers: basic.collect(), credentials }
}

impl<S: RouteAware> Layer<S> for ProxyLayer {
    type Service = Proxied<S>;

    fn layer(&self, inner: S) -> Proxied<S> {
        Proxied { inner, config: self.clone() }
    }
}

/// The service of [`ProxyLayer`].
#[derive(Clone, Debug)]
pub struct Proxied<S> {
    inner: S,
    config: ProxyLayer,
}

impl<S: RouteAware> RouteAware for Proxied<S> {}

impl<S, B, R> Service<Request<B>> for Proxied<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Watch>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Notices a failure for [`Proxied`], even with no retry layer above.
#[doc(hidden)]
#[derive(Debug)]
pub struct Watch(Option<Meta>);

impl<B> After<B> for Watch {
    type Body = B;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        let Some(meta) = self.0 else { return result };
        let refused =
            |response: &Response<B>| response.status() == http::StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        if result.as_ref().map_or_else(|error| error.kind().is_transient(), refused) {
            meta.blame();
        }
        result
    }
}
