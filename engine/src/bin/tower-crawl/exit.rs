//! Exit codes.

use std::process::ExitCode;

use tower_crawl::{Ending, Report, Settings};

use crate::config::is_given;

/// Clap exits with 2 for a wrong command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Error = 1,
    NothingFetched = 3,
    ItemsFailed = 4,
    Breached = 5,
    AlreadyFinished = 6,
    HostsAway = 7,
    Interrupted = 130,
}

impl Exit {
    /// `needs_pages` is false where a failed request is a result like any other.
    pub(crate) fn of(report: &Report, settings: &Settings, needs_pages: bool) -> Self {
        // One of many workers may find that the others have done it all.
        let is_spare_worker = is_given(settings, "REDIS_URL")
            && report.failures() <= report.stats.count("response_received_count");
        match report.ending {
            Ending::AlreadyFinished => Self::AlreadyFinished,
            Ending::Shutdown => Self::Interrupted,
            _ if report.items_failed > 0 => Self::ItemsFailed,
            Ending::HostsAway => Self::HostsAway,
            _ if needs_pages && report.pages() == 0 && !is_spare_worker => Self::NothingFetched,
            _ if !report.breaches.is_empty() => Self::Breached,
            _ => Self::Done,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
