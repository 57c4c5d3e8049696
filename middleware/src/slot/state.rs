//! Politeness for one slot: a state machine with no I/O, which both the layer and a crawler's queue ask.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::jitter;

/// How hard one slot may be worked.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SlotConfig {
    /// The most requests at a time.
    pub concurrency: usize,
    /// The time between the starts of two requests.
    pub delay: Duration,
    /// The share, from 0 to 1, by which each delay is made longer or shorter at random.
    pub jitter: f64,
}

impl SlotConfig {
    /// So many requests at a time, whose starts are `delay` apart, give or take the share `jitter`.
    pub fn new(concurrency: usize, delay: Duration, jitter: f64) -> Self {
        Self { concurrency, delay, jitter }
    }
}

impl Default for SlotConfig {
    fn default() -> Self {
        Self { concurrency: 4, delay: Duration::ZERO, jitter: 0.5 }
    }
}

/// What a slot asks of the next request, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pace {
    /// The most requests at a time.
    pub concurrency: usize,
    /// The time from the start of one request to the start of the next.
    pub gap: Duration,
    /// When the next may start; `None` is at once.
    pub ready_at: Option<Instant>,
    /// The end of a pause that the server asked for.
    pub paused_until: Option<Instant>,
}

/// One queue of requests, usually those for one host.
#[derive(Debug)]
pub struct SlotState {
    pub(super) config: SlotConfig,
    inner: Mutex<Inner>,
    /// Waiters take turns, so only the first of them watches the clock.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

#[derive(Debug)]
struct Inner {
    active: usize,
    waiting: usize,
    last_start: Option<Instant>,
    /// The jitter that was drawn for the gap after `last_start`.
    factor: f64,
    /// AutoThrottle's delay, which takes the place of the configured one.
    throttle: Option<Duration>,
    /// robots.txt's `Crawl-delay`, which jitter never cuts into.
    floor: Duration,
    paused_until: Option<Instant>,
}

impl Inner {
    fn pace(&self, config: &SlotConfig) -> Pace {
        let delay = self.throttle.unwrap_or(config.delay);
        let gap =
            if delay.is_zero() { self.floor } else { jitter::spread(delay, self.factor).max(self.floor) };
        let after_gap = self.last_start.filter(|_| !gap.is_zero()).map(|last| last + gap);
        let (concurrency, paused_until) = (config.concurrency.max(1), self.paused_until);
        Pace { concurrency, gap, ready_at: after_gap.max(paused_until), paused_until }
    }

    /// Starts a request, or says until when to wait; `None` is until one finishes.
    fn start(&mut self, config: &SlotConfig, now: Instant) -> Result<(), Option<Instant>> {
        match self.pace(config) {
            pace if self.active >= pace.concurrency => Err(None),
            Pace { ready_at: Some(at), .. } if at > now => Err(Some(at)),
            _ => {
                (self.active, self.last_start, self.paused_until) = (self.active + 1, Some(now), None);
                self.factor = jitter::factor(config.jitter);
                Ok(())
            }
        }
    }
}

impl SlotState {
    pub(super) fn new(config: SlotConfig) -> Self {
        let inner = Inner {
            active: 0,
            waiting: 0,
            last_start: None,
            factor: 1.0,
            throttle: None,
            floor: Duration::ZERO,
            paused_until: None,
        };
        Self { config, inner: Mutex::new(inner), turn: tokio::sync::Mutex::default(), changed: Notify::new() }
    }

    /// What the slot asks of the next request.
    pub fn pace(&self) -> Pace {
        self.inner.lock().pace(&self.config)
    }

    /// Lets no request start before `until`.
    pub fn pause(&self, until: Instant) {
        let mut inner = self.inner.lock();
        inner.paused_until = inner.paused_until.max(Some(until));
    }

    /// Starts a request if that needs no wait and jumps no queue.
    pub(super) fn try_start(&self, floor: Option<Duration>) -> bool {
        let mut inner = self.inner.lock();
        inner.floor = inner.floor.max(floor.unwrap_or_default());
        inner.waiting == 0 && inner.start(&self.config, Instant::now()).is_ok()
    }

    /// Starts a request when its turn has come.
    pub(super) async fn start(&self) {
        struct Waiting<'a>(&'a SlotState);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.inner.lock().waiting -= 1;
            }
        }
        self.inner.lock().waiting += 1;
        let _waiting = Waiting(self);
        let _turn = self.turn.lock().await;
        loop {
            let started = self.inner.lock().start(&self.config, Instant::now());
            match started {
                Ok(()) => return,
                Err(None) => self.changed.notified().await,
                Err(Some(at)) => drop(tokio::time::timeout_at(at, self.changed.notified()).await),
            }
        }
    }

    pub(super) fn finish(&self) {
        let mut inner = self.inner.lock();
        inner.active -= 1;
        if inner.waiting > 0 {
            self.changed.notify_one();
        }
    }

    /// Changes AutoThrottle's delay, given its present one and the configured one.
    pub(crate) fn throttle(&self, adjust: impl FnOnce(Option<Duration>, Duration) -> Duration) {
        let mut inner = self.inner.lock();
        inner.throttle = Some(adjust(inner.throttle, self.config.delay));
    }

    /// Whether forgetting the slot would let a request start too soon, or lose a recent throttle.
    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        let inner = self.inner.lock();
        let learned = inner.throttle.and(inner.last_start).map(|last| last + Duration::from_secs(60));
        inner.pace(&self.config).ready_at.max(learned).is_some_and(|until| until > now)
    }
}
