//! The frontier of a job directory.
//!
//! A new request lives in memory, and is written by the next checkpoint only if it is still unfinished
//! then. Once too many are in memory, those that are on disk are shelved: their lane remembers only how
//! many there are and the best rank, and reads a few back when that rank's turn comes.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::{
    DirJob,
    database::{Changes, Database, Entry, Progress},
};
use crate::{
    BoxError, HostLoad,
    frontier::{Health, LaneId, Lease, Next, Policy, Queue, Rank, Scheduler, Ticket, Turn},
    job::store::{Row, Store, unix_time},
};

/// About how many bytes of queued requests stay in memory.
const MOST_HELD: usize = 16 << 20;
/// Nothing is handed out while so many bytes wait for a checkpoint.
const MOST_UNSAVED: usize = 16 << 20;
/// The bytes that all lanes together read back at a time, and that one does.
const READ_AHEAD: usize = MOST_HELD / 4;
const LANE_READ_AHEAD: usize = 64 << 10;

pub(super) struct State {
    pub(super) scheduler: Scheduler<Held>,
    /// Whether there is anything for a checkpoint.
    pub(super) news: bool,
    clock: Clock,
    /// By their numbers: the requests that no checkpoint has taken,
    unsaved: HashMap<u64, Entry>,
    /// those that are handed out and not acknowledged, with whether they have failed,
    taken: HashMap<u64, (Entry, bool)>,
    /// and all whose rows are not to be read back.
    live: HashSet<u64>,
    changes: Changes,
    held_bytes: usize,
    unsaved_bytes: usize,
    in_work: usize,
    queued_starts: usize,
}

pub(super) struct Held {
    entry: Entry,
    /// Start requests are few and are counted, so they are never shelved.
    start: bool,
}

impl Entry {
    fn weight(&self) -> usize {
        self.record.len() + 160
    }
}

/// Converts between this process's instants and Unix milliseconds.
pub(super) struct Clock(Instant, Duration);

impl Clock {
    pub(super) fn new() -> Self {
        Self(Instant::now(), unix_time())
    }

    fn to_millis(&self, at: Instant) -> u64 {
        (self.1 + (at - self.0)).as_millis() as u64 + 1
    }

    fn to_instant(&self, millis: u64) -> Option<Instant> {
        self.0.checked_add(Duration::from_millis(millis).checked_sub(self.1)?)
    }
}

impl State {
    pub(super) fn new(policy: Policy, progress: Progress, clock: Clock) -> Self {
        let mut scheduler = Scheduler::new(policy);
        scheduler.rank_from(progress.ranked);
        Self {
            scheduler,
            news: false,
            clock,
            unsaved: HashMap::default(),
            taken: HashMap::default(),
            live: HashSet::default(),
            changes: Changes { progress, ..Changes::default() },
            held_bytes: 0,
            unsaved_bytes: 0,
            in_work: 0,
            queued_starts: 0,
        }
    }

    /// Acknowledges these tickets, and gives all that is to be written and the number of requests in work.
    pub(super) fn cut(&mut self, tickets: &[u64]) -> (Changes, u64) {
        for ticket in tickets {
            self.changes.progress.done += u64::from(self.remove(*ticket));
        }
        let progress = self.changes.progress;
        let mut changes = mem::replace(&mut self.changes, Changes { progress, ..Changes::default() });
        changes.added = self.unsaved.drain().map(|(_, entry)| entry).collect();
        self.unsaved_bytes = 0;
        (changes, self.taken.len() as u64)
    }

    /// Notes that a cut is on disk.
    pub(super) fn stored(&mut self, changes: &Changes) {
        for (_, rank) in &changes.removed {
            self.live.remove(&rank.number());
        }
        if self.held_bytes > MOST_HELD {
            self.scheduler.shelve(|Held { entry, start }| {
                let is_shelved = !start && entry.rank.number() <= changes.progress.ranked;
                if is_shelved {
                    self.live.remove(&entry.rank.number());
                    self.held_bytes -= entry.weight();
                }
                is_shelved
            });
        }
    }

    fn add(&mut self, Row { slot, priority, start, not_before, id, seen, record }: Row) {
        let (lane, rank) = (self.scheduler.lane(&slot), self.scheduler.rank(priority, start));
        let due = not_before.map_or(0, |at| self.clock.to_millis(at));
        let entry = Entry { slot: Arc::clone(self.scheduler.name(lane)), rank, id, due, record };
        if seen {
            self.changes.seen.extend(id.0.to_le_bytes());
        }
        (self.news, self.changes.progress.ranked) = (true, rank.number());
        self.queued_starts += usize::from(start);
        self.unsaved_bytes += entry.weight();
        self.unsaved.insert(rank.number(), entry.clone());
        self.hold(lane, not_before, Held { entry, start });
    }

