//! One worker's part of a shared frontier: the requests that it has leased, and what it has yet to report.
//!
//! Leased requests pass through a scheduler of their own, which notices outages and works out each host's
//! terms. Redis only enforces those numbers across the workers.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    RedisJob,
    exchange::{Counts, End, Entry, News, Push},
};
use crate::{
    Fingerprint, HostLoad,
    frontier::{Health, LaneId, Lease, Next, Policy, Queue, Scheduler, Ticket, Turn},
    job::store::{Row, Store, unix_time},
};

/// Changes reach Redis in this order, so no page is acknowledged before its links are queued.
pub(super) enum Change {
    Push(String, Push),
    End(End, u64),
    /// A request ends and another takes its place.
    Swap(u64, String, Push),
    /// A failed request is queued again.
    Requeue(Fingerprint, String, Push),
    StartsRead,
}

/// A lease, which is kept until Redis has confirmed its end.
pub(super) struct Held {
    pub(super) shard: usize,
    pub(super) entry: Entry,
    failed: bool,
}

pub(super) struct State {
    pub(super) scheduler: Scheduler<u64>,
    pub(super) held: HashMap<u64, Held>,
    pub(super) changes: VecDeque<Change>,
    /// The hosts whose places or pace have changed.
    pub(super) hosts: HashMap<Arc<str>, News>,
    /// Requests that are downloading, or leased and about to.
    downloading: usize,
    fresh: usize,
    tickets: u64,
    /// When each lane's downloads began.
    began: HashMap<LaneId, VecDeque<Instant>>,
    /// About how long the quickest downloads take.
    pub(super) quickest: Duration,
    pub(super) suspects: usize,
    pub(super) starts_closed: bool,
    /// Over all shards, as last heard.
    pub(super) counts: Counts,
    pub(super) is_over: bool,
    pub(super) is_leaving: bool,
    pub(super) news: bool,
}

impl State {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            scheduler: Scheduler::new(policy),
            held: HashMap::default(),
            changes: VecDeque::new(),
            hosts: HashMap::default(),
            downloading: 0,
            fresh: 0,
            tickets: 0,
            began: HashMap::default(),
            quickest: Duration::ZERO,
            suspects: 0,
            starts_closed: false,
            counts: Counts::default(),
            is_over: false,
            is_leaving: false,
            news: false,
        }
    }

    pub(super) fn busy(&self) -> usize {
        self.downloading + self.fresh
    }

    pub(super) fn accept(&mut self, shard: usize, entry: Entry, is_paced: bool) {
        let is_first_visit = is_paced && !self.scheduler.has_lane(&entry.slot);
        let lane = self.scheduler.lane(&entry.slot);
        if is_first_visit {
            self.note(lane, News::FirstVisit);
        }
        (self.tickets, self.fresh) = (self.tickets + 1, self.fresh + 1);
        self.suspects += usize::from(entry.is_suspect);
        self.scheduler.push(lane, entry.rank, None, self.tickets);
        self.held.insert(self.tickets, Held { shard, entry, failed: false });
    }

    pub(super) fn acknowledge(&mut self, ticket: u64) {
        let failed = self.held.get(&ticket).is_some_and(|held| held.failed);
        self.changes.push_back(Change::End(if failed { End::Failed } else { End::Done }, ticket));
    }

    fn begin_download(&mut self, lane: LaneId) {
        self.downloading += 1;
        self.began.entry(lane).or_default().push_back(Instant::now());
    }

    fn end_download(&mut self, lane: LaneId) {
        self.downloading -= 1;
        let began = self.began.entry(lane).or_default();
        let took = began.pop_front().map(|at| at.elapsed()).unwrap_or_default();
        if began.is_empty() {
            self.began.remove(&lane);
        }
        self.quickest = took.min(self.quickest * 9 / 8 + Duration::from_millis(1));
    }

    fn note(&mut self, lane: LaneId, news: News) {
        let noted = self.hosts.entry(Arc::clone(self.scheduler.name(lane))).or_insert(news);
        if !matches!((*noted, news), (News::GivenUp, _) | (_, News::None | News::FirstVisit)) {
            *noted = news;
        }
    }

    /// Workers agree on the order of requests through the time of day.
    fn prepare(&mut self, Row { slot, priority, start, not_before, id, record, .. }: Row) -> (String, Push) {
        self.scheduler.rank_from(unix_time().as_micros() as u64);
        let entry = Entry::encode(self.scheduler.rank(priority, start), id, &slot, &record);
        (slot, Push { entry, not_before })
    }
}

