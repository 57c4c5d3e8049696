#![doc = include_str!("../README.md")]
// The shared plumbing serves many layers, and a build with only some of them leaves parts of it idle.
#![cfg_attr(
    not(all(feature = "layers", feature = "client")),
    allow(dead_code, unreachable_pub, unused_imports)
)]

#[cfg(feature = "auth")]
pub mod auth;
#[cfg(feature = "autothrottle")]
pub mod autothrottle;
#[cfg(feature = "bind-address")]
pub mod bind_address;
#[cfg(feature = "cache")]
pub mod cache;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "cookies")]
pub mod cookies;
#[cfg(feature = "data-loss")]
pub mod data_loss;
#[cfg(feature = "decompression")]
pub mod decompression;
#[cfg(feature = "default-headers")]
pub mod default_headers;
#[cfg(feature = "ftp")]
pub mod ftp;
#[cfg(feature = "http-error")]
pub mod http_error;
#[cfg(feature = "latency")]
pub mod latency;
#[cfg(feature = "local")]
pub mod local;
#[cfg(feature = "offsite")]
pub mod offsite;
#[cfg(feature = "proxy")]
pub mod proxy;
#[cfg(feature = "read-body")]
pub mod read_body;
#[cfg(feature = "redirect")]
pub mod redirect;
#[cfg(feature = "referer")]
pub mod referer;
#[cfg(feature = "retry")]
pub mod retry;
#[cfg(feature = "robots")]
pub mod robots;
#[cfg(feature = "s3")]
pub mod s3;
#[cfg(feature = "size-limit")]
pub mod size_limit;
#[cfg(feature = "slot")]
pub mod slot;
#[cfg(feature = "timeout")]
pub mod timeout;

#[cfg(any(feature = "hyper-util", feature = "reqwest", feature = "ureq"))]
pub mod adapters;
pub mod follow;
pub mod future;
pub mod meta;
#[cfg(feature = "url")]
pub mod route;
pub mod stats;
#[cfg(feature = "url")]
pub mod urls;

#[cfg(feature = "url")]
mod address;
#[cfg(feature = "url")]
mod aim;
mod body;
mod builder;
#[cfg(feature = "url")]
mod credentials;
mod erase;
mod error;
mod ext;
mod gather;
mod jitter;
#[cfg(feature = "url")]
mod limits;
mod retry_after;
#[cfg(any(feature = "ftp", feature = "local"))]
mod scheme;
#[cfg(feature = "url")]
mod source;
#[cfg(any(feature = "client", feature = "ftp"))]
mod tcp;
mod trip;

pub use body::{Body, FullBody, Replay};
pub use builder::CrawlBuilderExt;
#[cfg(feature = "client")]
pub use client::Client;
pub use erase::{Erased, erase};
pub use error::{BoxError, Classifier, Error, ErrorKind};
pub use ext::{RequestExt, ResponseExt};
pub use meta::{Key, Meta};
#[cfg(any(feature = "ftp", feature = "local"))]
pub use scheme::SchemeBody;
#[cfg(feature = "url")]
pub use {ext::get, source::Source, url::Url};
