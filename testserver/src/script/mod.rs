//! What the server answers, and to which requests.

#[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
pub(crate) mod coding;
pub(crate) mod faults;
#[cfg(feature = "script-file")]
pub(crate) mod file;
pub(crate) mod gate;
pub(crate) mod reply;
pub(crate) mod respond;
pub(crate) mod routes;
pub(crate) mod steps;
pub(crate) mod when;
