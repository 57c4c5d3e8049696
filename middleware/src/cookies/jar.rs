//! One cookie jar, to RFC 6265 sections 5.3 and 5.4. Cookies are indexed by domain, so a lookup costs
//! the same whether the jar knows one site or a million.

use std::{fmt, time::SystemTime};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::parse::{self, SetCookie};
use crate::urls;

/// Browsers' limit on a cookie's name and value together.
const MOST_BYTES: usize = 4096;
/// Past this many on one domain, the oldest makes way. Browsers keep 180.
const MOST_PER_DOMAIN: usize = 1000;

/// A stored cookie. [`Debug`] hides its value.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cookie {
    /// Its name, as sent.
    #[serde(with = "latin1")]
    pub name: Vec<u8>,
    /// Its value, as sent.
    #[serde(with = "latin1")]
    pub value: Vec<u8>,
    /// The host or domain that it belongs to.
    pub domain: String,
    /// Whether it is kept from subdomains.
    pub host_only: bool,
    /// The path at or beneath which it is sent.
    pub path: String,
    /// Whether it is kept off plain HTTP.
    pub secure: bool,
    /// When it ends, in Unix time; `None` for a session cookie.
    pub expires: Option<i64>,
    /// Its place in the order of creation.
    order: u64,
}

impl Cookie {
    fn is_live(&self, now: i64) -> bool {
        self.expires.is_none_or(|expires| expires > now)
    }

    fn covers(&self, path: &str) -> bool {
        path.strip_prefix(&*self.path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || self.path.ends_with('/'))
    }
}

impl fmt::Debug for Cookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=*** for {}{}", String::from_utf8_lossy(&self.name), self.domain, self.path)
    }
}

/// Cookies are bytes. As one character for each byte, the usual ASCII ones stay readable in JSON.
mod latin1 {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&bytes.iter().copied().map(char::from).collect::<String>())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(deserializer)?
            .chars()
            .map(|c| u8::try_from(c).map_err(D::Error::custom))
            .collect()
    }
}

/// A set of cookies. Cloning it forks it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Cookie>", into = "Vec<Cookie>")]
pub struct Jar {
    by_domain: HashMap<String, Vec<Cookie>>,
    created: u64,
}

fn unix(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}

impl Jar {
    /// An empty jar.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores the `Set-Cookie` header that `url` sent at the time `now`, and says whether it was accepted.
    pub fn store(&mut self, url: &Url, set_cookie: impl AsRef<[u8]>, now: SystemTime) -> bool {
        parse::set_cookie(set_cookie.as_ref(), unix(now))
            .is_some_and(|cookie| self.insert(url, cookie, true, now))
    }

    pub(super) fn insert(&mut self, url: &Url, given: SetCookie<'_>, replace: bool, now: SystemTime) -> bool {
        let SetCookie { name, value, domain, path, expires, secure } = given;
        let is_text =
            |part: &[u8]| !part.iter().any(|byte| *byte == b';' || byte.is_ascii_control() && *byte != b'\t');
        let sound = !name.is_empty() && !name.contains(&b'=') && is_text(name) && is_text(value);
        let Some((domain, host_only)) =
            scope(url, domain).filter(|_| sound && name.len() + value.len() <= MOST_BYTES)
        else {
            return false;
        };
        let folder =
            url.path().rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty());
        let path = path.unwrap_or_else(|| folder.unwrap_or("/").to_owned());
        self.created += 1;
        let (name, value) = (name.to_vec(), value.to_vec());
        let mut cookie =
            Cookie { name, value, domain, host_only, path, secure, expires, order: self.created };
        let (now, cookies) = (unix(now), self.by_domain.entry(cookie.domain.clone()).or_default());
        match cookies.iter_mut().find(|old| old.name == cookie.name && old.path == cookie.path) {
            Some(old) if replace => {
                cookie.order = old.order;
                *old = cookie;
            }
            Some(_) => {}
            None => cookies.push(cookie),
        }
        cookies.retain(|cookie| cookie.is_live(now));
        cookies.drain(..cookies.len().saturating_sub(MOST_PER_DOMAIN));
        true
    }

    /// The cookies to send to `url` at the time `now`: longer paths first, then older ones.
    pub fn matching(&self, url: &Url, now: SystemTime) -> Vec<&Cookie> {
        let Some(host) = url.host_str() else { return Vec::new() };
        let (now, path, secure) = (unix(now), url.path(), url.scheme() == "https");
        let parent = |host: &&'_ str| host.find('.').filter(|_| url.domain().is_some());
        let domains = std::iter::successors(Some(host), |host| parent(host).map(|dot| &host[dot + 1..]));
        let mut found: Vec<_> = domains
            .flat_map(|domain| self.by_domain.get(domain).into_iter().flatten())
            .filter(|it| {
                (!it.host_only || it.domain.len() == host.len())
                    && (secure || !it.secure)
                    && it.is_live(now)
                    && it.covers(path)
            })
            .collect();
        found.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.order));
        found
    }

    /// Every cookie, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Cookie> {
        self.by_domain.values().flatten()
    }
}

/// The domain that a cookie from `url` is filed under, and whether it is host-only.
fn scope(url: &Url, domain: Option<String>) -> Option<(String, bool)> {
    let host = url.host_str()?;
    let Some(domain) =
        domain.as_deref().map(|it| it.strip_prefix('.').unwrap_or(it)).filter(|it| !it.is_empty())
    else {
        return Some((host.to_owned(), true));
    };
    let domain = Host::parse(domain).ok()?.to_string();
    if url.domain().is_none() || psl::domain(domain.trim_end_matches('.').as_bytes()).is_none() {
        // An address or a public suffix can name only itself.
        return (domain == host).then_some((domain, true));
    }
    urls::is_within(host, &domain).then_some((domain, false))
}

impl From<Jar> for Vec<Cookie> {
    fn from(jar: Jar) -> Self {
        let mut cookies: Self = jar.by_domain.into_values().flatten().collect();
        cookies.sort_by_key(|cookie| cookie.order);
        cookies
    }
}

impl From<Vec<Cookie>> for Jar {
    fn from(cookies: Vec<Cookie>) -> Self {
        let mut jar = Self::new();
        for cookie in cookies {
            jar.created = jar.created.max(cookie.order.min(u64::MAX / 2));
            jar.by_domain.entry(cookie.domain.clone()).or_default().push(cookie);
        }
        jar
    }
}
