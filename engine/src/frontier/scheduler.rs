//! Which request goes next: priorities within and across slots, under each slot's pace. It does no I/O,
//! and a slot that is busy or waiting never holds a place that another could use.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use tokio::time::Instant;

use super::{
    outage::{Change, Health, Outage, Probe},
    rank::{ByRank, Order, Rank},
};
use crate::{
    HostLoad, Stats,
    middleware::slot::{SlotLayer, SlotState},
};

/// While there are no more lanes than this, an empty one stays, and with it a URL to probe its host with.
const LINGERING_LANES: usize = 1024;

/// So many requests may wait for parked hosts without keeping further start requests from being read.
const MOST_PARKED: usize = 200_000;

/// The queue of one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneId(usize);

/// What every frontier of a crawl schedules by.
pub(crate) struct Policy {
    pub(crate) slots: SlotLayer,
    pub(crate) order: Order,
    pub(crate) outage_timeout: Duration,
    pub(crate) stats: Stats,
}

/// What a lane allows at one moment, from its slot's pace and its host's health.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) concurrency: usize,
    pub(crate) gap: Duration,
    pub(crate) ready_at: Option<Instant>,
}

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
    queue: ByRank<T>,
    /// The best rank among its requests that are kept outside memory, and how many those are.
    shelf: Option<Rank>,
    shelved: usize,
    delayed: usize,
    out: usize,
    /// The slot learns of a request only when it starts, so its gap is kept here in the meantime.
    held_until: Option<Instant>,
    outage: Outage,
    place: Place,
    changed: bool,
}

impl<T> Lane<T> {
    fn len(&self) -> usize {
        self.queue.len() + self.shelved + self.delayed
    }

    fn head(&self) -> Option<Rank> {
        self.queue.best()
    }

    fn terms(&self) -> Terms {
        let (pace, parked) = (self.slot.pace(), self.outage.parked.as_ref());
        Terms {
            concurrency: if parked.is_some() { 1 } else { pace.concurrency },
            gap: pace.gap,
            ready_at: pace.ready_at.max(parked.map(|parked| parked.next_probe)),
        }
    }
}

pub(crate) enum Turn<T> {
    Take(LaneId, T),
    Probe(LaneId, Probe),
    /// Its host has been given up.
    Abandon(T),
    /// The next request is shelved. Push some from this rank down, and call [`Scheduler::unshelved`].
    Unshelve(LaneId, Rank),
    Wait(Option<Instant>),
}

pub(crate) struct Scheduler<T> {
    policy: Policy,
    lanes: Slab<Lane<T>>,
    names: HashMap<Arc<str>, LaneId>,
    /// Lanes whose place is to be worked out again before the next turn.
    changed: Vec<LaneId>,
    ready: BTreeSet<(Claim, LaneId)>,
    waiting: BTreeSet<(Instant, LaneId)>,
    delayed: BTreeMap<(Instant, Reverse<Rank>), (LaneId, T)>,
    parked: HashSet<LaneId>,
    ranked: u64,
    len: usize,
    abandoned: usize,
}

impl<T> Scheduler<T> {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            lanes: Slab::new(),
            names: HashMap::default(),
            changed: Vec::new(),
            ready: BTreeSet::new(),
            waiting: BTreeSet::new(),
            delayed: BTreeMap::new(),
            parked: HashSet::default(),
            ranked: 0,
            len: 0,
            abandoned: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn lanes(&self) -> usize {
        self.lanes.len()
    }

    pub(crate) fn abandoned(&self) -> u64 {
        self.abandoned as u64
    }

    /// How many of these queued start requests count against reading more. Those of a host that is away
    /// do not, or they would keep the other hosts waiting too.
    pub(crate) fn unparked(&self, starts: usize) -> usize {
        let parked: usize = self.parked.iter().map(|id| self.lanes[id.0].len()).sum();
        starts.saturating_sub(parked.min(MOST_PARKED))
    }

