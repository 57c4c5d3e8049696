//! Where requests wait.

mod memory;
mod outage;
mod scheduler;

use tokio::time::Instant;

pub(crate) use self::{
    memory::MemoryFrontier,
    outage::{Health, Probe},
    scheduler::{LaneId, Order},
};
use crate::{Fingerprint, Request};

/// A request that has passed the filters.
pub(crate) struct Queued<V> {
    pub(crate) request: Request<V>,
    /// What it was marked as seen by, if it was.
    #[expect(dead_code)]
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) not_before: Option<Instant>,
    /// Whether it is a start request that has not been tried yet.
    pub(crate) start: bool,
}

impl<V> Queued<V> {
    pub(crate) fn new(request: Request<V>, fingerprint: Option<Fingerprint>) -> Self {
        Self { request, fingerprint, not_before: None, start: false }
    }
}

/// What a worker is to do next.
pub(crate) enum Next<V> {
    Download(LaneId, Request<V>),
    /// Find out whether a parked host is back, from a URL that worked before.
    Probe(LaneId, Probe),
    /// Nothing, until this time or until the frontier changes.
    Wait(Option<Instant>),
    /// Nothing is queued or in work.
    Done,
}

/// A queue of requests that hands each one out when its slot is ready for it.
///
/// A request that was handed out is [released](Self::release) when its download ends, and
/// [finished](Self::finish) once its links are queued and its items are with the sinks.
pub(crate) trait Frontier<V>: Send + Sync {
    fn push(&self, requests: Vec<Queued<V>>);

    fn next(&self) -> Next<V>;

    /// Frees the place in the slot. `true` means that the host is parked, so a failure does not count.
    fn release(&self, lane: LaneId, health: Health) -> bool;

    fn finish(&self);

    /// Says that no more start requests will come.
    fn close_starts(&self);

    /// How many start requests wait for their first attempt.
    fn queued_starts(&self) -> usize;

    /// How many requests were left for hosts that stayed away.
    fn abandoned(&self) -> usize;
}
