//! What makes two requests the same.

use std::hash::{BuildHasherDefault, Hasher};

use http::Method;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    Request, Url,
    middleware::{key, urls},
};

key!(
    /// The URL is not escaped, and counts for the duplicate filter as written, fragment included.
    pub VerbatimUrl, "verbatim_url", bool
);
key!(
    /// Requests are duplicates only within one scope. Give it the name of the request's cookie jar to
    /// fetch a URL once for each jar.
    pub FingerprintScope, "fingerprint_scope", serde_json::Value
);

/// What the duplicate filter knows a request by. At 128 bits, a collision among a trillion requests is
/// less likely than one in a hundred trillion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u128);

impl Fingerprint {
    /// The fingerprint of any bytes.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(xxh3_128(bytes.as_ref()))
    }

    /// This fingerprint with more bytes mixed in, such as a header that tells requests apart.
    #[must_use]
    pub fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        Self::of([self.0.to_le_bytes(), Self::of(bytes).0.to_le_bytes()].as_flattened())
    }

    /// That of a plain GET.
    pub(crate) fn of_url(url: &Url) -> Self {
        Self::of(urls::canonical(url).as_bytes())
    }

    pub(crate) fn of_request<V>(request: &Request<V>) -> Self {
        let mut fingerprint = match request.meta.get(VerbatimUrl) {
            Ok(Some(true)) => Self::of(
                request
                    .extra
                    .as_ref()
                    .and_then(|extra| extra.verbatim.as_deref())
                    .unwrap_or(request.url.as_str()),
            ),
            _ => Self::of_url(&request.url),
        };
        if request.http_method() != Method::GET || !request.body_bytes().is_empty() {
            fingerprint = fingerprint.and(request.http_method().as_str()).and(request.body_bytes());
        }
        match request.meta.get(FingerprintScope) {
            Ok(Some(scope)) if !scope.is_null() => fingerprint.and(scope.to_string()),
            _ => fingerprint,
        }
    }
}

/// A fingerprint is a hash already.
#[derive(Default)]
pub(crate) struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_128(bytes) as u64;
    }

    fn write_u128(&mut self, fingerprint: u128) {
        self.0 = fingerprint as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(crate) type FingerprintSet = std::collections::HashSet<Fingerprint, BuildHasherDefault<Prehashed>>;
