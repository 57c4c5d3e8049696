//! Noticing that a host is away, so that its queue is parked instead of burnt.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{Meta, Url};

/// So many different requests must fail in a row.
const FAILURES: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A GET that worked, with the keys that hold its route.
pub(crate) struct Probe {
    pub(crate) url: Arc<Url>,
    pub(crate) meta: Meta,
}

/// What one download says about its host.
pub(crate) enum Health {
    /// It answered. A plain GET can serve as a probe later.
    Up(Option<Probe>),
    /// It did not.
    Down { url: Arc<Url>, reach: Reach },
    /// The request never left.
    Unknown,
}

/// How much of a host a failure speaks for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It may be the fault of this URL alone.
    #[default]
    Url,
    /// The connection was refused.
    Origin,
    /// robots.txt is unavailable, so every request of the origin will fail unsent.
    Robots,
}

#[derive(Default)]
pub(super) struct Outage {
    failed: Vec<Arc<Url>>,
    known_good: Option<Probe>,
    reach: Reach,
    pub(super) parked: Option<Parked>,
}

pub(super) struct Parked {
    since: Instant,
    probes: u32,
    pub(super) next_probe: Instant,
    pub(super) given_up: bool,
}

pub(super) enum Change {
    Parked,
    Back,
    GivenUp,
}

impl Outage {
    /// `others` is how many more requests the host has, queued or out.
    pub(super) fn record(&mut self, health: Health, timeout: Duration, others: usize) -> Option<Change> {
        let (url, reach) = match health {
            Health::Down { url, reach } if !timeout.is_zero() => (url, reach),
            Health::Up(probe) => {
                self.failed.clear();
                self.known_good = probe.or(self.known_good.take());
                return self.parked.take().map(|_| Change::Back);
            }
            _ => return None,
        };
        let now = Instant::now();
        self.reach = reach;
        if let Some(parked) = &mut self.parked {
            // Requests that were in flight when the host was parked are not probes.
            if now >= parked.next_probe {
                let left = timeout.saturating_sub(now - parked.since);
                parked.next_probe =
                    now + Duration::from_secs(1 << parked.probes.min(16)).min(LONGEST_WAIT).min(left);
                parked.probes += 1;
                return (left.is_zero() && !std::mem::replace(&mut parked.given_up, true))
                    .then_some(Change::GivenUp);
            }
            return None;
        }
        if !self.failed.contains(&url) {
            self.failed.push(url);
        }
        // Requests that are bound to fail need not be spent to prove it.
        let doomed = if reach == Reach::Robots { others } else { 0 };
        self.parked = (self.failed.len() + doomed >= FAILURES).then_some(Parked {
            since: now,
            probes: 0,
            next_probe: now,
            given_up: false,
        });
        self.parked.is_some().then_some(Change::Parked)
    }

    /// A run of broken pages looks like an outage, and a page that worked before tells them apart. It
    /// takes turns with queued requests, since it may have broken too.
    pub(super) fn probe(&self) -> Option<Probe> {
        let good =
            self.known_good.as_ref().filter(|_| self.parked.as_ref().is_some_and(|it| it.probes % 2 == 0))?;
        let is_elsewhere = || self.failed.last().is_some_and(|url| url.origin() != good.url.origin());
        (self.reach == Reach::Url || is_elsewhere())
            .then(|| Probe { url: Arc::clone(&good.url), meta: good.meta.for_side_request() })
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.parked.as_ref().is_some_and(|parked| parked.given_up)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.failed.is_empty()
    }
}
