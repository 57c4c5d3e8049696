#![doc = include_str!("../README.md")]

pub mod download;
pub mod job;
pub mod page;
pub mod settings;
pub mod spider;
#[cfg(feature = "spider-file")]
pub mod spider_file;

mod admission;
mod crawl;
mod crawler;
mod dedup;
mod error;
mod expect;
mod frontier;
mod report;
mod request;
mod run;
mod seen;
mod target;

pub use crawl::{Control, HostLoad};
pub use crawler::Crawler;
pub use dedup::{Fingerprint, FingerprintScope, VerbatimUrl};
pub use error::Error;
pub use expect::Expect;
pub use middleware::{BoxError, Meta, Url};
pub use page::Page;
pub use pipeline::{Feed, Flow, Pipeline, Stats};
pub use report::{Ending, Report};
pub use request::Request;
pub use settings::Settings;
pub use spider::{Failure, LinkExtractor, Out, Rule, Sitemaps, Spider, spider_fn};
pub use target::{IntoTarget, Target};
pub use {tower_crawl_middleware as middleware, tower_crawl_pipeline as pipeline};

/// What a callback returns.
pub type Result<T = (), E = BoxError> = std::result::Result<T, E>;

/// The manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/spiders.md")]
struct Manual;
