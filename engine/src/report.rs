//! What a finished crawl says of itself.

use std::path::PathBuf;

use crate::Stats;

/// Why a crawl ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Nothing was left to do.
    Finished,
    /// Its job was finished before this run, which changed nothing.
    AlreadyFinished,
    /// It was told to from outside, such as by Ctrl-C.
    Shutdown,
    /// A `CLOSESPIDER_*` limit was reached, or a callback asked, for this reason.
    Closed(String),
    /// Only the requests for hosts that stayed away were left.
    HostsAway,
    /// It could not go on; [`Crawler::run`](crate::Crawler::run) returns the error.
    Failed,
}

impl Ending {
    /// The `finish_reason` in the statistics.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Finished => "finished",
            Self::AlreadyFinished => "already_finished",
            Self::Shutdown => "shutdown",
            Self::Closed(reason) => reason,
            Self::HostsAway => "hosts_away",
            Self::Failed => "failed",
        }
    }
}

/// The result of a crawl.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// Why it ended.
    pub ending: Ending,
    /// Its statistics, under Scrapy's names.
    pub stats: Stats,
    /// How many items could not be stored.
    pub items_failed: u64,
    /// The file that holds those items.
    pub dead_letters: Option<PathBuf>,
    /// The [`Expect`](crate::Expect)ations that it fell short of, in words.
    pub breaches: Vec<String>,
}

impl Report {
    /// How many pages reached a callback.
    pub fn pages(&self) -> u64 {
        self.stats.count("page_count")
    }

    /// How many items passed the pipeline.
    pub fn items(&self) -> u64 {
        self.stats.count("item_scraped_count")
    }

    /// How many requests failed for good.
    pub fn failures(&self) -> u64 {
        self.stats.count("request_failed_count")
    }
}
