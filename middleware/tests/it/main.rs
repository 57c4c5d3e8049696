//! Hand-stacked layers against the test server.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod basics;
mod bodies;
mod cache;
mod client;
mod codings;
mod cookies;
#[cfg(feature = "ftp")]
mod ftp;
mod keys;
mod limits;
#[cfg(any(feature = "hyper-util", feature = "reqwest", feature = "ureq"))]
mod other_clients;
mod politeness;
mod proxies;
mod redirects;
mod retries;
#[cfg(feature = "s3")]
mod s3;
mod safety;
mod sets;
mod support;
