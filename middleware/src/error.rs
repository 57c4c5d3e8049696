//! The one error type of every layer and of the client.

use std::{borrow::Cow, error::Error as StdError, fmt, io};

use bytes::Bytes;
use http::{Response, StatusCode};

use crate::{Meta, follow::FollowUp};

/// Any error, as tower passes them.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Says what an error of another HTTP client means; `None` if it does not know.
///
/// It is shown each error of the source chain in turn, outermost first.
pub type Classifier = fn(&(dyn StdError + 'static)) -> Option<ErrorKind>;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The status is not one that the request handles.
    HttpStatus,
    /// The attempt ran out of time.
    Timeout,
    /// The body ended early.
    DataLoss,
    /// The body is over the size limit.
    TooLarge,
    /// The local address cannot be used.
    Bind,
    /// The host or proxy is unknown, or refused the connection.
    Connect,
    /// The TLS handshake or the certificate failed.
    Tls,
    /// The connection ended, or broke the protocol, before a response.
    ConnectionLost,
    /// The proxy refused the tunnel.
    Proxy,
    /// A public page led to a private address.
    ForbiddenAddress,
    /// robots.txt forbids the URL, or could not be read.
    RobotsForbidden,
    /// The host is not among the allowed domains.
    Offsite,
    /// The redirect limit was reached.
    TooManyRedirects,
    /// The request is not in the cache, and may not go to the network.
    CacheMiss,
    /// The content coding is corrupt.
    Decode,
    /// A local file could not be read or written.
    Io,
    /// Nothing handles the URL's scheme, or the page that led there may not lead to it.
    UnsupportedScheme,
    /// The request cannot be sent as it is, or not through this stack.
    InvalidRequest,
    /// The caller's retry predicate rejected the last response.
    Blocked,
    /// A layer chose not to send the request. It is not retried.
    Ignored,
    /// The request is to be made again, by the caller: see [`Error::follow_up`].
    Deferred,
    /// An error of another client or layer that no [`Classifier`] knew.
    Other,
}

impl ErrorKind {
    /// The name used in logs, statistics and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HttpStatus => "http_status",
            Self::Timeout => "timeout",
            Self::DataLoss => "data_loss",
            Self::TooLarge => "too_large",
            Self::Bind => "bind",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::ConnectionLost => "connection_lost",
            Self::Proxy => "proxy",
            Self::ForbiddenAddress => "forbidden_address",
            Self::RobotsForbidden => "robots_forbidden",
            Self::Offsite => "offsite",
            Self::TooManyRedirects => "too_many_redirects",
            Self::CacheMiss => "cache_miss",
            Self::Decode => "decode",
            Self::Io => "io",
            Self::UnsupportedScheme => "unsupported_scheme",
            Self::InvalidRequest => "invalid_request",
            Self::Blocked => "blocked",
            Self::Ignored => "ignored",
            Self::Deferred => "deferred",
            Self::Other => "other",
        }
    }

    /// Whether the network or the server failed, so that another attempt may succeed.
    pub fn is_transient(self) -> bool {
        self.is_unsent()
            || matches!(self, Self::Timeout | Self::DataLoss | Self::ConnectionLost | Self::Other)
    }

    /// Whether the failure came while connecting, so that the server cannot have seen the request.
    pub fn is_unsent(self) -> bool {
        matches!(self, Self::Bind | Self::Connect | Self::Tls | Self::Proxy)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A failed request. `{:#}` prints its causes too. It never shows a password.
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    message: Cow<'static, str>,
    url: Option<String>,
    source: Option<BoxError>,
    meta: Option<Meta>,
    response: Option<Response<Bytes>>,
    follow_up: Option<FollowUp>,
}

