//! What a worker tells a shard and hears back, in the form that `exchange.lua` reads.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use redis::{RedisResult, Script, ScriptInvocation};
use tokio::time::Instant;

use super::server::{Keys, Server};
use crate::{
    Fingerprint,
    frontier::{Rank, Terms},
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));
/// From so many strikes on, the script hands a request out only to a worker that has no other such.
const SUSPECT_AT: u8 = 2;

/// A request as Redis holds it. Entries sort as their ranks do.
pub(super) struct Entry {
    pub(super) rank: Rank,
    pub(super) id: Fingerprint,
    pub(super) is_suspect: bool,
    pub(super) slot: String,
    pub(super) record: Bytes,
}

impl Entry {
    pub(super) fn encode(rank: Rank, id: Fingerprint, slot: &str, record: &[u8]) -> Vec<u8> {
        let length = (slot.len() as u32).to_be_bytes();
        [&rank.to_bytes()[..], &id.0.to_le_bytes(), &[0], &length, slot.as_bytes(), record].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (rank, rest) = bytes.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        let (strikes, rest) = rest.split_first()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (slot, record) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some(Self {
            rank: Rank::from_bytes(*rank),
            id: Fingerprint(u128::from_le_bytes(*id)),
            is_suspect: *strikes >= SUSPECT_AT,
            slot: str::from_utf8(slot).ok()?.to_owned(),
            record: Bytes::copy_from_slice(record),
        })
    }
}

pub(super) struct Push {
    pub(super) entry: Vec<u8>,
    pub(super) not_before: Option<Instant>,
}

/// How a lease ends, in the script's order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Done,
    Replaced,
    Failed,
    Returned,
}

/// What a worker has learnt of a host.
#[derive(Clone, Copy)]
pub(super) enum News {
    None,
    /// It has not been there lately, so robots.txt may come first and hold up the request.
    FirstVisit,
    Pace(Terms),
    GivenUp,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Join,
    Usual,
    /// An answer may have been lost.
    Resync,
    Leave,
}

/// All that is to be said to one shard. It is kept until the shard has answered.
#[derive(Default)]
pub(super) struct Message {
    pub(super) mode: Mode,
    pub(super) renew: bool,
    pub(super) want: usize,
    pub(super) takes_suspect: bool,
    pub(super) pushes: HashMap<String, Vec<Push>>,
    pub(super) ends: Vec<(End, u64, Fingerprint)>,
    pub(super) requeued: Vec<Fingerprint>,
    /// For a resync, every lease that the worker knows of.
    pub(super) held: Vec<Fingerprint>,
    /// The places that the worker has in each host.
    pub(super) hosts: HashMap<Arc<str>, (usize, News)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) queued: u64,
    pub(super) leased: u64,
    /// Those of the queued whose hosts were given up.
    pub(super) away: u64,
    /// All that were ever queued.
    pub(super) added: u64,
}

pub(super) struct Answer {
    pub(super) granted: Vec<Vec<u8>>,
    /// Whether any of their hosts has a delay.
    pub(super) is_paced: bool,
    pub(super) set_aside: Vec<Vec<u8>>,
    pub(super) counts: Counts,
    /// How many leases the shard has for this worker.
    pub(super) leases: usize,
    pub(super) has_more: bool,
    /// How long until a delay ends.
    pub(super) wait: Duration,
}

pub(super) struct Worker {
    pub(super) keys: Keys,
    pub(super) name: String,
    pub(super) lease: Duration,
}

impl Message {
    pub(super) fn has_changes(&self) -> bool {
        self.mode != Mode::Usual
            || !(self.pushes.is_empty()
                && self.ends.is_empty()
                && self.requeued.is_empty()
                && self.hosts.is_empty())
    }

    pub(super) async fn send(&self, server: &Server, worker: &Worker, shard: usize) -> RedisResult<Answer> {
        let (granted, is_paced, set_aside, (queued, leased, away, added), leases, has_more, wait) =
            server.invoke(&self.arguments(worker, shard)).await?;
        let (counts, wait) = (Counts { queued, leased, away, added }, Duration::from_millis(wait));
        Ok(Answer { granted, is_paced, set_aside, counts, leases, has_more, wait })
    }

    fn arguments(&self, worker: &Worker, shard: usize) -> ScriptInvocation<'static> {
        let now = Instant::now();
        let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
        let until = |at: Option<Instant>| at.map_or(0, |at| millis(at - now));
        let mode = match self.mode {
            Mode::Join => "join",
            Mode::Usual => "",
            Mode::Resync => "resync",
            Mode::Leave => "leave",
        };
        let mut call = SCRIPT.key(worker.keys.of(shard, "state"));
        call.arg(&worker.keys.token).arg(&worker.name).arg(mode).arg(millis(worker.lease));
        call.arg(self.renew).arg(self.want).arg(self.takes_suspect).arg(self.pushes.len());
        for slot in self.pushes.keys() {
            call.arg(slot);
        }
        for pushes in self.pushes.values() {
            call.arg(pushes.len());
            for push in pushes {
                call.arg(until(push.not_before)).arg(&*push.entry);
            }
        }
        let ended = [End::Done, End::Replaced, End::Failed, End::Returned]
            .map(|how| self.ends.iter().filter(|end| end.0 == how).map(|end| end.2).collect::<Vec<_>>());
        for ids in ended.iter().chain([&self.requeued, &self.held]) {
            call.arg(ids.len());
            for id in ids {
                call.arg(&id.0.to_le_bytes()[..]);
            }
        }
        call.arg(self.hosts.len());
        for slot in self.hosts.keys() {
            call.arg(&**slot);
        }
        for (places, news) in self.hosts.values() {
            call.arg(places);
            match news {
                News::None => call.arg(""),
                News::FirstVisit => call.arg("first"),
                News::GivenUp => call.arg("away"),
                News::Pace(Terms { concurrency, gap, ready_at }) => {
                    call.arg("pace").arg(concurrency.min(&1_000_000)).arg(millis(*gap)).arg(until(*ready_at))
                }
            };
        }
        call
    }
}
