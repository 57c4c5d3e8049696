//! Watching a crawl. All of it samples the statistics from the side.

pub(crate) mod metrics;
pub(crate) mod report;

mod chart;
mod progress;
mod summary;
mod timeline;

use tower_crawl::Stats;

pub(crate) use self::{progress::Progress, summary::Summary, timeline::Timeline};

/// The counts whose names start with `prefix`, by the rest of the name, greatest first.
fn breakdown(stats: &Stats, prefix: &str) -> Vec<(String, u64)> {
    let counts = stats.snapshot().into_iter();
    let mut counts: Vec<_> = counts
        .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value.as_u64()?)))
        .collect();
    counts.retain(|(_, count)| *count > 0);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

/// Waits for the crawl to begin. A resumed job's counts are restored by then, and are no part of its rates.
async fn begun(stats: &Stats) {
    while stats.get("start_time").is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}
