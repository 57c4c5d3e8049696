//! Which layer owns which key. The table is whole in every build, so that a key whose layer is missing
//! is noticed even when that layer was not compiled.

use std::fmt;

use serde_json::Value;

/// A layer that owns built-in keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner {
    /// `AuthLayer`
    Auth,
    /// `AutoThrottleLayer`
    AutoThrottle,
    /// `BindAddressLayer`
    BindAddress,
    /// `CacheLayer`
    Cache,
    /// `CookiesLayer`
    Cookies,
    /// `DataLossLayer`
    DataLoss,
    /// `FtpLayer`
    Ftp,
    /// `HttpErrorLayer`
    HttpError,
    /// `LatencyLayer`
    Latency,
    /// `OffsiteLayer`
    Offsite,
    /// `ProxyLayer`
    Proxy,
    /// `ReadBodyLayer`
    ReadBody,
    /// `RedirectLayer`
    Redirect,
    /// `RefererPolicyLayer`
    RefererPolicy,
    /// `RetryLayer`
    Retry,
    /// `RobotsLayer`
    Robots,
    /// `S3Layer`
    S3,
    /// `SizeLimitLayer`
    SizeLimit,
    /// `SlotLayer`
    Slot,
    /// `TimeoutLayer`
    Timeout,
    /// The crawler's frontier and spider layers.
    Engine,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine => f.write_str("the tower-crawl engine"),
            layer => write!(f, "{layer:?}Layer"),
        }
    }
}

/// A set of [`Owner`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owners(pub(crate) u32);

impl Owners {
    /// The empty set.
    pub const NONE: Self = Self(0);
    pub(crate) const BITS: u32 = Owner::Engine as u32 + 1;

    /// This set with one more.
    #[must_use]
    pub const fn with(self, owner: Owner) -> Self {
        Self(self.0 | 1 << owner as u32)
    }

    /// Whether `owner` is in the set.
    pub const fn contains(self, owner: Owner) -> bool {
        self.0 & 1 << owner as u32 != 0
    }
}

/// One row of [`BUILT_IN`].
#[derive(Debug)]
#[non_exhaustive]
pub struct BuiltIn {
    /// The key's name.
    pub name: &'static str,
    /// The layer that owns it.
    pub owner: Owner,
    /// Whether it is a control that the caller sets, rather than a result.
    pub input: bool,
    /// Its type, in words.
    pub kind: &'static str,
}

impl BuiltIn {
    pub(super) fn is_read_by(&self, present: Owners) -> bool {
        present.contains(self.owner) || self.owner == Owner::HttpError && present.contains(Owner::Redirect)
    }
}

const fn input(name: &'static str, owner: Owner, kind: &'static str) -> BuiltIn {
    BuiltIn { name, owner, input: true, kind }
}

const fn output(name: &'static str, owner: Owner, kind: &'static str) -> BuiltIn {
    BuiltIn { name, owner, input: false, kind }
}

const BOOL: &str = "true or false";
const COUNT: &str = "a whole number, 0 or more";
const TEXT: &str = "a string";
const SECONDS: &str = "a number of seconds, 0 or more";

