//! The task that keeps a worker in step with Redis, in rounds of one call to each shard that needs one.

use std::{mem, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{RedisError, RedisResult};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    RedisJob,
    exchange::{Answer, Counts, End, Entry, Message, Mode, News, Push, Worker},
    queue::{Change, State},
    server::{Server, is_passing},
};
use crate::{Error, job::record};

/// Rounds are a tenth of a download apart, within these bounds, which makes batches of a worker's changes.
const LEAST_SPACING: Duration = Duration::from_millis(1);
const MOST_SPACING: Duration = Duration::from_millis(25);
/// How often a worker asks a server when it has nothing to say. It asks each shard of a cluster less often.
const POLL: Duration = Duration::from_millis(50);
/// The most changes, and the most new leases, in one round. Lua's stack takes 8,000 values.
const BATCH: usize = 2000;
/// Nothing more is leased while so many changes wait.
const MOST_CHANGES: usize = 50_000;
/// How long Redis may be away, and how long once the crawl is ending.
const PATIENCE: Duration = Duration::from_secs(600);
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shard {
    message: Message,
    counts: Counts,
    /// How many of the worker's leases are from here.
    leases: usize,
    has_more: bool,
    ask_at: Option<Instant>,
    renew_at: Option<Instant>,
}

pub(super) struct Link {
    job: Arc<RedisJob>,
    server: Server,
    worker: Worker,
    concurrency: usize,
    shards: Vec<Shard>,
    /// Ends that wait for the pushes before them to reach other shards.
    deferred: Vec<(End, u64)>,
    starts_read: bool,
    /// How many requests had ever been queued, when all shards were last found idle.
    idle_at: Option<u64>,
    rounds: usize,
}

impl Link {
    pub(super) fn new(job: Arc<RedisJob>, server: Server, worker: Worker) -> Self {
        Self {
            concurrency: job.crawl.settings.get_or_default("CONCURRENT_REQUESTS"),
            shards: (0..worker.keys.shards).map(|_| Shard::default()).collect(),
            deferred: Vec::new(),
            starts_read: false,
            idle_at: None,
            rounds: 0,
            job,
            server,
            worker,
        }
    }

    /// Runs until the worker has left.
    pub(super) async fn run(mut self) -> Result<(), Error> {
        while !self.job.state.lock().is_leaving {
            let started = Instant::now();
            self.round(self.job.crawl.control.ending().is_none()).await?;
            self.job.crawl.changed.notify_one();
            let spacing = (self.job.state.lock().quickest / 10).clamp(LEAST_SPACING, MOST_SPACING);
            sleep_until(started + spacing).await;
            let may_lease =
                self.job.crawl.control.ending().is_none() && self.want(&self.job.state.lock()) > 0;
            if self.is_flushed() && !(may_lease && self.shards.iter().any(|shard| shard.has_more)) {
                let ask_at = self.shards.iter().filter_map(|shard| shard.ask_at).min();
                let _ = timeout_at(ask_at.unwrap_or(started), self.job.wake.notified()).await;
            }
        }
        self.flush().await?;
        self.job.state.lock().hosts.clear();
        self.shards.iter_mut().for_each(|shard| shard.message.mode = Mode::Leave);
        self.round(false).await
    }

    /// Sends every change, and leases nothing.
    pub(super) async fn flush(&mut self) -> Result<(), Error> {
        while !self.is_flushed() {
            self.round(false).await?;
        }
        Ok(())
    }

    fn is_flushed(&self) -> bool {
        let state = self.job.state.lock();
        state.changes.is_empty()
            && state.hosts.is_empty()
            && self.deferred.is_empty()
            && !self.shards.iter().any(|shard| shard.message.has_changes())
    }

    fn want(&self, state: &State) -> usize {
        if state.changes.len() > MOST_CHANGES {
            0
        } else {
            self.concurrency.saturating_sub(state.busy()).min(BATCH)
        }
    }

