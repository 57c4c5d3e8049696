//! Answers `ftp:` URLs, and passes the rest on.
//!
//! The file is the body of a 200, and it streams. A 550 reply becomes status 404, and any other refusal
//! 503. Put it beneath `ProxyLayer` and `BindAddressLayer`: it connects from the route's local address,
//! and refuses a request whose route has a proxy rather than going direct.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::ftp::{FtpLayer, FtpPassive};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::start();
//! # let host = server.listen(tower_crawl_testserver::Host::refusing()).addr();
//! let ftp = FtpLayer::new().login("bob", "pw");
//! let stack = ServiceBuilder::new().read_body().layer(ftp).service(Client::new());
//! match stack.oneshot(get(format!("ftp://{host}/pub/prices.csv"))?.with(FtpPassive, false)).await {
//!     Ok(response) => println!("{}", response.body().text()),
//!     Err(error) => assert_eq!(error.kind(), ErrorKind::Connect),
//! }
//! # Ok(()) }
//! ```

mod session;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Method, Request, Response};
use percent_encoding::percent_decode_str;
use tower::{Layer, Service};
use url::Url;

use self::session::Transfer;
use crate::{
    BoxError, Error, ErrorKind,
    address::Guard,
    key,
    meta::Owner,
    route::RouteAware,
    scheme::{self, SchemeBody, SchemeFuture},
    trip::{self, Trip},
    urls,
};

key!(
    /// The login name.
    pub FtpUser, "ftp_user", String
);
key!(
    /// The login password.
    pub FtpPassword, "ftp_password", String, secret
);
key!(
    /// Whether we open the data connection, or the server does.
    pub FtpPassive, "ftp_passive", bool
);
key!(
    /// Saves the download to this file, which appears once it is whole. The response's body is then the path.
    pub FtpLocalFilename, "ftp_local_filename", PathBuf
);

/// Downloads over FTP: by default in passive mode, as `anonymous` with the password `guest`.
///
/// The request's keys come first, then a user and password in its URL, then the layer's own.
#[derive(Clone)]
pub struct FtpLayer(Arc<Config>);

#[derive(Clone)]
struct Config {
    login: (String, String),
    passive: bool,
    guard: Guard,
}

fn anonymous() -> (String, String) {
    ("anonymous".to_owned(), "guest".to_owned())
}

impl FtpLayer {
    /// The defaults.
    pub fn new() -> Self {
        Self(Arc::new(Config { login: anonymous(), passive: true, guard: Guard::default() }))
    }

    /// The login for requests that name none. Where a link has led from one server to another, the login is
    /// anonymous all the same.
    #[must_use]
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).login = (user.into(), password.into());
        self
    }

    /// The mode for requests that name none.
    #[must_use]
    pub fn passive(mut self, passive: bool) -> Self {
        Arc::make_mut(&mut self.0).passive = passive;
        self
    }

    /// Lets public pages lead to the hosts for which `is_trusted` is true, even at a private address.
    #[must_use]
    pub fn trust_hosts(mut self, is_trusted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).guard.trusted = Some(Arc::new(is_trusted));
        self
    }

    /// Replaces the test of whether an address is public.
    #[must_use]
    pub fn public_addresses(mut self, is_public: fn(IpAddr) -> bool) -> Self {
        Arc::make_mut(&mut self.0).guard.is_public = is_public;
        self
    }

    fn prepare<B>(&self, request: &mut Request<B>, url: Arc<Url>) -> Result<Transfer, Error> {
        let invalid = |message| Err(Error::new(ErrorKind::InvalidRequest, message));
        let Trip { route, source, limits, .. } = Trip::of(request).clone();
        if route.proxy.is_some() {
            return invalid("FTP cannot go through a proxy, and this request is routed through one");
        }
        if request.method() != Method::GET {
            return invalid("an ftp: URL takes only GET");
        }
        let led_away =
            source.as_ref().is_some_and(|source| source.url().scheme() == "ftp" && !source.is_home(&url));
        let (user, password) =
            urls::userinfo(&url).unwrap_or_else(|| if led_away { anonymous() } else { self.0.login.clone() });
        let user = trip::read(request, FtpUser)?.unwrap_or(user).into_bytes();
        let password = trip::read(request, FtpPassword)?.unwrap_or(password).into_bytes();
        let path: Vec<u8> = percent_decode_str(url.path()).collect();
        if [&user, &password, &path].into_iter().flatten().any(u8::is_ascii_control) {
            return invalid(
                "an FTP path, user or password cannot hold a line break or another control character",
            );
        }
        Ok(Transfer {
            passive: trip::read(request, FtpPassive)?.unwrap_or(self.0.passive),
            file: trip::read(request, FtpLocalFilename)?,
            bind: route.bind,
            guard: self.0.guard.clone(),
            url,
            source,
            limits,
            user,
            password,
            path,
        })
    }
}

impl Default for FtpLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for FtpLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FtpLayer").field("passive", &self.0.passive).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for FtpLayer {
    type Service = Ftp<S>;

    fn layer(&self, inner: S) -> Ftp<S> {
        Ftp { inner, config: self.clone() }
    }
}

/// The service of [`FtpLayer`].
#[derive(Clone, Debug)]
pub struct Ftp<S> {
    inner: S,
    config: FtpLayer,
}

impl<S: RouteAware> RouteAware for Ftp<S> {}

impl<S, B, R> Service<Request<B>> for Ftp<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<SchemeBody<R>>;
    type Future = SchemeFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        Trip::enter(&mut request, Owner::Ftp);
        scheme::serve(&mut self.inner, request, &["ftp"], |request, url| {
            self.config.prepare(request, url).map(Transfer::run)
        })
    }
}