impl Error {
    /// An error of this kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self(Box::new(Inner {
            kind,
            message,
            url: None,
            source: None,
            meta: None,
            response: None,
            follow_up: None,
        }))
    }

    /// Adds the cause.
    #[must_use]
    pub fn caused_by(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into());
        self
    }

    /// Names the URL, unless one is named already. Its user and password are left out.
    #[must_use]
    pub fn at(mut self, url: impl fmt::Display) -> Self {
        self.0.url.get_or_insert_with(|| printable_url(&url.to_string()));
        self
    }

    /// Recovers one of our errors from a box, or wraps a foreign one as [`ErrorKind::Other`].
    #[cold]
    pub fn wrap(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(foreign) => {
                Self::new(ErrorKind::Other, "the request failed").caused_by(foreign).classify(built_in)
            }
        }
    }

    /// Lets `classifier` name the kind, if it is still [`ErrorKind::Other`].
    #[must_use]
    pub fn classify(mut self, classifier: Classifier) -> Self {
        self.reclassify(classifier);
        self
    }

    pub(crate) fn reclassify(&mut self, classifier: Classifier) {
        if self.0.kind == ErrorKind::Other {
            let known = causes(self).skip(1).find_map(classifier);
            self.0.kind = known.unwrap_or(ErrorKind::Other);
        }
    }

    /// Why the request failed.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The URL of the hop that failed.
    pub fn url(&self) -> Option<&str> {
        self.0.url.as_deref()
    }

    /// The status, for [`ErrorKind::HttpStatus`].
    pub fn status(&self) -> Option<StatusCode> {
        self.response().map(Response::status)
    }

    /// The response, for [`ErrorKind::HttpStatus`]. It has its body if that had been read whole.
    pub fn response(&self) -> Option<&Response<Bytes>> {
        self.0.response.as_ref()
    }

    /// Gives up the response, for [`ErrorKind::HttpStatus`].
    pub fn into_response(self) -> Option<Response<Bytes>> {
        self.0.response
    }

    /// The request's keys, if it had any.
    pub fn meta(&self) -> Option<&Meta> {
        self.0.meta.as_ref()
    }

    /// The edit to make before sending the request again, for [`ErrorKind::Deferred`].
    pub fn follow_up(&self) -> Option<&FollowUp> {
        self.0.follow_up.as_ref()
    }

    /// Whether the host seems to be away: no connection, no time, a 429 or 5xx, or no robots.txt for those reasons.
    pub fn is_outage(&self) -> bool {
        match self.kind() {
            ErrorKind::Connect | ErrorKind::ConnectionLost | ErrorKind::Timeout => true,
            ErrorKind::HttpStatus => self.status().is_some_and(is_unavailable),
            ErrorKind::RobotsForbidden => causes(self)
                .skip(1)
                .find_map(|cause| cause.downcast_ref::<Self>())
                .is_some_and(Self::is_outage),
            _ => false,
        }
    }

    pub(crate) fn status_error(response: Response<Bytes>) -> Self {
        let mut error =
            Self::new(ErrorKind::HttpStatus, format!("HTTP status {}", status_text(response.status())));
        error.0.response = Some(response);
        error
    }

    pub(crate) fn for_status(status: StatusCode) -> Self {
        let mut response = Response::default();
        *response.status_mut() = status;
        Self::status_error(response)
    }

    /// A copy with the kind, status and text, for an error that many requests share.
    pub(crate) fn summary(&self) -> Self {
        self.status().map_or_else(|| Self::new(self.kind(), format!("{self:#}")), Self::for_status)
    }

    pub(crate) fn deferred(follow_up: FollowUp) -> Self {
        let mut error = Self::new(ErrorKind::Deferred, "the request is to be made again");
        error.0.follow_up = Some(follow_up);
        error
    }

    pub(crate) fn with_meta(mut self, meta: Option<&Meta>) -> Self {
        self.0.meta = self.0.meta.take().or_else(|| meta.map(Meta::share));
        self
    }

    /// An error of a body, where anything that is not ours means that the body ended early.
    #[cold]
    pub(crate) fn in_body(error: impl Into<BoxError>) -> Self {
        let mut error = Self::wrap(error);
        if error.0.kind == ErrorKind::Other {
            (error.0.kind, error.0.message) = (ErrorKind::DataLoss, "the body ended early".into());
        }
        error
    }
}

/// Whether a status says that the server cannot answer for now.
pub(crate) fn is_unavailable(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// An error and its sources.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn built_in(error: &(dyn StdError + 'static)) -> Option<ErrorKind> {
    if let Some(ours) = error.downcast_ref::<Error>() {
        return Some(ours.kind());
    }
    match error.downcast_ref::<io::Error>()?.kind() {
        io::ErrorKind::ConnectionRefused => Some(ErrorKind::Connect),
        io::ErrorKind::AddrNotAvailable => Some(ErrorKind::Bind),
        _ => None,
    }
}

/// `503 Service Unavailable`, as Scrapy's statistics have it.
pub(crate) fn status_text(status: StatusCode) -> String {
    format!("{} {}", status.as_u16(), status.canonical_reason().unwrap_or("Unknown Status"))
}

/// A proxy's address without anything before its last `@`. It need not be a valid URL.
pub(crate) fn without_userinfo(url: &str) -> String {
    let is_scheme = |at: &usize| url[..*at].bytes().all(|byte| byte.is_ascii_alphanumeric());
    let start = url.find("://").filter(is_scheme).map_or(0, |at| at + 3);
    match url[start..].rfind('@') {
        Some(at) => format!("{}{}", &url[..start], &url[start + at + 1..]),
        None => url.to_owned(),
    }
}

/// A URL without its user and password, whose path may hold an `@`.
pub(crate) fn printable_url(url: &str) -> String {
    let Some(start) = url.find("://").map(|at| at + 3) else { return url.to_owned() };
    let end = url[start..].find(['/', '?', '#']).map_or(url.len(), |at| start + at);
    without_userinfo(&url[..end]) + &url[end..]
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(url) = self.url() {
            write!(f, " for {url}")?;
        }
        if f.alternate() {
            causes(self).skip(1).try_for_each(|cause| write!(f, ": {cause}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self:#}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
