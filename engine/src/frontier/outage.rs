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
    /// It did not. Unless it refused the connection, the fault may be that of this URL alone.
    Down { url: Arc<Url>, refused: bool },
    /// The request never left.
    Unknown,
}

#[derive(Default)]
pub(super) struct Outage {
    failed: Vec<Arc<Url>>,
    known_good: Option<Probe>,
    refused: bool,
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
    pub(super) fn record(&mut self, health: Health, timeout: Duration) -> Option<Change> {
        let (url, refused) = match health {
            Health::Down { url, refused } if !timeout.is_zero() => (url, refused),
            Health::Up(probe) => {
                self.failed.clear();
                self.known_good = probe.or(self.known_good.take());
                return self.parked.take().map(|_| Change::Back);
            }
            _ => return None,
        };
        let now = Instant::now();
        self.refused = refused;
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
        self.parked = (self.failed.len() >= FAILURES).then_some(Parked {
            since: now,
            probes: 0,
            next_probe: now,
            given_up: false,
        });
        self.parked.is_some().then_some(Change::Parked)
    }

    /// A run of broken pages looks like an outage, and only a page that worked before can tell them apart.
    pub(super) fn probe(&self) -> Option<Probe> {
        let good = self.known_good.as_ref().filter(|_| self.parked.is_some() && !self.refused)?;
        Some(Probe { url: Arc::clone(&good.url), meta: good.meta.for_side_request() })
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.parked.as_ref().is_some_and(|parked| parked.given_up)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.failed.is_empty()
    }
}