    /// The same, where the lanes hold only the head of each queue, so that any might be a parked host's.
    pub(crate) fn surely_unparked(&self, starts: usize) -> usize {
        if self.parked.is_empty() { starts } else { starts.saturating_sub(MOST_PARKED) }
    }

    /// The rank of a request that is queued now.
    pub(crate) fn rank(&mut self, priority: i32, start: bool) -> Rank {
        self.ranked += 1;
        Rank::new(priority, self.ranked, if start { Order::OldestFirst } else { self.policy.order })
    }

    /// Gives later requests higher numbers than this.
    pub(crate) fn rank_from(&mut self, number: u64) {
        self.ranked = self.ranked.max(number);
    }

    /// The lane of a slot. It lasts at least while it has a request queued or out.
    pub(crate) fn lane(&mut self, name: &str) -> LaneId {
        self.names.get(name).copied().unwrap_or_else(|| {
            let lane = Lane {
                name: name.into(),
                slot: self.policy.slots.get(name),
                queue: ByRank::new(),
                shelf: None,
                shelved: 0,
                delayed: 0,
                out: 0,
                held_until: None,
                outage: Outage::default(),
                place: Place::Nowhere,
                changed: false,
            };
            *self.names.entry(Arc::clone(&lane.name)).or_insert(LaneId(self.lanes.insert(lane)))
        })
    }