    fn hold(&mut self, lane: LaneId, not_before: Option<Instant>, held: Held) {
        self.live.insert(held.entry.rank.number());
        self.held_bytes += held.entry.weight();
        self.scheduler.push(lane, held.entry.rank, not_before, held);
    }

    fn let_go(&mut self, Held { entry, start }: Held) -> Entry {
        self.held_bytes -= entry.weight();
        self.queued_starts -= usize::from(start);
        entry
    }

    /// Takes a request that was handed out from the queue for good, and says whether it had succeeded.
    fn remove(&mut self, ticket: u64) -> bool {
        let Some((entry, failed)) = self.taken.remove(&ticket) else { return false };
        if self.unsaved.remove(&ticket).is_some() {
            self.live.remove(&ticket);
            self.unsaved_bytes -= entry.weight();
        } else {
            self.changes.removed.push((Arc::clone(&entry.slot), entry.rank));
        }
        self.changes.failed.extend(failed.then_some(entry));
        !failed
    }

    fn unshelve(&mut self, database: &Database, lane: LaneId, best: Rank) -> Result<(), BoxError> {
        let slot = Arc::clone(self.scheduler.name(lane));
        let room = (READ_AHEAD / self.scheduler.lanes()).min(LANE_READ_AHEAD);
        let (mut bytes, mut count, mut next) = (0, 0, None);
        database.read_lane(&slot, best, |rank, id, due, record| {
            if self.live.contains(&rank.number()) {
                return true;
            }
            if bytes > room {
                next = Some(rank);
                return false;
            }
            let entry =
                Entry { slot: Arc::clone(&slot), rank, id, due, record: Bytes::copy_from_slice(record) };
            (bytes, count) = (bytes + entry.weight(), count + 1);
            self.hold(lane, self.clock.to_instant(due), Held { entry, start: false });
            true
        })?;
        self.scheduler.unshelved(lane, count, next);
        Ok(())
    }
}

impl Store for DirJob {
    fn add(&self, rows: Vec<Row>) {
        let state = &mut *self.state.lock();
        rows.into_iter().for_each(|row| state.add(row));
    }

    fn take(&self) -> Next<Bytes> {
        let state = &mut *self.state.lock();
        if state.unsaved_bytes > MOST_UNSAVED {
            self.crawl.checkpoint_wanted.notify_one();
            return Next::Wait(None);
        }
        loop {
            match state.scheduler.pop(Instant::now()) {
                Turn::Take(lane, held) => {
                    let entry = state.let_go(held);
                    let (ticket, record) =
                        (Ticket { number: entry.rank.number(), id: entry.id }, entry.record.clone());
                    state.taken.insert(ticket.number, (entry, false));
                    (state.in_work, state.news) = (state.in_work + 1, true);
                    return Next::Download(Lease { lane, ticket: Some(ticket) }, record);
                }
                Turn::Probe(lane, probe) => return Next::Probe(lane, probe),
                // Its row stays, for the next run.
                Turn::Abandon(held) => drop(state.let_go(held)),
                Turn::Unshelve(lane, best) => {
                    if let Err(cause) = state.unshelve(&self.database, lane, best) {
                        self.crawl.fail(self.folder.blame(cause));
                        return Next::Wait(None);
                    }
                }
                Turn::Wait(_)
                    if state.changes.progress.starts_read
                        && state.in_work == 0
                        && state.scheduler.len() == 0 =>
                {
                    return Next::Done;
                }
                Turn::Wait(until) => return Next::Wait(until),
            }
        }
    }

    fn swap(&self, ticket: u64, successor: Option<Row>) {
        let state = &mut *self.state.lock();
        state.remove(ticket);
        successor.into_iter().for_each(|row| state.add(row));
    }
}

impl Queue for DirJob {
    fn release(&self, lane: LaneId, health: Health) -> bool {
        self.state.lock().scheduler.release(lane, health)
    }

    fn mark_failed(&self, ticket: Ticket) {
        if let Some((_, failed)) = self.state.lock().taken.get_mut(&ticket.number) {
            *failed = true;
        }
    }

    fn finish(&self) {
        let state = &mut *self.state.lock();
        (state.in_work, state.news) = (state.in_work - 1, true);
    }

    fn close_starts(&self) {
        let state = &mut *self.state.lock();
        (state.changes.progress.starts_read, state.news) = (true, true);
    }

    fn queued_starts(&self) -> usize {
        let state = self.state.lock();
        state.scheduler.unparked(state.queued_starts)
    }

    fn abandoned(&self) -> u64 {
        self.state.lock().scheduler.abandoned()
    }

    fn queued(&self) -> u64 {
        self.state.lock().scheduler.len() as u64
    }

    fn busiest(&self, most: usize) -> Vec<HostLoad> {
        self.state.lock().scheduler.busiest(most)
    }
}
