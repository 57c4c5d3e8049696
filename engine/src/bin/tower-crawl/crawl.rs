//! Runs a crawler.

use tokio::runtime::Builder;
use tower_crawl::{
    Crawler, Result, Settings, Spider,
    pipeline::{FeedDefaults, Mode},
};

use crate::{args::CrawlArgs, exit::Exit};

pub(crate) fn run<S: Spider>(
    mut crawler: Crawler<S>,
    settings: &Settings,
    args: &CrawlArgs,
    needs_pages: bool,
) -> Result<Exit> {
    let defaults = FeedDefaults::from_settings(|name| settings.get(name).ok())?;
    for (targets, mode) in [(&args.replace, Mode::Replace), (&args.append, Mode::Append)] {
        for target in targets {
            crawler = crawler.feed(defaults.feed(target, mode)?);
        }
    }
    if args.replace.is_empty() && args.append.is_empty() && !settings.is_set("FEEDS") {
        crawler = crawler.feed(defaults.feed("-", Mode::Append)?);
    }
    let is_alone = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime = if is_alone { Builder::new_current_thread() } else { Builder::new_multi_thread() }
        .enable_all()
        .build()?;
    let report = runtime.block_on(crawler.run())?;
    runtime.shutdown_background();
    if let Some(path) = &args.stats {
        std::fs::write(path, serde_json::to_vec_pretty(&report.stats.snapshot())?)?;
    }
    Ok(match () {
        () if report.items_failed > 0 => Exit::ItemsFailed,
        () if needs_pages && report.pages() == 0 => Exit::NothingFetched,
        () => Exit::Done,
    })
}
