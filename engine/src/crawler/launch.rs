//! Running a crawler: opening its job and its pipeline, and closing them in the order that loses nothing.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;
use tower::ServiceBuilder;

use super::Crawler;
use crate::{
    Ending, Error, Report, Spider, Stats,
    admission::Admission,
    crawl::Crawl,
    download::Layers,
    frontier::{Frontier, MemoryFrontier, Order, Policy},
    job::{Carried, Keeper, Opened, Spec},
    middleware::cookies::Jars,
    pipeline::{Context, Durability, FeedDefaults, Outcome},
    run::Run,
    spider::{Callbacks, DepthLayer, SpiderService, StartLayer},
};

impl<S: Spider> Crawler<S> {
    /// Crawls until nothing is left, or until told to stop.
    ///
    /// # Errors
    /// If it cannot start, or a sink, the job or the start requests fail. A failed request is not an error.
    pub async fn run(self) -> Result<Report, Error> {
        let Self { spider, settings, control, choices, mut feeds, mut starts, .. } = self;
        self.mistake.map_or(Ok(()), Err)?;
        let (stats, started) = (control.stats().clone(), Instant::now());
        let job = Spec::new(&settings, spider.name())?;
        let layers = Layers::new(&settings, &choices)?;
        let jars = layers.cookies.as_ref().map(|cookies| cookies.jars().clone());
        let policy = Policy {
            slots: layers.slots.clone(),
            order: if settings.get("BREADTH_FIRST")? { Order::OldestFirst } else { Order::NewestFirst },
            outage_timeout: settings.duration("HOST_OUTAGE_TIMEOUT"),
            stats: stats.clone(),
        };
        let depth = DepthLayer::new(&stats)
            .limit(settings.get("DEPTH_LIMIT")?)
            .priority(settings.get("DEPTH_PRIORITY")?);
        let depth = depth.verbose(settings.get("DEPTH_STATS_VERBOSE")?);
        feeds.extend(
            FeedDefaults::from_settings(|name| settings.get(name).ok())?.feeds(&settings.get("FEEDS")?)?,
        );
        let sticky_keys: Vec<String> = settings.get("STICKY_META_KEYS")?;
        let links_are_just_urls =
            self.fingerprint.is_none() && self.spider_layers.is_empty() && sticky_keys.is_empty();
        // Redis may lose its last writes, and a worker must then be able to forget what it has seen.
        let seen_is_lasting = !job.as_ref().is_some_and(Spec::is_shared);
        let crawl = Arc::new(Crawl {
            args: self.args,
            offsite: layers.offsite.clone(),
            downloads: layers.stack(&settings, choices, &stats),
            seen: Default::default(),
            sticky_keys,
            memo: (links_are_just_urls && seen_is_lasting).then(Default::default),
            duplicates: stats.counter("dupefilter/filtered"),
            offsite_links: stats.counter("offsite/filtered"),
            changed: Default::default(),
            checkpoint_wanted: Default::default(),
            error: Default::default(),
            settings,
            control,
        });
        let admission = Arc::new(Admission::new(Arc::clone(&crawl), self.fingerprint, job.is_some()));

        let inner = ServiceBuilder::new()
            .option_layer(self.sitemaps)
            .layer(self.rules)
            .service(Callbacks(Arc::clone(&spider)));
        let inner =
            self.spider_layers.into_iter().rev().fold(SpiderService::new(inner), |inner, wrap| wrap(inner));
        let stack =
            SpiderService::new(ServiceBuilder::new().layer(StartLayer::new()).layer(depth).service(inner));

        let (frontier, mut keeper, durability): (Arc<dyn Frontier<S::Visit>>, _, _) = match job {
            None => (Arc::new(MemoryFrontier::new(policy)), None, Durability::AtClose),
            Some(job) => {
                let Some(opened) = job.open(&crawl, policy, &feeds).await? else {
                    crawl.downloads.close().await;
                    return Ok(already_finished(stats));
                };
                let Opened { frontier, job, durability, carried: stored, starts_read } = opened;
                let parts = [
                    Some(carry_stats(&stats, crawl.settings.get("JOB_RETRY_FAILED")?)),
                    Some(carry_spider(&spider)),
                    jars.map(carry_cookies),
                    admission.carried(),
                ];
                if starts_read {
                    starts.clear();
                }
                (frontier, Some(Keeper::new(job, parts.into_iter().flatten().collect(), stored)?), durability)
            }
        };
        crawl.control.watch(&(Arc::clone(&frontier) as _));

        let context = Context::new(spider.name()).with_settings(crawl.settings.values());
        let context = context.with_stats(stats.clone()).with_durability(durability);
        #[cfg(feature = "files")]
        let context = context.with_extension(Arc::clone(&crawl) as Arc<dyn crate::pipeline::Fetcher>);
        let pipeline =
            self.pipeline.unwrap_or_default().after(self.first_stages).sinks(feeds).open(context).await?;
        if stats.get("start_time").is_none() {
            stats.set("start_time", jiff::Timestamp::now().to_string());
        }

        let run = Run::new(Arc::clone(&crawl), Arc::clone(&frontier), admission, stack, pipeline.clone());
        let work = run.complete(stream::iter(starts).flatten().boxed());
        match &mut keeper {
            Some(keeper) => keeper.keep(&crawl, &pipeline, work).await,
            None => work.await,
        }
        crawl.downloads.close().await;

        if frontier.abandoned() > 0 {
            stats.set("outage/abandoned", frontier.abandoned());
        }
        let error = crawl.error.lock().take();
        let ending = crawl.control.ending().filter(|_| error.is_none()).cloned().unwrap_or(Ending::Failed);
        // A crawl that was cut short has not had its chance.
        let is_paused = ending == Ending::Shutdown || keeper.is_some() && matches!(ending, Ending::Closed(_));
        let breaches = if is_paused { Vec::new() } else { self.expect.breaches(&stats) };
        let closed = pipeline.close(outcome(&ending, &stats, keeper.is_some())).await;
        let mut result = error.map_or(closed.map_err(Error::from), Err);
        if let Some(keeper) = keeper {
            let left = keeper.close(result.is_ok() && ending == Ending::Finished).await;
            result = result.and_then(|items| left.map(|()| items));
        }
        stats.set("finish_reason", if result.is_ok() { ending.as_str() } else { Ending::Failed.as_str() });
        stats.set("finish_time", jiff::Timestamp::now().to_string());
        stats.set("elapsed_time_seconds", started.elapsed().as_secs_f64());
        let items = result?;
        Ok(Report { ending, stats, items_failed: items.failed, dead_letters: items.dead_letters, breaches })
    }
}

