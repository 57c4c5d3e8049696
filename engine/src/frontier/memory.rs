//! The frontier of a crawl that keeps nothing.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Frontier, Health, LaneId, Next, Order, Queued,
    scheduler::{Scheduler, Turn},
};
use crate::{Request, Stats, middleware::slot::SlotLayer, pipeline::Counter};

pub(crate) struct MemoryFrontier<V> {
    state: Mutex<State<V>>,
    enqueued: Counter,
    dequeued: Counter,
}

struct State<V> {
    scheduler: Scheduler<(Request<V>, bool)>,
    in_work: usize,
    queued_starts: usize,
    starts_closed: bool,
}

impl<V> MemoryFrontier<V> {
    pub(crate) fn new(slots: SlotLayer, order: Order, outage_timeout: Duration, stats: &Stats) -> Self {
        let scheduler = Scheduler::new(slots, order, outage_timeout, stats.clone());
        Self {
            state: Mutex::new(State { scheduler, in_work: 0, queued_starts: 0, starts_closed: false }),
            enqueued: stats.counter("scheduler/enqueued"),
            dequeued: stats.counter("scheduler/dequeued"),
        }
    }
}

impl<V: Send> Frontier<V> for MemoryFrontier<V> {
    fn push(&self, requests: Vec<Queued<V>>) {
        self.enqueued.add(requests.len() as u64);
        let state = &mut *self.state.lock();
        for Queued { request, not_before, start, .. } in requests {
            let lane = state
                .scheduler
                .lane(&SlotLayer::name_for(&request.url, Some(&request.meta)).unwrap_or_default());
            let rank = state.scheduler.rank(request.priority, start);
            state.queued_starts += usize::from(start);
            state.scheduler.push(lane, rank, not_before, (request, start));
        }
    }

    fn next(&self) -> Next<V> {
        let state = &mut *self.state.lock();
        loop {
            match state.scheduler.pop(Instant::now()) {
                Turn::Take(lane, (request, start)) => {
                    (state.in_work, state.queued_starts) =
                        (state.in_work + 1, state.queued_starts - usize::from(start));
                    self.dequeued.inc();
                    return Next::Download(lane, request);
                }
                Turn::Probe(lane, probe) => return Next::Probe(lane, probe),
                Turn::Abandon((_, start)) => state.queued_starts -= usize::from(start),
                Turn::Wait(_) if state.starts_closed && state.in_work == 0 && state.scheduler.is_empty() => {
                    return Next::Done;
                }
                Turn::Wait(until) => return Next::Wait(until),
            }
        }
    }

    fn release(&self, lane: LaneId, health: Health) -> bool {
        self.state.lock().scheduler.release(lane, health)
    }

    fn finish(&self) {
        self.state.lock().in_work -= 1;
    }

    fn close_starts(&self) {
        self.state.lock().starts_closed = true;
    }

    fn queued_starts(&self) -> usize {
        self.state.lock().queued_starts
    }

    fn abandoned(&self) -> usize {
        self.state.lock().scheduler.abandoned()
    }
}
