//! Parsing, escaping and comparing URLs as a crawler needs to.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::{Position, Url};

use crate::{Error, ErrorKind};

/// What Scrapy escapes in a query although browsers do not.
const QUERY: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'|').add(b'^').add(b'`').add(b'\\');
pub(crate) const UNRESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What no request line can carry.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

/// Parses an absolute URL as a browser would, then [`escape`]s it.
///
/// # Errors
/// If it is not an absolute URL.
pub fn parse(text: &str) -> Result<Url, Error> {
    Url::parse(text).map(escape).map_err(|cause| invalid(text, cause))
}

/// Resolves a link against `base` as a browser would, then [`escape`]s it.
///
/// # Errors
/// If the result is not a URL.
pub fn join(base: &Url, link: &str) -> Result<Url, Error> {
    // Browsers take any number of slashes before a host for two, and the library does not.
    let host_first =
        || base.join(&format!("//{}", link.trim_start_matches(|c| c <= ' ' || matches!(c, '/' | '\\'))));
    let starts_with_slash = || link.trim_start_matches(|c| c <= ' ').starts_with(['/', '\\']);
    match base.join(link) {
        Err(url::ParseError::EmptyHost) if base.is_special() && starts_with_slash() => host_first(),
        joined => joined,
    }
    .map(escape)
    .map_err(|cause| invalid(link, cause))
}

/// Escapes the characters of a query that Scrapy escapes and browsers leave alone.
pub fn escape(mut url: Url) -> Url {
    if let Some(query) = url.query().filter(|_| !url.cannot_be_a_base())
        && let Cow::Owned(query) = percent_encode(query.as_bytes(), QUERY).into()
    {
        url.set_query(Some(&query));
    }
    url
}

/// The `Uri` that requests `url`: without user, password or fragment. A URL with no host, such as a
/// `file:` or `data:` one, gives `/`.
///
/// # Errors
/// If HTTP cannot carry the URL: it is over 64 KB, or its host has characters such as braces.
pub fn to_uri(url: &Arc<Url>) -> Result<Uri, Error> {
    if !url.has_host() {
        return Ok(Uri::default());
    }
    Uri::from_maybe_shared(sendable_text(url)).map_err(|cause| invalid(url.as_str(), cause))
}

/// The URL without user, password or fragment. It shares the URL's own text if it can.
pub(crate) fn sendable_text(url: &Arc<Url>) -> Bytes {
    struct Text(Arc<Url>);
    impl AsRef<[u8]> for Text {
        fn as_ref(&self) -> &[u8] {
            self.0[..Position::AfterQuery].as_bytes()
        }
    }
    if has_userinfo(url) {
        Bytes::from(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]))
    } else {
        Bytes::from_owner(Text(Arc::clone(url)))
    }
}

/// The `Uri` that requests `url` with the path and query of `text`, which it was parsed from.
pub(crate) fn to_uri_verbatim(url: &Arc<Url>, text: &str) -> Result<Uri, Error> {
    let Some((_, rest)) = text.trim().split_once("://").filter(|_| url.has_host()) else {
        return to_uri(url);
    };
    let target = rest.find(['/', '?', '#']).map_or("", |at| &rest[at..]);
    let target = percent_encode(target.as_bytes(), UNSENDABLE);
    let uri = format!("{}://{}{target}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
    uri.parse().or_else(|_| to_uri(url))
}

pub(crate) fn from_uri(uri: &Uri) -> Result<Url, Error> {
    let text = match (uri.scheme_str(), uri.authority(), uri.path_and_query()) {
        (Some(scheme), Some(host), Some(target)) => [scheme, "://", host.as_str(), target.as_str()].concat(),
        _ => uri.to_string(),
    };
    Url::parse(&text).map_err(|cause| invalid(&text, cause))
}

/// The form in which equal URLs are equal text: the query sorted, escapes normalised, and no fragment.
pub fn canonical(url: &Url) -> Cow<'_, str> {
    let (path, query) = (url.path(), url.query().unwrap_or_default());
    if query.is_empty() && !path.contains('%') {
        return Cow::Borrowed(&url[..Position::AfterPath]);
    }
    let mut text = String::with_capacity(url.as_str().len());
    text.push_str(&url[..Position::BeforePath]);
    push_normalized(&mut text, path.as_bytes());
    let decode = |part: &'_ str| percent_decode_str(&part.replace('+', " ")).collect::<Vec<u8>>();
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (decode(name), decode(value))).collect();
    pairs.sort_unstable();
    for (at, (name, value)) in pairs.iter().enumerate() {
        text.push(if at == 0 { '?' } else { '&' });
        text.extend(percent_encode(name, UNRESERVED));
        text.push('=');
        text.extend(percent_encode(value, UNRESERVED));
    }
    Cow::Owned(text)
}

/// Appends a path with unreserved characters unescaped, other escapes in upper case, and all that
/// is not printable ASCII escaped.
pub(crate) fn push_normalized(text: &mut String, mut rest: &[u8]) {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    while let [byte, tail @ ..] = rest {
        if let (b'%', [high, low, after @ ..]) = (byte, tail)
            && let Some((high, low)) = hex(high).zip(hex(low))
        {
            text.extend(percent_encode(&[(high * 16 + low) as u8], UNRESERVED));
            rest = after;
        } else {
            text.extend(percent_encode(&[*byte], UNSENDABLE));
            rest = tail;
        }
    }
}

/// Scheme, host and port, as text.
#[inline]
pub fn origin(url: &Url) -> Cow<'_, str> {
    if has_userinfo(url) {
        Cow::Owned(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]))
    } else {
        Cow::Borrowed(&url[..Position::AfterPort])
    }
}

/// The URL as it may be printed: without its user and password.
pub fn printable(url: &Url) -> Cow<'_, str> {
    if has_userinfo(url) {
        Cow::Owned(crate::error::printable_url(url.as_str()))
    } else {
        Cow::Borrowed(url.as_str())
    }
}

/// The user and password of a URL, decoded, if it has either.
pub fn userinfo(url: &Url) -> Option<(String, String)> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    has_userinfo(url).then(|| (decode(url.username()), decode(url.password().unwrap_or_default())))
}

/// Whether the scheme is `http` or `https`.
#[inline]
pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Whether `host` is `domain` or a subdomain of it, in any letter case.
pub fn is_within(host: &str, domain: &str) -> bool {
    let (host, domain) = (host.as_bytes(), domain.as_bytes());
    host.len().checked_sub(domain.len()).is_some_and(|start| {
        host[start..].eq_ignore_ascii_case(domain) && (start == 0 || host[start - 1] == b'.')
    })
}

/// Whether going from one URL to the other gives up TLS.
pub(crate) fn is_downgrade(from: &Url, to: &Url) -> bool {
    from.scheme() == "https" && to.scheme() != "https"
}

#[inline]
fn has_userinfo(url: &Url) -> bool {
    !url[Position::BeforeUsername..Position::BeforeHost].is_empty()
}

/// The error for text that is not a usable URL. It leaves out anything that may be a password.
#[cold]
pub fn invalid(text: &str, cause: impl Into<crate::BoxError>) -> Error {
    // What does not parse may hide a password anywhere before its last `@`.
    let shown: String = crate::error::without_userinfo(text).chars().take(200).collect();
    Error::new(ErrorKind::InvalidRequest, format!("{shown:?} is not a usable URL")).caused_by(cause)
}
