//! Keys that more than one layer reads. Each owner re-exports its own.

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::{Error, Meta, key};

key!(
    /// Lets every status through, and stops redirects.
    pub HandleHttpStatusAll, "handle_httpstatus_all", bool
);
key!(
    /// Statuses that are let through beside 2xx. A listed redirect is not followed.
    pub HandleHttpStatusList, "handle_httpstatus_list", Vec<u16>
);
key!(
    /// The most bytes that a body may have, as declared, received or decoded. 0 is no limit.
    pub DownloadMaxSize, "download_maxsize", u64
);
key!(
    /// The size of body above which a warning is logged. 0 is no warning.
    pub DownloadWarnSize, "download_warnsize", u64
);
key!(
    /// Seconds from the start of the last attempt to its response headers.
    pub DownloadLatency, "download_latency", f64
);
key!(
    /// The queue whose concurrency and delay apply. It is filled in with the host name.
    pub DownloadSlot, "download_slot", Name
);
key!(
    /// Picks an independent cookie jar, which is made on first use.
    pub CookieJarName, "cookiejar", serde_json::Value
);
key!(
    /// What is doubtful about a body that was delivered all the same. Absent if nothing is.
    pub DownloadFlags, "download_flags", Vec<Flag>
);
key!(
    /// The names of the keys that followed links inherit. See [`Meta::stick`].
    pub StickyKeys, "sticky_keys", Vec<String>
);
key!(pub(crate) SecretKeys, "_secret", Vec<String>);
key!(pub(crate) LeftOrigin, "_left_origin", bool);

/// A doubt about a delivered body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Flag {
    /// It ended early, and the request asked for what had arrived.
    DataLoss,
    /// It had no length, and TLS ended without saying so: it may be partial.
    Partial,
    /// Its gzip trailer was missing or wrong.
    BadTrailer,
}

/// A name that JSON may also give as a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Name(pub String);

impl<T: Into<String>> From<T> for Name {
    fn from(name: T) -> Self {
        Self(name.into())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(name) => Ok(Self(name)),
            serde_json::Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err(serde::de::Error::custom("expected a string or a number")),
        }
    }
}

/// Whether the request's own keys ask for this status; `None` if they do not say.
pub(crate) fn handles(meta: &Meta, status: StatusCode) -> Result<Option<bool>, Error> {
    if meta.get(HandleHttpStatusAll)? == Some(true) {
        return Ok(Some(true));
    }
    Ok(meta.get(HandleHttpStatusList)?.map(|list| list.contains(&status.as_u16())))
}

/// A key that holds seconds, as a duration.
pub(crate) fn seconds<K>(meta: &Meta, key: K) -> Result<Option<std::time::Duration>, Error>
where
    K: crate::Key<Value = f64>,
{
    /// Far beyond any real wait, and small enough to add to any instant.
    const LONGEST: f64 = 1e9;
    match meta.get(key)? {
        Some(seconds) if seconds >= 0.0 => Ok(Some(std::time::Duration::from_secs_f64(seconds.min(LONGEST)))),
        Some(_) => Err(meta.wrong_value::<K>()),
        None => Ok(None),
    }
}
