//! Samples of a crawl over time, for its report.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::Response;
use tokio::time::{Instant, sleep};
use tower::util::MapResultLayer;
use tower_crawl::{
    Meta, Stats,
    middleware::{Error, FullBody, latency::DownloadLatency},
};

/// Past this many samples, every other one goes and the rest come half as often.
const MOST_SAMPLES: usize = 240;
/// Latencies go into buckets that grow by a quarter of a doubling, from 0.1 ms to half an hour.
const BUCKETS: usize = 96;
const LEAST_SECONDS: f64 = 1e-4;

/// What an attempt can end as.
pub(super) const CLASSES: [&str; 5] = ["2xx", "3xx", "4xx", "5xx", "no response"];

struct Attempts {
    classes: [AtomicU64; CLASSES.len()],
    latencies: [AtomicU64; BUCKETS],
}

/// Totals so far, so that any sample can be dropped.
pub(super) struct Sample {
    pub(super) seconds: f64,
    pub(super) pages: u64,
    pub(super) items: u64,
    pub(super) classes: [u64; CLASSES.len()],
    latencies: [u64; BUCKETS],
}

impl Sample {
    /// The latency in milliseconds that this share of the responses since `earlier` kept within.
    pub(super) fn latency(&self, earlier: &Self, share: f64) -> Option<f64> {
        let counts = || self.latencies.iter().zip(&earlier.latencies).map(|(now, then)| now - then);
        let wanted = (counts().sum::<u64>() as f64 * share).ceil().max(1.0) as u64;
        let mut sum = 0;
        let bucket = counts().position(|count| {
            sum += count;
            sum >= wanted
        })?;
        Some(LEAST_SECONDS * 1e3 * ((bucket as f64 + 0.5) / 4.0).exp2())
    }
}

pub(crate) struct Timeline {
    started: Instant,
    attempts: Arc<Attempts>,
    samples: Vec<Sample>,
}

type Attempt = Result<Response<FullBody>, Error>;

impl Default for Timeline {
    fn default() -> Self {
        let attempts =
            Attempts { classes: Default::default(), latencies: [const { AtomicU64::new(0) }; BUCKETS] };
        Self { started: Instant::now(), attempts: Arc::new(attempts), samples: Vec::new() }
    }
}

impl Timeline {
    /// Counts each attempt's status and latency.
    pub(crate) fn layer(&self) -> MapResultLayer<impl Fn(Attempt) -> Attempt + Clone + Send + Sync + use<>> {
        let attempts = Arc::clone(&self.attempts);
        MapResultLayer::new(move |attempt: Attempt| {
            let class =
                attempt.as_ref().map_or(4, |response| (response.status().as_u16() / 100).clamp(2, 5) - 2);
            attempts.classes[usize::from(class)].fetch_add(1, Relaxed);
            let meta = attempt.as_ref().ok().and_then(|response| response.extensions().get::<Meta>());
            if let Some(seconds) = meta.and_then(|meta| meta.get(DownloadLatency).ok()?) {
                let bucket = ((seconds / LEAST_SECONDS).log2() * 4.0) as usize;
                attempts.latencies[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
            }
            attempt
        })
    }

    pub(crate) async fn record(timeline: Option<&mut Self>, stats: &Stats) -> Infallible {
        let Some(timeline) = timeline else { return std::future::pending().await };
        super::begun(stats).await;
        let mut every = Duration::from_millis(100);
        loop {
            timeline.sample(stats);
            if timeline.samples.len() > MOST_SAMPLES {
                timeline.samples = timeline.samples.drain(..).step_by(2).collect();
                every *= 2;
            }
            sleep(every).await;
        }
    }

    pub(crate) fn finish(mut self, stats: &Stats) -> Samples {
        if self.samples.is_empty() {
            self.samples.push(Sample {
                seconds: 0.0,
                pages: 0,
                items: 0,
                classes: [0; 5],
                latencies: [0; BUCKETS],
            });
        }
        // A last step that is very short would give a wild rate.
        self.samples.truncate((self.samples.len() - 1).max(1));
        self.sample(stats);
        Samples(self.samples)
    }

    fn sample(&mut self, stats: &Stats) {
        self.samples.push(Sample {
            seconds: self.started.elapsed().as_secs_f64(),
            pages: stats.count("page_count"),
            items: stats.count("item_scraped_count"),
            classes: self.attempts.classes.each_ref().map(|count| count.load(Relaxed)),
            latencies: self.attempts.latencies.each_ref().map(|count| count.load(Relaxed)),
        });
    }
}

/// Two or more samples, oldest first.
pub(crate) struct Samples(pub(super) Vec<Sample>);