    /// Sends a batch of changes, again and again if Redis is away.
    async fn round(&mut self, may_lease: bool) -> Result<(), Error> {
        let is_idle = self.gather(may_lease);
        let (mut away_since, mut ending_since) = (None, None);
        while let Err(cause) = self.exchange(is_idle).await {
            let now = Instant::now();
            if self.job.crawl.control.ending().is_some() {
                ending_since.get_or_insert(now);
            }
            let is_too_long = |since: Option<Instant>, most| since.is_some_and(|since| now - since > most);
            if cause.code() == Some("GONE") {
                return Err(self
                    .server
                    .blame("the job was deleted, or the server restarted without its data"));
            }
            if !is_passing(&cause)
                || is_too_long(away_since, PATIENCE)
                || is_too_long(ending_since, PATIENCE_AT_THE_END)
            {
                return Err(self.server.blame(cause));
            }
            if away_since.is_none() {
                tracing::warn!("{}; trying again for up to {PATIENCE:?}", self.server.blame(cause));
                self.job.crawl.stats().inc("job/redis_outages");
            }
            let away = now - *away_since.get_or_insert(now);
            sleep((away / 4).clamp(POLL, Duration::from_secs(1))).await;
            self.server.reconnect().await?;
        }
        if away_since.is_some() {
            tracing::info!("Redis answers again");
        }
        self.conclude(is_idle && away_since.is_none());
        Ok(())
    }

    /// Moves changes into the shards' messages, and says whether the worker has nothing left to do.
    fn gather(&mut self, may_lease: bool) -> bool {
        let job = Arc::clone(&self.job);
        let state = &mut *job.state.lock();
        let is_idle = state.starts_closed && state.held.is_empty() && state.changes.is_empty();
        let mut ends = mem::take(&mut self.deferred);
        let count = state.changes.len().min(BATCH);
        for change in state.changes.drain(..count) {
            match change {
                Change::Push(slot, push) => drop(self.push(slot, push)),
                Change::End(how, ticket) => self.deferred.push((how, ticket)),
                Change::Swap(ticket, slot, push) => {
                    self.push(slot, push);
                    self.deferred.push((End::Replaced, ticket));
                }
                Change::Requeue(id, slot, push) => self.push(slot, push).requeued.push(id),
                Change::StartsRead => self.starts_read = true,
            }
        }
        if self.shards.len() == 1 {
            ends.append(&mut self.deferred);
        }
        for (how, ticket) in ends {
            if let Some(held) = state.held.get(&ticket) {
                self.shards[held.shard].message.ends.push((how, ticket, held.entry.id));
            }
        }
        for (slot, news) in state.hosts.drain() {
            let places = state.scheduler.load(&slot);
            self.shards[self.worker.keys.shard_of(&slot)].message.hosts.insert(slot, (places, news));
        }
        self.share_out(if may_lease { self.want(state) } else { 0 }, state.suspects == 0);
        is_idle
    }

    fn push(&mut self, slot: String, push: Push) -> &mut Message {
        let message = &mut self.shards[self.worker.keys.shard_of(&slot)].message;
        message.pushes.entry(slot).or_default().push(push);
        message
    }

    /// Asks for `want` requests in all, from the shards that are likeliest to have some, in turn.
    fn share_out(&mut self, mut want: usize, mut takes_suspect: bool) {
        self.rounds += 1;
        let (count, any_has_more) = (self.shards.len(), self.shards.iter().any(|shard| shard.has_more));
        let is_likely = |shard: &Shard| {
            count == 1
                || shard.has_more
                || shard.message.has_changes()
                || !any_has_more && shard.counts.queued > 0
        };
        let mut likely = self.shards.iter().filter(|shard| is_likely(shard)).count();
        for at in 0..count {
            let shard = &mut self.shards[(at + self.rounds) % count];
            let share = if is_likely(shard) { want.div_ceil(likely) } else { 0 };
            likely -= usize::from(is_likely(shard));
            shard.message.want = share;
            shard.message.takes_suspect = share > 0 && mem::take(&mut takes_suspect);
            want -= share;
        }
    }