impl Store for RedisJob {
    fn add(&self, rows: Vec<Row>) {
        let state = &mut *self.state.lock();
        for row in rows {
            let (slot, push) = state.prepare(row);
            state.changes.push_back(Change::Push(slot, push));
        }
        self.wake.notify_one();
    }

    fn take(&self) -> Next<Bytes> {
        let state = &mut *self.state.lock();
        loop {
            match state.scheduler.pop(Instant::now()) {
                Turn::Take(lane, number) => {
                    state.begin_download(lane);
                    state.fresh = state.fresh.saturating_sub(1);
                    let Entry { id, record, .. } = &state.held[&number].entry;
                    return Next::Download(
                        Lease { lane, ticket: Some(Ticket { number, id: *id }) },
                        record.clone(),
                    );
                }
                Turn::Probe(lane, probe) => {
                    state.begin_download(lane);
                    return Next::Probe(lane, probe);
                }
                Turn::Abandon(number) => {
                    state.hosts.insert(state.held[&number].entry.slot.as_str().into(), News::GivenUp);
                    state.changes.push_back(Change::End(End::Returned, number));
                    self.wake.notify_one();
                }
                Turn::Unshelve(lane, _) => state.scheduler.unshelved(lane, 0, None),
                Turn::Wait(_) if state.is_over => return Next::Done,
                Turn::Wait(until) => {
                    // What is left here waits for its host, and must not keep other hosts' requests out.
                    if std::mem::take(&mut state.fresh) > 0 {
                        self.wake.notify_one();
                    }
                    return Next::Wait(until);
                }
            }
        }
    }

    fn swap(&self, ticket: u64, successor: Option<Row>) {
        let state = &mut *self.state.lock();
        let change = match successor.map(|row| state.prepare(row)) {
            Some((slot, push)) => Change::Swap(ticket, slot, push),
            None if state.held[&ticket].failed => Change::End(End::Failed, ticket),
            None => Change::End(End::Replaced, ticket),
        };
        state.changes.push_back(change);
        self.wake.notify_one();
    }
}

impl Queue for RedisJob {
    fn release(&self, lane: LaneId, health: Health) -> bool {
        let state = &mut *self.state.lock();
        // A request that never left has learnt nothing of the host's pace.
        let has_learnt = !matches!(health, Health::Unknown);
        let is_parked = state.scheduler.release(lane, health);
        state.end_download(lane);
        state.note(lane, if has_learnt { News::Pace(state.scheduler.terms(lane)) } else { News::None });
        self.wake.notify_one();
        is_parked
    }

    fn mark_failed(&self, ticket: Ticket) {
        if let Some(held) = self.state.lock().held.get_mut(&ticket.number) {
            held.failed = true;
        }
    }

    fn finish(&self) {
        let state = &mut *self.state.lock();
        state.news = true;
        if state.suspects > 0 {
            self.crawl.checkpoint_wanted.notify_one();
        }
    }

    fn close_starts(&self) {
        let state = &mut *self.state.lock();
        state.starts_closed = true;
        state.changes.push_back(Change::StartsRead);
        self.wake.notify_one();
    }

    /// Redis does not count start requests apart, so they wait for the whole queue to be short.
    fn queued_starts(&self) -> usize {
        let state = self.state.lock();
        let queued = state.changes.len() + state.counts.queued.saturating_sub(state.counts.away) as usize;
        state.scheduler.surely_unparked(queued)
    }

    fn abandoned(&self) -> u64 {
        self.state.lock().counts.away
    }

    fn queued(&self) -> u64 {
        self.state.lock().counts.queued
    }

    fn busiest(&self, most: usize) -> Vec<HostLoad> {
        self.state.lock().scheduler.busiest(most)
    }
}
