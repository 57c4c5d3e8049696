//! Sends HTTP Basic credentials, only to the hosts that they were given for.
//!
//! The request's keys come first, then a user and password in its URL, then the layer's own. Credentials
//! with no domain are pinned to the first origin that they are used on. An `Authorization` header that
//! is already there wins.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::auth::AuthLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().layer(AuthLayer::basic_for("shop.example", "bob", "pw")).service(client);
//! stack.oneshot(get("http://shop.example/")?).await?;
//! assert_eq!(server.requests()[0].header("authorization"), Some("Basic Ym9iOnB3"));
//! # Ok(()) }
//! ```

use std::{
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tower::{Layer, Service};
use url::{Position, Url};

use crate::{
    BoxError, Error, Meta, credentials, future::Refusable, key, meta::Owner, route::RouteAware, trip::Trip,
    urls,
};

key!(
    /// The user name.
    pub HttpUser, "http_user", String
);
key!(
    /// The password.
    pub HttpPass, "http_pass", String, secret
);
key!(
    /// Limits the request's credentials to URLs whose `host[:port]` is this or a subdomain of it.
    pub HttpAuthDomain, "http_auth_domain", String
);
key!(AuthOrigin, "_auth_origin", String);

/// Adds `Authorization: Basic`.
#[derive(Clone, Debug, Default)]
pub struct AuthLayer(Option<Arc<Credentials>>);

#[derive(Debug)]
struct Credentials {
    header: HeaderValue,
    scope: Scope,
}

#[derive(Debug)]
enum Scope {
    FirstOrigin(OnceLock<String>),
    Domain(String),
    Everywhere,
}

impl AuthLayer {
    /// With no credentials but those of each request.
    pub fn new() -> Self {
        Self::default()
    }

    /// With credentials for the origin of the first request that passes.
    pub fn basic(user: &str, password: &str) -> Self {
        Self::scoped(user, password, Scope::FirstOrigin(OnceLock::new()))
    }

    /// With credentials for URLs whose `host[:port]` is `domain` or a subdomain of it.
    pub fn basic_for(domain: impl Into<String>, user: &str, password: &str) -> Self {
        Self::scoped(user, password, Scope::Domain(domain.into()))
    }

    /// With credentials for every host, whoever runs it.
    pub fn basic_everywhere(user: &str, password: &str) -> Self {
        Self::scoped(user, password, Scope::Everywhere)
    }

    fn scoped(user: &str, password: &str, scope: Scope) -> Self {
        Self(Some(Arc::new(Credentials { header: credentials::basic(user, password, false), scope })))
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let (passed, url) = Trip::enter_at(request, Owner::Auth)?;
        passed.must_precede(Owner::Auth, &[Owner::Cache], "one user would get another's pages")?;
        if !urls::is_http(&url) {
            return Ok(());
        }
        if let Some(Credentials { scope: Scope::FirstOrigin(first), .. }) = self.0.as_deref() {
            // Even if this request brings its own credentials, or its redirect would choose the origin.
            first.get_or_init(|| urls::origin(&url).into_owned());
        }
        let own = request.extensions().get().map(|meta| own_credentials(meta, &url)).transpose()?.flatten();
        let in_url = || {
            urls::userinfo(&url).map(|(user, password)| (credentials::basic(&user, &password, false), true))
        };
        let default = || self.0.as_deref().map(|it| (it.header.clone(), it.scope.covers(&url)));
        if let Some((header, in_scope)) = own.or_else(in_url).or_else(default) {
            let given = request.headers().contains_key(AUTHORIZATION);
            tracing::debug!(
                in_scope,
                given,
                "{} credentials",
                if in_scope && !given { "adding" } else { "withholding" }
            );
            if in_scope && !given {
                request.headers_mut().insert(AUTHORIZATION, header);
            }
        }
        Ok(())
    }
}

/// The request's own credentials, and whether they are for this URL.
fn own_credentials(meta: &Meta, url: &Url) -> Result<Option<(HeaderValue, bool)>, Error> {
    let (user, password) = (meta.get(HttpUser)?.unwrap_or_default(), meta.get(HttpPass)?.unwrap_or_default());
    if user.is_empty() && password.is_empty() {
        return Ok(None);
    }
    let in_scope =
        match (meta.get(HttpAuthDomain)?.filter(|domain| !domain.is_empty()), meta.get(AuthOrigin)?) {
            (Some(domain), _) => is_in_domain(url, &domain),
            (None, Some(origin)) => origin == urls::origin(url),
            (None, None) => {
                meta.set(AuthOrigin, urls::origin(url).into_owned());
                true
            }
        };
    Ok(Some((credentials::basic(&user, &password, false), in_scope)))
}

fn is_in_domain(url: &Url, domain: &str) -> bool {
    // Parsing drops a default port, which the domain may spell out.
    let spelled_out = || Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?));
    let covers = |host: &str| !domain.is_empty() && urls::is_within(host, domain);
    covers(&url[Position::BeforeHost..Position::AfterPort]) || spelled_out().is_some_and(|host| covers(&host))
}

impl Scope {
    fn covers(&self, url: &Url) -> bool {
        match self {
            Self::FirstOrigin(first) => first.get().is_some_and(|first| *first == urls::origin(url)),
            Self::Domain(domain) => is_in_domain(url, domain),
            Self::Everywhere => true,
        }
    }
}

impl<S> Layer<S> for AuthLayer {
    type Service = Auth<S>;

    fn layer(&self, inner: S) -> Auth<S> {
        Auth { inner, config: self.clone() }
    }
}

/// The service of [`AuthLayer`].
#[derive(Clone, Debug)]
pub struct Auth<S> {
    inner: S,
    config: AuthLayer,
}

impl<S: RouteAware> RouteAware for Auth<S> {}

impl<S, B, R> Service<Request<B>> for Auth<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}
