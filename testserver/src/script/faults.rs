//! Seeded random faults.

use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::respond::{Visits, stable_hash};
use crate::{Reply, Request, Respond};

/// Replaces a share of another responder's replies with faults.
///
/// Whether a request fails depends only on the seed, its host name, path and query, and how often that
/// URL was asked for before. So the same requests fail in every run, in whatever order they come.
///
/// ```
/// use tower_crawl_testserver::{Faults, Reply, Shop};
///
/// let site = Faults::new(Shop::new(1000)).seed(7).rate(0.04, 503).rate(0.01, Reply::reset()).at_most(2);
/// ```
#[must_use]
pub struct Faults {
    inner: Box<dyn Respond>,
    passed: AtomicUsize,
    seed: u64,
    faults: Vec<(f64, Reply)>,
    at_most: usize,
    visits: Visits,
}

impl Faults {
    /// Wraps `inner`, with no faults yet and a seed of 0.
    pub fn new(inner: impl Respond) -> Self {
        Self {
            inner: Box::new(inner),
            passed: AtomicUsize::new(0),
            seed: 0,
            faults: Vec::new(),
            at_most: usize::MAX,
            visits: Visits::default(),
        }
    }

    /// Chooses another set of requests to fail.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Gives `fault` to this share of the requests.
    ///
    /// # Panics
    /// If a rate is negative, or the rates add up to more than 1.
    #[track_caller]
    pub fn rate(mut self, rate: f64, fault: impl Into<Reply>) -> Self {
        self.faults.push((rate, fault.into()));
        assert!(valid_rates(self.faults.iter().map(|(rate, _)| *rate)), "{RATES}; the last was {rate}");
        self
    }

    /// Lets only the first so many requests for a URL fail, so that as many retries always succeed.
    pub fn at_most(self, at_most: usize) -> Self {
        Self { at_most, ..self }
    }

    fn draw(&self, request: &Request) -> Option<&Reply> {
        let visit = self.visits.count(request);
        if visit >= self.at_most {
            return None;
        }
        let mix = |seed: u64| fastrand::Rng::with_seed(seed).u64(..);
        let url = stable_hash(&[request.host(), request.path_and_query()]);
        let mut roll = (mix(mix(mix(self.seed) ^ url) ^ visit as u64) >> 11) as f64 / (1u64 << 53) as f64;
        self.faults.iter().find_map(|(rate, fault)| {
            roll -= rate;
            (roll < 0.0).then_some(fault)
        })
    }
}

pub(super) const RATES: &str = "fault rates lie between 0 and 1, and add up to at most 1";

pub(super) fn valid_rates(mut rates: impl Iterator<Item = f64> + Clone) -> bool {
    rates.clone().sum::<f64>() <= 1.0 + 1e-9 && rates.all(|rate| rate >= 0.0)
}

impl Respond for Faults {
    fn respond(&self, request: &Request, _: usize) -> Reply {
        match self.draw(request) {
            Some(fault) => fault.clone(),
            None => self.inner.respond(request, self.passed.fetch_add(1, Ordering::Relaxed)),
        }
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faults")
            .field("seed", &self.seed)
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}
