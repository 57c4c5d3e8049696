//! Which requests a route or an assertion means.

use std::{borrow::Cow, fmt, sync::Arc};

use crate::{Request, record::request::split_port};

/// A description of some requests. Wherever one is wanted, a pattern in a string will do.
///
/// | Pattern | Matches |
/// | --- | --- |
/// | `*` | every request |
/// | `/cart` | that path, with any method, host and query |
/// | `POST /cart` | that method too |
/// | `/product/*` | every path that starts so |
/// | `/search?q=tea` | a query with that pair, among any others |
/// | `https://shop.example/cart` | that scheme and host too, and the port if one is given |
/// | `CONNECT *` | requests to a proxy for a tunnel |
///
/// Paths are compared after percent-decoding. Requests made to a proxy match only `CONNECT` and
/// [`at_proxy`](Self::at_proxy).
#[derive(Clone)]
#[must_use]
pub struct When {
    text: String,
    path: Vec<u8>,
    is_prefix: bool,
    at_proxy: bool,
    conditions: Vec<Condition>,
}

#[derive(Clone)]
enum Condition {
    Method(String),
    Scheme(String),
    Host(String),
    Query(String, String),
    Header(String, String),
    Custom(Arc<dyn Fn(&Request) -> bool + Send + Sync>),
}

impl When {
    /// The requests that match a pattern.
    ///
    /// # Panics
    /// If it has none of the forms above.
    #[track_caller]
    pub fn new(pattern: &str) -> Self {
        match Self::parse(pattern) {
            Ok(when) => when,
            Err(problem) => panic!("{problem}"),
        }
    }

    /// Every request.
    pub fn any() -> Self {
        Self::new("*")
    }

    pub(crate) fn parse(pattern: &str) -> Result<Self, String> {
        let text = pattern.trim();
        let mut conditions = Vec::new();
        let (mut rest, mut at_proxy) = (text, false);
        if let Some((method, target)) = text.split_once(char::is_whitespace)
            && !method.contains('/')
        {
            at_proxy = method.eq_ignore_ascii_case("CONNECT");
            conditions.push(Condition::Method(method.to_owned()));
            rest = target.trim_start();
        }
        if let Some((scheme, tail)) = rest.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            let (host, path) = tail.split_at(tail.find(['/', '?']).unwrap_or(tail.len()));
            conditions.extend([Condition::Scheme(scheme.to_owned()), Condition::Host(host.to_owned())]);
            rest = path;
        } else if !rest.starts_with(['/', '*']) {
            return Err(format!(
                "{pattern:?} is no pattern: write it like \"GET /path\", \"/path/*\" or a URL"
            ));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let pairs = form_urlencoded::parse(query.as_bytes());
        conditions.extend(pairs.map(|(name, value)| Condition::Query(name.into(), value.into())));
        let (path, is_prefix) = match path.strip_suffix('*') {
            Some("/") => ("", true),
            Some(prefix) => (prefix, true),
            None if path.is_empty() => ("/", false),
            None => (path, false),
        };
        if path.contains('*') {
            return Err(format!(
                "{pattern:?} has a * before the end of its path; write a literal one as %2A"
            ));
        }
        Ok(Self { text: text.to_owned(), path: decode(path).into(), is_prefix, at_proxy, conditions })
    }

    /// Requires a method.
    pub fn method(self, method: &str) -> Self {
        self.and(format_args!("method {method}"), Condition::Method(method.to_owned()))
    }

    /// Requires a host, as `name` or `name:port`.
    pub fn host(self, host: &str) -> Self {
        self.and(format_args!("host {host}"), Condition::Host(host.to_owned()))
    }

    /// Requires a pair in the query, compared after decoding.
    pub fn query(self, name: &str, value: &str) -> Self {
        self.and(format_args!("query {name}={value}"), Condition::Query(name.to_owned(), value.to_owned()))
    }

    /// Requires a header with exactly this value.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.and(format_args!("{name}: {value}"), Condition::Header(name.to_owned(), value.to_owned()))
    }

    /// Requires whatever a closure does.
    pub fn matching(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.and(format_args!("a closure"), Condition::Custom(Arc::new(test)))
    }

    /// Means requests made to a proxy, rather than those that reach an origin.
    pub fn at_proxy(mut self) -> Self {
        self.text.push_str(" [at a proxy]");
        self.at_proxy = true;
        self
    }

    /// Whether `request` is one of those described.
    pub fn matches(&self, request: &Request) -> bool {
        let path = decode(request.path());
        self.at_proxy == request.is_to_proxy()
            && if self.is_prefix { path.starts_with(&self.path) } else { *path == *self.path }
            && self.conditions.iter().all(|condition| condition.holds(request))
    }

    fn and(mut self, text: fmt::Arguments<'_>, condition: Condition) -> Self {
        self.text = format!("{} [{text}]", self.text);
        self.conditions.push(condition);
        self
    }

    pub(super) fn exact_path(&self) -> Option<&[u8]> {
        (!self.is_prefix).then_some(&self.path)
    }

    /// The path up to its last slash.
    #[cfg(feature = "script-file")]
    pub(super) fn directory(&self) -> String {
        String::from_utf8_lossy(&self.path).rsplit_once('/').map_or("", |(directory, _)| directory).to_owned()
    }

    /// Among exact paths, or among prefixes, the greater wins.
    pub(super) fn specificity(&self) -> (usize, usize) {
        (self.path.len(), self.conditions.len())
    }
}

pub(super) fn decode(path: &str) -> Cow<'_, [u8]> {
    percent_encoding::percent_decode_str(path).into()
}

impl Condition {
    fn holds(&self, request: &Request) -> bool {
        match self {
            Self::Method(method) => request.method().eq_ignore_ascii_case(method),
            Self::Scheme(scheme) => request.scheme().eq_ignore_ascii_case(scheme),
            Self::Host(host) => {
                let (name, port) = split_port(host);
                request.host().eq_ignore_ascii_case(name) && port.is_none_or(|port| port == request.port())
            }
            Self::Query(name, value) => {
                request.query_pairs().any(|pair| pair.0 == **name && pair.1 == **value)
            }
            Self::Header(name, value) => request.header_values(name).any(|found| found == value.as_bytes()),
            Self::Custom(test) => test(request),
        }
    }
}

impl From<&str> for When {
    #[track_caller]
    fn from(pattern: &str) -> Self {
        Self::new(pattern)
    }
}

impl From<String> for When {
    #[track_caller]
    fn from(pattern: String) -> Self {
        Self::new(&pattern)
    }
}

impl From<&String> for When {
    #[track_caller]
    fn from(pattern: &String) -> Self {
        Self::new(pattern)
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("When").field(&self.text).finish()
    }
}
