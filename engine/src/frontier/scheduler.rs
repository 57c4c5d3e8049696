//! Which request goes next: priorities within and across slots, under each slot's pace. It does no I/O,
//! and a slot that is busy or waiting never holds a place that another could use.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use slab::Slab;
use tokio::time::Instant;

use super::outage::{Change, Health, Outage, Probe};
use crate::{
    Stats,
    middleware::slot::{SlotLayer, SlotState},
};

/// The queue of one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(usize);

/// The order among requests of equal priority. Start requests always go oldest first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Depth first, with start requests last.
    NewestFirst,
    /// Breadth first.
    OldestFirst,
}

/// The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    priority: i32,
    order: i64,
}

struct Entry<T>(Rank, T);

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Entry<T> {}

/// At equal priority, the slot with the fewest requests out goes first, so slow hosts do not crowd out the rest.
type Claim = (i32, Reverse<usize>, i64);

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Nowhere,
    Ready(Claim),
    Waiting(Instant),
}

struct Lane<T> {
    name: Arc<str>,
    slot: Arc<SlotState>,
    queue: BinaryHeap<Entry<T>>,
    delayed: usize,
    out: usize,
    /// The slot learns of a request only when it starts, so its gap is kept here in the meantime.
    held_until: Option<Instant>,
    outage: Outage,
    place: Place,
    changed: bool,
}

pub(super) enum Turn<T> {
    Take(LaneId, T),
    Probe(LaneId, Probe),
    /// Its host has been given up.
    Abandon(T),
    Wait(Option<Instant>),
}

pub(super) struct Scheduler<T> {
    slots: SlotLayer,
    order: Order,
    outage_timeout: Duration,
    stats: Stats,
    lanes: Slab<Lane<T>>,
    names: HashMap<Arc<str>, LaneId>,
    /// Lanes whose place is to be worked out again before the next turn.
    changed: Vec<LaneId>,
    ready: BTreeSet<(Claim, LaneId)>,
    waiting: BTreeSet<(Instant, LaneId)>,
    delayed: BTreeMap<(Instant, Reverse<Rank>), (LaneId, T)>,
    ranked: i64,
    len: usize,
    abandoned: usize,
}