/// Every public built-in key.
pub const BUILT_IN: &[BuiltIn] = &[
    input("allow_offsite", Owner::Offsite, BOOL),
    input("autothrottle_dont_adjust_delay", Owner::AutoThrottle, BOOL),
    input("bindaddress", Owner::BindAddress, "an IP address, or a list of one and a port"),
    input("body_file", Owner::ReadBody, "a path"),
    output("cache_timestamp", Owner::Cache, "a Unix time"),
    input("cookiejar", Owner::Cookies, "any value"),
    input("cookies", Owner::Cookies, "an object of names and values, or a list of cookies"),
    input("delay", Owner::Slot, SECONDS),
    output("depth", Owner::Engine, COUNT),
    input("depth_reset", Owner::Engine, BOOL),
    input("dont_cache", Owner::Cache, BOOL),
    input("dont_merge_cookies", Owner::Cookies, BOOL),
    input("dont_obey_robotstxt", Owner::Robots, BOOL),
    input("dont_redirect", Owner::Redirect, BOOL),
    input("dont_retry", Owner::Retry, BOOL),
    input("download_fail_on_dataloss", Owner::DataLoss, BOOL),
    output("download_flags", Owner::DataLoss, "a list of flags"),
    output("download_latency", Owner::Latency, SECONDS),
    input("download_maxsize", Owner::SizeLimit, "a number of bytes"),
    input("download_slot", Owner::Slot, "a string or a number"),
    input("download_timeout", Owner::Timeout, SECONDS),
    input("download_warnsize", Owner::SizeLimit, "a number of bytes"),
    input("fingerprint_scope", Owner::Engine, "any value"),
    input("ftp_local_filename", Owner::Ftp, "a path"),
    input("ftp_passive", Owner::Ftp, BOOL),
    input("ftp_password", Owner::Ftp, TEXT),
    input("ftp_user", Owner::Ftp, TEXT),
    input("give_up_log_level", Owner::Retry, "a log level, by name or number"),
    input("handle_httpstatus_all", Owner::HttpError, BOOL),
    input("handle_httpstatus_list", Owner::HttpError, "a list of statuses"),
    input("http_auth_domain", Owner::Auth, TEXT),
    input("http_pass", Owner::Auth, TEXT),
    input("http_user", Owner::Auth, TEXT),
    input("is_secure", Owner::S3, BOOL),
    output("is_start_request", Owner::Engine, BOOL),
    output("link_text", Owner::Engine, TEXT),
    input("max_retry_times", Owner::Retry, COUNT),
    input("priority_adjust", Owner::Retry, "a whole number"),
    input("proxy", Owner::Proxy, "an http, https or socks5 URL, or null"),
    input("proxy_headers", Owner::Proxy, "an object of header names and values"),
    input("redirect_http_codes", Owner::Redirect, "a list of statuses"),
    output("redirect_reasons", Owner::Redirect, "a list of statuses and strings"),
    output("redirect_times", Owner::Redirect, COUNT),
    input("redirect_ttl", Owner::Redirect, COUNT),
    output("redirect_urls", Owner::Redirect, "a list of strings"),
    input("referrer_policy", Owner::RefererPolicy, TEXT),
    output("retry_times", Owner::Retry, COUNT),
    output("rule", Owner::Engine, COUNT),
    input("sticky_keys", Owner::Engine, "a list of key names"),
    input("verbatim_url", Owner::Engine, BOOL),
];

pub(super) const fn find(name: &str) -> Option<&'static BuiltIn> {
    match row(name) {
        Some(row) => Some(&BUILT_IN[row as usize]),
        None => None,
    }
}

pub(super) const fn row(name: &str) -> Option<u8> {
    let (name, mut row) = (name.as_bytes(), 0);
    while row < BUILT_IN.len() {
        let (known, mut same) = (BUILT_IN[row].name.as_bytes(), 0);
        while known.len() == name.len() && same < name.len() && known[same] == name[same] {
            same += 1;
        }
        if same == known.len() {
            return Some(row as u8);
        }
        row += 1;
    }
    None
}

/// The keys that must travel with a key when it is copied to another request.
pub(super) fn companions(name: &str) -> &'static [&'static str] {
    match name {
        "proxy" => &["_auth_proxy", "_scheme_proxy"],
        "http_user" | "http_pass" => &["http_auth_domain", "_auth_origin"],
        "cookies" => &["_cookies_url"],
        _ => &[],
    }
}

/// A value as it may be printed.
pub(super) fn mask(name: &str, value: Value, secret: bool) -> Value {
    match (name, value) {
        (_, Value::Null) => Value::Null,
        ("proxy", Value::String(url)) => crate::error::without_userinfo(&url).into(),
        ("proxy" | "http_pass" | "ftp_password" | "proxy_headers" | "cookies", _) => "***".into(),
        _ if secret => "***".into(),
        (_, value) => value,
    }
}
