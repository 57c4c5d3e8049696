//! Recognising and encoding credentials.

use http::{HeaderName, HeaderValue};

/// Whether a header is marked sensitive or named like a credential.
pub(crate) fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    const PARTS: [&str; 10] =
        ["auth", "token", "secret", "passw", "credential", "session", "signature", "apikey", "jwt", "cookie"];
    let name = name.as_str();
    value.is_sensitive()
        || PARTS.iter().any(|part| name.contains(part))
        || name.split(['-', '_']).any(|word| matches!(word, "key" | "csrf" | "xsrf" | "bearer"))
}

/// A `Basic` header value: in Latin-1, as Scrapy sends it, unless `utf8` is set or Latin-1 cannot hold it.
#[cfg(any(feature = "auth", feature = "proxy"))]
pub(crate) fn basic(user: &str, password: &str, utf8: bool) -> HeaderValue {
    use base64::{Engine, prelude::BASE64_STANDARD};

    let pair = format!("{user}:{password}");
    let latin1: Option<Vec<u8>> = pair.chars().map(|c| u8::try_from(c).ok()).collect();
    let encoded = BASE64_STANDARD.encode(latin1.filter(|_| !utf8).unwrap_or_else(|| pair.into_bytes()));
    let mut value =
        HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is a valid header value");
    value.set_sensitive(true);
    value
}
