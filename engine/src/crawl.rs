//! What every part of one running crawl shares.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    Ending, Error, Settings, Stats,
    download::Downloads,
    frontier::Queue,
    middleware::{self, offsite::OffsiteLayer},
    pipeline::Counter,
    seen::Seen,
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
    /// Tells the idle workers to look at the frontier again.
    pub(crate) changed: Notify,
    /// Asks for a job's next checkpoint to come at once.
    pub(crate) checkpoint_wanted: Notify,
    pub(crate) error: Mutex<Option<Error>>,
}

impl Crawl {
    pub(crate) fn stats(&self) -> &Stats {
        self.control.stats()
    }

    /// Ends the crawl. The first error is the one that it returns.
    pub(crate) fn fail(&self, error: Error) {
        self.error.lock().get_or_insert(error);
        self.control.end(Ending::Failed);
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

/// The requests of one host, or of one `download_slot`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostLoad {
    /// The name of the host or slot.
    pub host: String,
    /// How many wait.
    pub queued: u64,
    /// How many are being downloaded.
    pub in_flight: u64,
}

/// A handle on a crawl, to watch it or stop it from outside.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    stats: Stats,
    ending: OnceLock<Ending>,
    stopped: watch::Sender<bool>,
    queue: OnceLock<Weak<dyn Queue>>,
}

impl Control {
    /// The crawl's statistics, live.
    pub fn stats(&self) -> &Stats {
        &self.0.stats
    }

    /// How many requests wait, which on Redis is over all workers. It is 0 unless the crawl is running.
    pub fn queued(&self) -> u64 {
        self.queue().map_or(0, |queue| queue.queued())
    }

    /// The ten hosts with the most requests queued or in flight, the busiest first. On Redis they are
    /// this worker's. It looks at every host, so ask about once a second at most.
    pub fn busiest_hosts(&self) -> Vec<HostLoad> {
        self.queue().map(|queue| queue.busiest(10)).unwrap_or_default()
    }

    pub(crate) fn watch(&self, queue: &Arc<dyn Queue>) {
        let _ = self.0.queue.set(Arc::downgrade(queue));
    }

    fn queue(&self) -> Option<Arc<dyn Queue>> {
        self.0.queue.get()?.upgrade()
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