    pub(crate) fn has_lane(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub(crate) fn name(&self, id: LaneId) -> &Arc<str> {
        &self.lanes[id.0].name
    }

    pub(crate) fn terms(&self, id: LaneId) -> Terms {
        self.lanes[id.0].terms()
    }

    /// How many requests a slot has, queued or out.
    pub(crate) fn load(&self, name: &str) -> usize {
        self.names.get(name).map_or(0, |id| self.lanes[id.0].len() + self.lanes[id.0].out)
    }

    pub(crate) fn busiest(&self, most: usize) -> Vec<HostLoad> {
        let mut top = BinaryHeap::new();
        for (_, lane) in self.lanes.iter().filter(|(_, lane)| lane.len() + lane.out > 0) {
            top.push((Reverse(lane.len() + lane.out), &lane.name, lane.out));
            if top.len() > most {
                top.pop();
            }
        }
        let load = |(Reverse(all), name, out): (Reverse<usize>, &Arc<str>, usize)| HostLoad {
            host: name.to_string(),
            queued: (all - out) as u64,
            in_flight: out as u64,
        };
        top.into_sorted_vec().into_iter().map(load).collect()
    }

    pub(crate) fn push(&mut self, id: LaneId, rank: Rank, not_before: Option<Instant>, value: T) {
        self.len += 1;
        match not_before {
            Some(at) => {
                self.touch(id).delayed += 1;
                self.delayed.insert((at, Reverse(rank)), (id, value));
            }
            None => self.touch(id).queue.push(rank, value),
        }
    }

    /// Drops the values that `is_kept_elsewhere`, but keeps their turns.
    pub(crate) fn shelve(&mut self, mut is_kept_elsewhere: impl FnMut(&T) -> bool) {
        for (_, Lane { queue, shelf, shelved, .. }) in &mut self.lanes {
            queue.retain(|rank, value| {
                let goes = is_kept_elsewhere(value);
                if goes {
                    (*shelf, *shelved) = ((*shelf).max(Some(rank)), *shelved + 1);
                }
                !goes
            });
        }
    }

    /// Notes the requests of a slot that an earlier run left.
    pub(crate) fn shelved_earlier(&mut self, name: &str, count: usize, best: Rank) {
        let id = self.lane(name);
        let lane = self.touch(id);
        (lane.shelf, lane.shelved) = (Some(best), count);
        self.len += count;
    }

    /// Notes that `count` shelved requests have been pushed again, and the best rank among the rest.
    pub(crate) fn unshelved(&mut self, id: LaneId, count: usize, best: Option<Rank>) {
        let lane = self.touch(id);
        let (before, left) = (lane.shelved, best.map_or(0, |_| lane.shelved.saturating_sub(count).max(1)));
        (lane.shelf, lane.shelved) = (best, left);
        self.len = self.len + left - before;
    }

    pub(crate) fn pop(&mut self, now: Instant) -> Turn<T> {
        loop {
            self.catch_up(now);
            let Some(&(_, id)) = self.ready.last() else {
                let timers = self.waiting.first().map(|(at, _)| at).into_iter();
                return Turn::Wait(timers.chain(self.delayed.keys().next().map(|(at, _)| at)).min().copied());
            };
            let lane = self.touch(id);
            let given_up = lane.outage.is_given_up();
            match lane.shelf.filter(|best| Some(*best) > lane.head()) {
                Some(_) if given_up => {
                    self.abandoned += self.lanes[id.0].shelved;
                    self.unshelved(id, 0, None);
                    continue;
                }
                Some(best) => return Turn::Unshelve(id, best),
                None if given_up => {}
                None => {
                    let gap = lane.slot.pace().gap;
                    (lane.out, lane.held_until) = (lane.out + 1, (!gap.is_zero()).then(|| now + gap));
                    if let Some(probe) = lane.outage.probe() {
                        return Turn::Probe(id, probe);
                    }
                }
            }
            let is_probe = lane.outage.parked.is_some() && !given_up;
            // Broken pages come in runs, so a probe is drawn from the whole queue and not from its head.
            let taken = if is_probe { lane.queue.pop_at_random() } else { lane.queue.pop() };
            let Some(value) = taken else { return Turn::Wait(None) };
            self.len -= 1;
            self.abandoned += usize::from(given_up);
            return if given_up { Turn::Abandon(value) } else { Turn::Take(id, value) };
        }
    }

    /// Notes that a download has ended, and says whether its host is parked.
    pub(crate) fn release(&mut self, id: LaneId, health: Health) -> bool {
        let (timeout, lane) = (self.policy.outage_timeout, self.touch(id));
        (lane.out, lane.held_until) = (lane.out - 1, lane.held_until.filter(|_| lane.out > 1));
        let change = lane.outage.record(health, timeout, lane.len() + lane.out);
        let lane = &self.lanes[id.0];
        match (change, &lane.name) {
            (None, _) => {}
            (Some(Change::Parked), host) => {
                self.parked.insert(id);
                self.policy.stats.inc("outage/parked");
                tracing::warn!(
                    "{host} seems to be away; its requests wait while it is probed, for up to {timeout:?}"
                );
            }
            (Some(Change::Back), host) => {
                self.parked.remove(&id);
                tracing::info!("{host} answers again");
            }
            (Some(Change::GivenUp), host) => {
                self.parked.remove(&id);
                self.policy.stats.inc("outage/given_up");
                tracing::error!("gave up on {host}, which has been away for {timeout:?}");
            }
        }
        lane.outage.parked.is_some()
    }

    fn catch_up(&mut self, now: Instant) {
        while let Some(due) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, Reverse(rank)), (id, value)) = due.remove_entry();
            let lane = self.touch(id);
            lane.delayed -= 1;
            lane.queue.push(rank, value);
        }
        while let Some(&(_, id)) = self.waiting.first().filter(|(at, _)| *at <= now) {
            self.place(id, now);
        }
        while let Some(id) = self.changed.pop() {
            self.lanes[id.0].changed = false;
            self.place(id, now);
        }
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
        let (may_linger, lane) = (self.lanes.len() <= LINGERING_LANES, &mut self.lanes[id.0]);
        let place = lane.head().max(lane.shelf).map_or(Place::Nowhere, |rank| {
            let terms = lane.terms();
            match terms.ready_at.max(lane.held_until).filter(|at| *at > now && !lane.outage.is_given_up()) {
                _ if lane.out >= terms.concurrency => Place::Nowhere,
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
        if !may_linger && lane.len() + lane.out == 0 && lane.outage.is_quiet() && !lane.changed {
            self.names.remove(&self.lanes.remove(id.0).name);
        }
    }
}