    /// Calls the shards that have something to hear or may have something to say.
    async fn exchange(&mut self, call_all: bool) -> RedisResult<()> {
        let now = Instant::now();
        for at in 0..self.shards.len() {
            if self.shards[at].message.mode == Mode::Resync {
                self.describe_holdings(at);
            }
            let shard = &mut self.shards[at];
            shard.message.renew = shard.leases > 0 && shard.renew_at <= Some(now);
        }
        let calls = self.shards.iter().enumerate().filter(|(_, Shard { message, ask_at, .. })| {
            call_all || message.has_changes() || message.want > 0 || *ask_at <= Some(now)
        });
        let (server, worker) = (&self.server, &self.worker);
        let calls =
            calls.map(|(at, shard)| async move { (at, shard.message.send(server, worker, at).await) });
        let mut result = Ok(());
        for (at, answer) in join_all(calls.collect::<Vec<_>>()).await {
            if let Err(cause) = answer.and_then(|answer| self.take_answer(at, answer, now)) {
                let message = &mut self.shards[at].message;
                message.mode = if message.mode == Mode::Usual { Mode::Resync } else { message.mode };
                message.want = 0;
                result = Err(cause);
            }
        }
        if result.is_ok() && self.starts_read {
            let key = self.worker.keys.job();
            self.server.query::<()>(redis::cmd("HSET").arg(key).arg("starts_read").arg(1)).await?;
            self.starts_read = false;
        }
        result
    }

    fn describe_holdings(&mut self, at: usize) {
        let (state, message) = (self.job.state.lock(), &mut self.shards[at].message);
        let held = state.held.values().filter(|held| held.shard == at);
        message.held = held.clone().map(|held| held.entry.id).collect();
        for slot in held.map(|held| held.entry.slot.as_str()) {
            message.hosts.entry(slot.into()).or_insert((0, News::None)).0 = state.scheduler.load(slot);
        }
        // A server that comes back may have lost its last writes, and then links must be offered again.
        self.job.crawl.seen.clear();
    }

    fn take_answer(&mut self, at: usize, answer: Answer, asked: Instant) -> RedisResult<()> {
        let decode = |entries: &[Vec<u8>]| {
            let entries = entries.iter().map(|bytes| Entry::decode(bytes)).collect::<Option<Vec<_>>>();
            entries.ok_or_else(|| {
                RedisError::from((redis::ErrorKind::Client, "a queued entry has been altered"))
            })
        };
        let (granted, set_aside) = (decode(&answer.granted)?, decode(&answer.set_aside)?);
        for entry in set_aside {
            let (url, stats) = (record::describe(&entry.record), self.job.crawl.stats());
            tracing::error!(
                "set {url} aside as failed: one worker after another died while it held this request"
            );
            stats.inc("job/set_aside");
            stats.inc("request_failed_count");
        }
        let (state, shard) = (&mut *self.job.state.lock(), &mut self.shards[at]);
        let sent = mem::replace(&mut shard.message, Message { mode: Mode::Usual, ..Message::default() });
        for held in sent.ends.iter().filter_map(|(_, ticket, _)| state.held.remove(ticket)) {
            state.suspects -= usize::from(held.entry.is_suspect);
            shard.leases -= 1;
        }
        if sent.renew || !granted.is_empty() {
            shard.renew_at = Some(asked + self.worker.lease / 4);
        }
        shard.leases += granted.len();
        granted.into_iter().for_each(|entry| state.accept(at, entry, answer.is_paced));
        // A cluster's client repeats a call by itself, and the first answer's leases are then unknown here.
        if answer.leases > shard.leases {
            shard.message.mode = Mode::Resync;
        }
        (shard.counts, shard.has_more) = (answer.counts, answer.has_more);
        shard.ask_at = Some(Instant::now() + answer.wait.min(POLL * self.worker.keys.shards.isqrt() as u32));
        Ok(())
    }

    /// Adds up the counts. Work can move between shards while they are read, so the crawl is over only
    /// when two readings in a row find all of them idle, with nothing added in between.
    fn conclude(&mut self, is_idle: bool) {
        let counts = self.shards.iter().fold(Counts::default(), |sum, Shard { counts, .. }| Counts {
            queued: sum.queued + counts.queued,
            leased: sum.leased + counts.leased,
            away: sum.away + counts.away,
            added: sum.added + counts.added,
        });
        let idle_at = (is_idle && counts.leased == 0 && counts.queued == counts.away).then_some(counts.added);
        let state = &mut *self.job.state.lock();
        state.is_over |= idle_at.is_some() && mem::replace(&mut self.idle_at, idle_at) == idle_at;
        state.counts = counts;
    }
}