impl<T> Scheduler<T> {
    pub(super) fn new(slots: SlotLayer, order: Order, outage_timeout: Duration, stats: Stats) -> Self {
        Self {
            slots,
            order,
            outage_timeout,
            stats,
            lanes: Slab::new(),
            names: HashMap::default(),
            changed: Vec::new(),
            ready: BTreeSet::new(),
            waiting: BTreeSet::new(),
            delayed: BTreeMap::new(),
            ranked: 0,
            len: 0,
            abandoned: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn abandoned(&self) -> usize {
        self.abandoned
    }

    /// The rank of a request that is queued now.
    pub(super) fn rank(&mut self, priority: i32, start: bool) -> Rank {
        self.ranked += 1;
        Rank {
            priority,
            order: if start || self.order == Order::OldestFirst { -self.ranked } else { self.ranked },
        }
    }

    /// The lane of a slot. It lasts while it has a request queued or out.
    pub(super) fn lane(&mut self, name: &str) -> LaneId {
        self.names.get(name).copied().unwrap_or_else(|| {
            let (slot, name) = (self.slots.get(name), Arc::<str>::from(name));
            let (queue, outage) = Default::default();
            let lane = Lane {
                name: Arc::clone(&name),
                slot,
                queue,
                delayed: 0,
                out: 0,
                held_until: None,
                outage,
                place: Place::Nowhere,
                changed: false,
            };
            *self.names.entry(name).or_insert(LaneId(self.lanes.insert(lane)))
        })
    }

    pub(super) fn push(&mut self, id: LaneId, rank: Rank, not_before: Option<Instant>, value: T) {
        self.len += 1;
        match not_before {
            Some(at) => {
                self.touch(id).delayed += 1;
                self.delayed.insert((at, Reverse(rank)), (id, value));
            }
            None => self.touch(id).queue.push(Entry(rank, value)),
        }
    }

    pub(super) fn pop(&mut self, now: Instant) -> Turn<T> {
        while let Some(due) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, Reverse(rank)), (id, value)) = due.remove_entry();
            let lane = self.touch(id);
            lane.delayed -= 1;
            lane.queue.push(Entry(rank, value));
        }
        while let Some(&(_, id)) = self.waiting.first().filter(|(at, _)| *at <= now) {
            self.place(id, now);
        }
        while let Some(id) = self.changed.pop() {
            self.lanes[id.0].changed = false;
            self.place(id, now);
        }
        let Some(&(_, id)) = self.ready.last() else {
            let timers = self
                .waiting
                .first()
                .map(|(at, _)| *at)
                .into_iter()
                .chain(self.delayed.keys().next().map(|(at, _)| *at));
            return Turn::Wait(timers.min());
        };
        let lane = self.touch(id);
        let given_up = lane.outage.is_given_up();
        if !given_up {
            let gap = lane.slot.pace().gap;
            (lane.out, lane.held_until) = (lane.out + 1, (!gap.is_zero()).then(|| now + gap));
            if let Some(probe) = lane.outage.probe() {
                return Turn::Probe(id, probe);
            }
        }
        let Some(Entry(_, value)) = lane.queue.pop() else { return Turn::Wait(None) };
        self.len -= 1;
        self.abandoned += usize::from(given_up);
        if given_up { Turn::Abandon(value) } else { Turn::Take(id, value) }
    }

    /// Notes that a download has ended, and says whether its host is parked.
    pub(super) fn release(&mut self, id: LaneId, health: Health) -> bool {
        let (timeout, lane) = (self.outage_timeout, self.touch(id));
        (lane.out, lane.held_until) = (lane.out - 1, lane.held_until.filter(|_| lane.out > 1));
        let change = lane.outage.record(health, timeout);
        let lane = &self.lanes[id.0];
        match (change, &lane.name) {
            (None, _) => {}
            (Some(Change::Parked), host) => {
                self.stats.inc("outage/parked");
                tracing::warn!(
                    "{host} seems to be away; its requests wait while it is probed, for up to {timeout:?}"
                );
            }
            (Some(Change::Back), host) => tracing::info!("{host} answers again"),
            (Some(Change::GivenUp), host) => {
                self.stats.inc("outage/given_up");
                tracing::error!("gave up on {host}, which has been away for {timeout:?}");
            }
        }
        lane.outage.parked.is_some()
    }

    fn touch(&mut self, id: LaneId) -> &mut Lane<T> {
        let lane = &mut self.lanes[id.0];
        if !std::mem::replace(&mut lane.changed, true) {
            self.changed.push(id);
        }
        lane
    }

    /// Files a lane as ready, as waiting for a time, or as neither.
    fn place(&mut self, id: LaneId, now: Instant) {
        let lane = &mut self.lanes[id.0];
        let place = lane.queue.peek().map_or(Place::Nowhere, |Entry(rank, _)| {
            let (pace, parked) = (lane.slot.pace(), lane.outage.parked.as_ref());
            let ready_at = pace.ready_at.max(lane.held_until).max(parked.map(|parked| parked.next_probe));
            match ready_at.filter(|at| *at > now && !lane.outage.is_given_up()) {
                _ if lane.out >= if parked.is_some() { 1 } else { pace.concurrency } => Place::Nowhere,
                Some(at) => Place::Waiting(at),
                None => Place::Ready((rank.priority, Reverse(lane.out), rank.order)),
            }
        });
        match std::mem::replace(&mut lane.place, place) {
            Place::Ready(claim) => self.ready.remove(&(claim, id)),
            Place::Waiting(at) => self.waiting.remove(&(at, id)),
            Place::Nowhere => false,
        };
        match place {
            Place::Ready(claim) => self.ready.insert((claim, id)),
            Place::Waiting(at) => self.waiting.insert((at, id)),
            Place::Nowhere => false,
        };
        if lane.queue.is_empty()
            && lane.delayed == 0
            && lane.out == 0
            && lane.outage.is_quiet()
            && !lane.changed
        {
            self.names.remove(&self.lanes.remove(id.0).name);
        }
    }
}
