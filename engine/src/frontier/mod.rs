//! Where requests wait.
//!
//! The frontier in memory is here, and those of jobs are in [`crate::job`]. All of them order and pace
//! their requests with the one [`Scheduler`].

#![cfg_attr(not(all(feature = "job-dir", feature = "redis")), allow(dead_code, unused_imports))]

mod memory;
mod outage;
mod packed;
mod rank;
mod scheduler;

use std::borrow::Cow;

use tokio::time::Instant;

pub(crate) use self::{
    memory::MemoryFrontier,
    outage::{Health, Probe, Reach},
    rank::{Order, Rank},
    scheduler::{LaneId, Policy, Scheduler, Terms, Turn},
};
use crate::{Error, Fingerprint, HostLoad, Request, middleware::slot::SlotLayer};

/// A request that has passed the filters.
pub(crate) struct Queued<V> {
    pub(crate) request: Request<V>,
    /// What it was marked as seen by, if it was.
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) not_before: Option<Instant>,
    /// Whether it is a start request that has not been tried yet.
    pub(crate) start: bool,
}

impl<V> Queued<V> {
    pub(crate) fn new(request: Request<V>, fingerprint: Option<Fingerprint>) -> Self {
        Self { request, fingerprint, not_before: None, start: false }
    }

    pub(crate) fn slot(&self) -> Cow<'_, str> {
        SlotLayer::name_for(&self.request.url, Some(&self.request.meta)).unwrap_or_default()
    }
}

/// A worker's hold on a request.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub(crate) lane: LaneId,
    /// Absent without a job.
    pub(crate) ticket: Option<Ticket>,
}

/// What a job knows a request by.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    /// It goes through the pipeline with the page's items, and the checkpoint that returns it acknowledges the request.
    pub(crate) number: u64,
    /// The same in every run and on every worker.
    pub(crate) id: Fingerprint,
}

/// What a worker is to do next.
pub(crate) enum Next<T> {
    Download(Lease, T),
    /// A stored request cannot be read back, for this reason.
    Unreadable(Lease, String),
    /// Find out whether a parked host is back, from a URL that worked before.
    Probe(LaneId, Probe),
    /// Nothing, until this time or until the frontier changes.
    Wait(Option<Instant>),
    /// Nothing is queued or in work.
    Done,
}

/// A queue of requests that hands each one out when its slot is ready for it.
///
/// A request that was handed out is [released](Queue::release) when its download ends. It is then either
/// [replaced](Self::replace) or given to the spider, and at last [finished](Queue::finish).
pub(crate) trait Frontier<V>: Queue {
    fn push(&self, requests: Vec<Queued<V>>) -> Result<(), Error>;

    fn next(&self) -> Next<Request<V>>;

    /// Ends a request that gave no page, and queues its retry or next hop in the same step.
    fn replace(&self, ticket: Option<Ticket>, successor: Option<Queued<V>>) -> Result<(), Error>;
}

/// The part of a [`Frontier`] that does not depend on the spider's types.
pub(crate) trait Queue: Send + Sync {
    /// Frees the place in the slot. `true` means that the host is parked, so a failure does not count.
    fn release(&self, lane: LaneId, health: Health) -> bool;

    /// Has a request kept as failed when it ends.
    fn mark_failed(&self, _ticket: Ticket) {}

    /// Says that a request's links are queued and its items are with the sinks.
    fn finish(&self);

    /// Says that no more start requests will come.
    fn close_starts(&self);

    /// How many start requests wait for their first attempt, other than for a parked host.
    fn queued_starts(&self) -> usize;

    /// How many requests were left for hosts that stayed away.
    fn abandoned(&self) -> u64;

    fn queued(&self) -> u64;

    fn busiest(&self, most: usize) -> Vec<HostLoad>;
}
