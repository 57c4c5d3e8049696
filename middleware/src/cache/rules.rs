//! What is stored and what is fresh: the rules of RFC 9111 for a private cache, as far as Scrapy has them.

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AGE, CACHE_CONTROL, DATE, ETAG, EXPIRES, LAST_MODIFIED},
};
use url::Url;

use super::{
    Config, Policy,
    entry::{self, Entry},
    identity,
};
use crate::retry_after::RETRIED_STATUSES;

/// The lifetime of a permanent redirect that states none.
const YEAR: f64 = 365.0 * 24.0 * 3600.0;

/// The argument of a `Cache-Control` directive, which is empty if it has none.
fn directive<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lists = headers.get_all(CACHE_CONTROL).iter().filter_map(|list| list.to_str().ok());
    let mut pairs = lists.flat_map(|list| list.split(',')).map(|it| it.split_once('=').unwrap_or((it, "")));
    pairs.find(|pair| pair.0.trim().eq_ignore_ascii_case(name)).map(|pair| pair.1.trim().trim_matches('"'))
}

fn seconds(text: &str) -> Option<f64> {
    text.trim().parse::<f64>().ok().filter(|seconds| seconds.is_finite()).map(|seconds| seconds.max(0.0))
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<f64> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok().map(entry::unix)
}

fn is_permanent(status: StatusCode) -> bool {
    matches!(status.as_u16(), 300 | 301 | 308)
}

impl Config {
    /// A directive of a response, unless the user disregards it.
    fn directive<'a>(&self, response: &'a HeaderMap, name: &str) -> Option<&'a str> {
        directive(response, name)
            .filter(|_| !self.ignore_controls.iter().any(|it| it.eq_ignore_ascii_case(name)))
    }

    pub(super) fn takes(&self, url: &Url, request: &HeaderMap) -> bool {
        !self.ignore_schemes.iter().any(|scheme| scheme.eq_ignore_ascii_case(url.scheme()))
            && (self.policy == Policy::Replay || directive(request, "no-store").is_none())
    }

    pub(super) fn stores(&self, status: StatusCode, response: &HeaderMap) -> bool {
        let code = status.as_u16();
        // A 304 answers the caller's own condition, and a 407 is the proxy's.
        if matches!(code, 304 | 407)
            || RETRIED_STATUSES.contains(&code)
            || self.ignore_http_codes.contains(&code)
        {
            return false;
        }
        let has = |name| response.contains_key(name);
        self.policy == Policy::Replay
            || self.directive(response, "no-store").is_none()
                && identity::vary(response).all(|name| name != "*")
                && (self.always_store
                    || self.directive(response, "max-age").is_some()
                    || has(EXPIRES)
                    || is_permanent(status)
                    || matches!(code, 200 | 203 | 401) && (has(LAST_MODIFIED) || has(ETAG)))
    }

    pub(super) fn has_expired(&self, entry: &Entry) -> bool {
        !self.expiration.is_zero() && entry::now() - entry.stored > self.expiration.as_secs_f64()
    }

    pub(super) fn may_be_stale(&self, entry: &Entry) -> bool {
        self.directive(&entry.headers, "must-revalidate").is_none()
    }

    pub(super) fn is_fresh(&self, entry: &Entry, request: &HeaderMap) -> bool {
        if self.policy == Policy::Replay {
            return true;
        }
        if self.directive(&entry.headers, "no-cache").or(directive(request, "no-cache")).is_some() {
            return false;
        }
        let sent = date(&entry.headers, DATE).unwrap_or(entry.stored);
        let declared = entry.headers.get(AGE).and_then(|age| seconds(age.to_str().ok()?)).unwrap_or(0.0);
        let age = declared.max(entry.stored - sent) + (entry::now() - entry.stored).max(0.0);
        let wanted = directive(request, "max-age").and_then(seconds).unwrap_or(f64::INFINITY);
        let grace = match directive(request, "max-stale").filter(|_| self.may_be_stale(entry)) {
            Some("") => f64::INFINITY,
            limit => limit.and_then(seconds).unwrap_or(0.0),
        };
        age < self.lifetime(entry, sent).min(wanted) + grace
    }

    fn lifetime(&self, entry: &Entry, sent: f64) -> f64 {
        let headers = &entry.headers;
        let stated = self.directive(headers, "max-age").and_then(seconds).or_else(|| {
            // One that is no date, such as 0, lies in the past.
            headers
                .contains_key(EXPIRES)
                .then(|| date(headers, EXPIRES).map_or(0.0, |end| (end - sent).max(0.0)))
        });
        let guessed =
            || date(headers, LAST_MODIFIED).filter(|then| *then <= sent).map(|then| (sent - then) / 10.0);
        stated.or_else(guessed).unwrap_or(if is_permanent(entry.status) { YEAR } else { 0.0 })
    }
}