fn outcome(ending: &Ending, stats: &Stats, is_job: bool) -> Outcome {
    match ending {
        Ending::Failed => Outcome::Failed,
        // A worker that found nothing left to take has not failed.
        Ending::Finished if is_job && stats.count("request_failed_count") == 0 => Outcome::Succeeded,
        _ if stats.count("page_count") == 0 && stats.count("item_scraped_count") == 0 => Outcome::Failed,
        Ending::Closed(_) if is_job => Outcome::Interrupted,
        Ending::Finished | Ending::AlreadyFinished | Ending::Closed(_) => Outcome::Succeeded,
        Ending::Shutdown | Ending::HostsAway => Outcome::Interrupted,
    }
}

fn already_finished(stats: Stats) -> Report {
    let ending = Ending::AlreadyFinished;
    stats.set("finish_reason", ending.as_str());
    Report { ending, stats, items_failed: 0, dead_letters: None, breaches: Vec::new() }
}

/// Failures that are about to be tried again are no longer counted.
fn carry_stats(stats: &Stats, retries_failed: bool) -> Carried {
    let (saved, restored) = (stats.clone(), stats.clone());
    Carried::new(
        "statistics",
        move || serde_json::to_vec(&saved.snapshot()).ok(),
        move |bytes| {
            let mut all: BTreeMap<String, Value> = serde_json::from_slice(bytes)?;
            if retries_failed || all.get("page_count").is_none_or(|pages| *pages == 0) {
                let of_failures = ["request_failed_", "httperror/", "robotstxt/forbidden_by_rule"];
                all.retain(|name, _| !of_failures.iter().any(|start| name.starts_with(start)));
            }
            restored.restore(all);
            Ok(())
        },
    )
}

fn carry_spider<S: Spider>(spider: &Arc<S>) -> Carried {
    let (saved, restored) = (Arc::clone(spider), Arc::clone(spider));
    Carried::new(
        "spider state",
        move || serde_json::to_vec(&saved.state()?).ok(),
        move |bytes| restored.restore(serde_json::from_slice(bytes)?),
    )
}

fn carry_cookies(jars: Jars) -> Carried {
    let (restored, mut stored) = (jars.clone(), 0);
    Carried::new(
        "cookies",
        move || {
            let revision = jars.revision();
            (std::mem::replace(&mut stored, revision) != revision).then(|| jars.to_json().into_bytes())
        },
        move |bytes| Ok(restored.load_json(str::from_utf8(bytes)?)?),
    )
}
