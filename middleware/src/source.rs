//! The response that led to a request.

use std::{fmt, sync::Arc};

use http::{Extensions, HeaderMap, header::REFERRER_POLICY};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Error, ErrorKind, address, ext::Arrival, urls};

/// The response that led to a request, by a link or a redirect.
///
/// A request with no source is one that the user asked for, and is trusted accordingly. Give it to
/// [`RequestExt::set_source`](crate::RequestExt::set_source); all the links of a page can share one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub(crate) url: Arc<Url>,
    /// The origin of the request that the user asked for, at the start of the chain.
    pub(crate) home: Arc<str>,
    pub(crate) public: bool,
    /// The response's `Referrer-Policy` header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) policy: Option<Box<str>>,
}

impl Source {
    /// Describes the response from `url` that has these headers and extensions. `previous` is the
    /// source of that response's own request.
    pub fn new(url: Arc<Url>, headers: &HeaderMap, extensions: &Extensions, previous: Option<&Self>) -> Self {
        let policies = headers.get_all(REFERRER_POLICY).iter().filter_map(|value| value.to_str().ok());
        let policy = policies.collect::<Vec<_>>().join(",");
        Self {
            home: previous.map_or_else(|| urls::origin(&url).into(), |previous| Arc::clone(&previous.home)),
            public: extensions
                .get::<Arrival>()
                .map_or_else(|| address::looks_public(&url), |from| from.public),
            policy: (!policy.is_empty()).then(|| policy.into()),
            url,
        }
    }

    /// The URL of the response.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Whether `url` has the origin that the user asked for at the start of the chain.
    pub(crate) fn is_home(&self, url: &Url) -> bool {
        *self.home == urls::origin(url)
    }

    /// Whether `url` may not be at a private address: this response was public, and the chain did not start
    /// on that host.
    pub(crate) fn guards(&self, url: &Url) -> bool {
        self.public
            && !self.is_home(url)
            && !Url::parse(&self.home).is_ok_and(|home| home.host_str() == url.host_str())
    }

    /// Checks that this response may lead to the scheme of `url`: an HTTP one leads only to HTTP, an
    /// FTP or S3 one also to its own scheme, and a local one anywhere.
    ///
    /// # Errors
    /// [`ErrorKind::UnsupportedScheme`] if it may not.
    pub fn check_scheme(&self, url: &Url) -> Result<(), Error> {
        let (from, to) = (self.url.scheme(), url.scheme());
        if urls::is_http(url) || from == to || matches!(from, "file" | "data") {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::UnsupportedScheme,
            format!("a response over {from} may not lead to a {to}: URL"),
        ))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&urls::printable(&self.url)).finish()
    }
}
