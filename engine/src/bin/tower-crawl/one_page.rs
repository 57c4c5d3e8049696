//! A crawl of one request, for `select` and `explain`.

use serde_json::Value;
use tokio::sync::mpsc;
use tower_crawl::{Crawler, Failure, Out, Page, Request, Result, Settings, Spider};

use crate::crawl::block_on;

struct Keep(mpsc::UnboundedSender<Result<Page, Failure>>);

impl Spider for Keep {
    type Visit = ();
    type Item = ();

    async fn parse(&self, page: &Page, (): (), _: &mut Out<(), ()>) -> Result {
        Ok(self.0.send(Ok(page.clone()))?)
    }

    async fn failed(&self, failure: Failure, (): (), _: &mut Out<(), ()>) -> Result {
        Ok(self.0.send(Err(failure))?)
    }
}

/// The page, or why there is none. A spider's settings may name its job and its feeds, which are left alone.
pub(crate) fn fetch(request: Request, mut settings: Settings) -> Result<Result<Page, Failure>> {
    for name in ["JOBDIR", "REDIS_URL", "RUN_ID"] {
        settings.set(name, Value::Null)?;
    }
    settings.set("JOB_RETRY_FAILED", false)?;
    settings.set("FEEDS", serde_json::Map::new())?;
    let (sender, mut outcome) = mpsc::unbounded_channel();
    let crawler = Crawler::new(Keep(sender)).settings(settings).request(request);
    let report = block_on(async { Ok(crawler.run().await?) })?;
    outcome.try_recv().map_err(|_| {
        match report.stats.count("offsite/filtered") {
            0 => "the request was dropped before it had an answer",
            _ => "the request, or a redirect of it, leaves ALLOWED_DOMAINS",
        }
        .into()
    })
}
