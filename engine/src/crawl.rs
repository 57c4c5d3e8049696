//! What every part of one running crawl shares.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use tokio::sync::watch;

use crate::{
    Ending, Settings, Stats,
    dedup::Seen,
    download::Downloads,
    middleware::{self, offsite::OffsiteLayer},
    pipeline::Counter,
    spider::LinkMemo,
};

pub(crate) struct Crawl {
    pub(crate) settings: Settings,
    pub(crate) args: BTreeMap<String, String>,
    pub(crate) control: Control,
    pub(crate) downloads: Downloads,
    pub(crate) offsite: OffsiteLayer,
    pub(crate) seen: Seen,
    pub(crate) sticky_keys: Vec<String>,
    /// Absent if a link's fate depends on more than its URL, so that none may be refused early.
    pub(crate) memo: Option<LinkMemo>,
    pub(crate) duplicates: Counter,
    pub(crate) offsite_links: Counter,
}

impl Crawl {
    pub(crate) fn stats(&self) -> &Stats {
        self.control.stats()
    }

    pub(crate) fn bad_request(&self, from: Option<&crate::Url>, error: &dyn fmt::Display) {
        self.stats().inc("request_invalid_count");
        match from.map(middleware::urls::printable) {
            Some(page) => tracing::warn!("skipped a request from {page}: {error:#}"),
            None => tracing::error!("skipped a start request: {error:#}"),
        }
    }
}

/// Lets the layers count into the crawl's [`Stats`].
pub(crate) struct Counting(pub(crate) Stats);

impl middleware::stats::Stats for Counting {
    fn add(&self, name: fmt::Arguments<'_>, amount: u64) {
        match name.as_str() {
            Some(name) => self.0.add(name, amount),
            None => self.0.add(&name.to_string(), amount),
        }
    }
}

/// A handle on a crawl, to watch it or stop it from outside.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    stats: Stats,
    ending: OnceLock<Ending>,
    stopped: watch::Sender<bool>,
}

impl Control {
    /// The crawl's statistics, live.
    pub fn stats(&self) -> &Stats {
        &self.0.stats
    }

    /// Finishes what is in flight, closes the pipeline, and starts nothing more.
    pub fn shutdown(&self) {
        self.end(Ending::Shutdown);
    }

    /// The first reason given stands.
    pub(crate) fn end(&self, ending: Ending) {
        if self.0.ending.set(ending).is_ok() {
            self.0.stopped.send_replace(true);
        }
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        self.0.ending.get()
    }

    pub(crate) async fn ended(&self) {
        let _ = self.0.stopped.subscribe().wait_for(|stopped| *stopped).await;
    }
}
