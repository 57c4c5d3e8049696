//! The frontier of a crawl that keeps nothing.

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    Frontier, Health, LaneId, Lease, Next, Policy, Queue, Queued, Scheduler, Ticket, Turn, packed::Packed,
};
use crate::{Error, HostLoad, Request};

pub(crate) struct MemoryFrontier<V>(Mutex<State<V>>);

struct State<V> {
    scheduler: Scheduler<Packed<V>>,
    in_work: usize,
    queued_starts: usize,
    starts_closed: bool,
}

impl<V> MemoryFrontier<V> {
    pub(crate) fn new(policy: Policy) -> Self {
        Self(Mutex::new(State {
            scheduler: Scheduler::new(policy),
            in_work: 0,
            queued_starts: 0,
            starts_closed: false,
        }))
    }
}

impl<V: Send> Frontier<V> for MemoryFrontier<V> {
    fn push(&self, requests: Vec<Queued<V>>) -> Result<(), Error> {
        for queued in requests {
            let (slot, priority) = (SmolStr::new(queued.slot()), queued.request.priority);
            let (packed, state) = (Packed::new(queued.request, queued.start), &mut *self.0.lock());
            let (lane, rank) = (state.scheduler.lane(&slot), state.scheduler.rank(priority, queued.start));
            state.queued_starts += usize::from(queued.start);
            state.scheduler.push(lane, rank, queued.not_before, packed);
        }
        Ok(())
    }

    fn next(&self) -> Next<Request<V>> {
        let mut state = self.0.lock();
        let (lane, packed) = loop {
            match state.scheduler.pop(Instant::now()) {
                Turn::Take(lane, packed) => break (lane, packed),
                Turn::Probe(lane, probe) => return Next::Probe(lane, probe),
                Turn::Abandon(packed) => state.queued_starts -= usize::from(packed.is_start),
                Turn::Unshelve(lane, _) => state.scheduler.unshelved(lane, 0, None),
                Turn::Wait(_) if state.starts_closed && state.in_work == 0 && state.scheduler.len() == 0 => {
                    return Next::Done;
                }
                Turn::Wait(until) => return Next::Wait(until),
            }
        };
        state.in_work += 1;
        state.queued_starts -= usize::from(packed.is_start);
        drop(state);
        let lease = Lease { lane, ticket: None };
        match packed.unpack() {
            Ok(request) => Next::Download(lease, request),
            Err(cause) => Next::Unreadable(lease, cause.to_string()),
        }
    }

    fn replace(&self, _: Option<Ticket>, successor: Option<Queued<V>>) -> Result<(), Error> {
        self.push(successor.into_iter().collect())
    }
}

impl<V: Send> Queue for MemoryFrontier<V> {
    fn release(&self, lane: LaneId, health: Health) -> bool {
        self.0.lock().scheduler.release(lane, health)
    }

    fn finish(&self) {
        self.0.lock().in_work -= 1;
    }

    fn close_starts(&self) {
        self.0.lock().starts_closed = true;
    }

    fn queued_starts(&self) -> usize {
        let state = self.0.lock();
        state.scheduler.unparked(state.queued_starts)
    }

    fn abandoned(&self) -> u64 {
        self.0.lock().scheduler.abandoned()
    }

    fn queued(&self) -> u64 {
        self.0.lock().scheduler.len() as u64
    }

    fn busiest(&self, most: usize) -> Vec<HostLoad> {
        self.0.lock().scheduler.busiest(most)
    }
}
