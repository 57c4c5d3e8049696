//! What the frontiers that store their requests have in common: they hold bytes.

use bytes::Bytes;
use tokio::time::Instant;

use super::record;
use crate::{
    Error, Fingerprint, Request,
    frontier::{Frontier, Next, Queue, Queued, Ticket},
    middleware::urls,
    spider::Visit,
};

/// A request on its way into a store.
pub(super) struct Row {
    pub(super) slot: String,
    pub(super) priority: i32,
    pub(super) start: bool,
    pub(super) not_before: Option<Instant>,
    pub(super) id: Fingerprint,
    /// Whether the duplicate filter was given the id.
    #[cfg_attr(not(feature = "job-dir"), expect(dead_code))]
    pub(super) seen: bool,
    pub(super) record: Bytes,
}

impl Row {
    fn new<V: Visit>(queued: &Queued<V>, replaced: Option<Ticket>) -> Result<Self, Error> {
        let Queued { request, fingerprint, not_before, start } = queued;
        let record = record::encode(request).map_err(|cause| {
            Error::job(format_args!("cannot store the request for {}", urls::printable(&request.url)), cause)
        })?;
        let successor = || replaced.map_or_else(|| request.fingerprint(), |ticket| ticket.id.and("again"));
        Ok(Self {
            slot: queued.slot().into_owned(),
            priority: request.priority,
            start: *start,
            not_before: *not_before,
            id: fingerprint.unwrap_or_else(successor),
            seen: fingerprint.is_some(),
            record,
        })
    }
}

/// A [`Frontier`] of encoded requests.
pub(super) trait Store: Queue {
    fn add(&self, rows: Vec<Row>);

    fn take(&self) -> Next<Bytes>;

    /// Removes a request that was taken and adds its successor, in one step.
    fn swap(&self, ticket: u64, successor: Option<Row>);
}

impl<V: Visit, S: Store> Frontier<V> for S {
    fn push(&self, requests: Vec<Queued<V>>) -> Result<(), Error> {
        self.add(requests.into_iter().map(|queued| Row::new(&queued, None)).collect::<Result<_, _>>()?);
        Ok(())
    }

    fn next(&self) -> Next<Request<V>> {
        match self.take() {
            Next::Download(lease, bytes) => match record::decode(&bytes) {
                Ok(request) => Next::Download(lease, request),
                Err(cause) => Next::Unreadable(lease, format!("{}: {cause}", record::describe(&bytes))),
            },
            Next::Unreadable(lease, cause) => Next::Unreadable(lease, cause),
            Next::Probe(lane, probe) => Next::Probe(lane, probe),
            Next::Wait(until) => Next::Wait(until),
            Next::Done => Next::Done,
        }
    }

    fn replace(&self, ticket: Option<Ticket>, successor: Option<Queued<V>>) -> Result<(), Error> {
        let row = successor.map(|queued| Row::new(&queued, ticket)).transpose()?;
        if let Some(ticket) = ticket {
            self.swap(ticket.number, row);
        }
        Ok(())
    }
}

/// The time since 1970, which unlike an `Instant` means the same to another process.
pub(super) fn unix_time() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
