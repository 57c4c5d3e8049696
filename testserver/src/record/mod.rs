//! What the server saw.

mod assertions;
pub(crate) mod json;
mod log;
pub(crate) mod request;
pub(crate) mod times;

use std::{collections::HashMap, sync::Mutex};

use tokio::sync::oneshot;

use self::log::Log;
use crate::{Request, lock};

/// The most host names whose peak is kept, and the most panics.
const MAX_HOSTS: usize = 100_000;
const MAX_PANICS: usize = 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    pub(crate) now: usize,
    pub(crate) peak: usize,
}

impl Gauge {
    fn raise(&mut self) {
        self.now += 1;
        self.peak = self.peak.max(self.now);
    }
}

/// A count that can be waited on.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Received,
    InFlight,
}

#[derive(Default)]
pub(crate) struct Record {
    log: Log,
    /// These two count entries that the cap has pushed out as well.
    pub(crate) received: usize,
    pub(crate) unmatched: usize,
    pub(crate) panics: Vec<String>,
    pub(crate) in_flight: Gauge,
    host_slots: HashMap<String, usize>,
    host_gauges: Vec<Gauge>,
    waiters: Vec<(Count, usize, oneshot::Sender<()>)>,
}

impl Record {
    pub(crate) fn push(&mut self, request: &Request, unmatched: bool) {
        self.received += 1;
        self.unmatched += usize::from(unmatched);
        self.log.push(request, unmatched);
        self.wake();
    }

    pub(crate) fn note_panic(&mut self, message: String) {
        if self.panics.len() < MAX_PANICS {
            self.panics.push(message);
        }
    }

    /// How many requests the cap has pushed out.
    pub(crate) fn dropped(&self) -> usize {
        self.received - self.log.len()
    }

    pub(crate) fn clear(&mut self) {
        self.log.clear();
        (self.received, self.unmatched) = (0, 0);
        for gauge in self.host_gauges.iter_mut().chain([&mut self.in_flight]) {
            gauge.peak = gauge.now;
        }
    }

    pub(crate) fn peak_at(&self, host: &str) -> usize {
        self.host_slots.get(host).map_or(0, |slot| self.host_gauges[*slot].peak)
    }

    /// Resolves once `count` has reached `wanted`, even if it has fallen again since.
    pub(crate) fn reached(&mut self, count: Count, wanted: usize) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.waiters.push((count, wanted, sender));
        self.wake();
        receiver
    }

    fn wake(&mut self) {
        let due = self.waiters.extract_if(.., |(count, wanted, sender)| {
            let now = match count {
                Count::Received => self.received,
                Count::InFlight => self.in_flight.now,
            };
            now >= *wanted || sender.is_closed()
        });
        for (.., sender) in due {
            let _ = sender.send(());
        }
    }

    fn host_slot(&mut self, host: &str) -> Option<usize> {
        let slot = self.host_gauges.len();
        self.host_slots.get(host).copied().or_else(|| {
            (slot < MAX_HOSTS && host.len() <= 255).then(|| {
                self.host_slots.insert(host.to_owned(), slot);
                self.host_gauges.push(Gauge::default());
                slot
            })
        })
    }
}

/// Counts a request as in flight until it is dropped.
pub(crate) struct Flight<'a> {
    record: &'a Mutex<Record>,
    host_slot: Option<usize>,
}

impl<'a> Flight<'a> {
    /// Records the request too.
    pub(crate) fn begin(record: &'a Mutex<Record>, request: &Request, unmatched: bool) -> Self {
        let mut locked = lock(record);
        let host_slot = locked.host_slot(request.host());
        if let Some(slot) = host_slot {
            locked.host_gauges[slot].raise();
        }
        locked.in_flight.raise();
        locked.push(request, unmatched);
        Self { record, host_slot }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let mut record = lock(self.record);
        record.in_flight.now -= 1;
        if let Some(slot) = self.host_slot {
            record.host_gauges[slot].now -= 1;
        }
    }
}
