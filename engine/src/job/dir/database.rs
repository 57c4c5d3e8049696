//! The tables of one run. Each checkpoint is one transaction.

use std::{collections::HashMap, path::Path, sync::Arc};

use bytes::Bytes;
use redb::{
    ReadableDatabase, ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction,
};
use serde::{Deserialize, Serialize};

use crate::{
    BoxError, Fingerprint,
    frontier::Rank,
    job::{Status, durable, record},
};

type Fallible<T = ()> = Result<T, BoxError>;
/// The slot's name and the rank, so that each slot's requests lie together and in their order.
type Key<'a> = (&'a [u8], &'a [u8; 12]);
/// The id, the Unix time in milliseconds before which it is not to be sent, and the record.
type Value<'a> = (u128, u64, &'a [u8]);

const QUEUE: TableDefinition<'_, Key<'_>, Value<'_>> = TableDefinition::new("queue");
const FAILED: TableDefinition<'_, Key<'_>, Value<'_>> = TableDefinition::new("failed");
/// How many rows of the queue each slot has.
const LANES: TableDefinition<'_, &str, u64> = TableDefinition::new("lanes");
/// Two logs, which are only appended to and read whole.
const SEEN: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("seen");
const INCREMENTS: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("increments");
const CARRIED: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("carried");
const PROGRESS: &str = "progress";

const CACHE_BYTES: usize = 16 << 20;
/// Just under a page size of redb's.
const LOG_CHUNK: usize = 65_000 / 16 * 16;
/// Past so many requests, a commit costs more so that reopening after a crash need not read the whole file.
const QUICK_REPAIR_FROM: u64 = 200_000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The highest number that a request has had.
    pub(super) ranked: u64,
    pub(super) done: u64,
    pub(super) starts_read: bool,
    pub(super) finished: bool,
}

/// A row of the queue.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) slot: Arc<str>,
    pub(super) rank: Rank,
    pub(super) id: Fingerprint,
    pub(super) due: u64,
    pub(super) record: Bytes,
}

/// What has happened since the last checkpoint.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) added: Vec<Entry>,
    pub(super) removed: Vec<(Arc<str>, Rank)>,
    pub(super) failed: Vec<Entry>,
    pub(super) seen: Vec<u8>,
    pub(super) progress: Progress,
}

pub(super) struct Database(redb::Database);

impl Database {
    pub(super) fn open(path: &Path) -> Fallible<Self> {
        if !path.exists() {
            durable::replace(path, |draft| {
                Self(redb::Database::create(draft)?).commit(&Changes::default(), &[], &[]).map(drop)
            })?;
        }
        let opened = redb::Builder::new().set_cache_size(CACHE_BYTES).open(path);
        Ok(Self(opened.map_err(|cause| format!("{}: {cause}", path.display()))?))
    }

    pub(super) fn commit(
        &self,
        changes: &Changes,
        carried: &[(&str, Vec<u8>)],
        increment: &[u8],
    ) -> Fallible<Status> {
        self.write(|transaction| {
            let (mut queue, mut counts) = (transaction.open_table(QUEUE)?, HashMap::<&str, i64>::new());
            for (slot, rank) in &changes.removed {
                let removed = queue.remove((slot.as_bytes(), &rank.to_bytes()))?;
                *counts.entry(slot).or_default() -= i64::from(removed.is_some());
            }
            let mut added: Vec<_> = changes.added.iter().collect();
            added.sort_unstable_by_key(|entry| (&*entry.slot, entry.rank.to_bytes()));
            for run in added.chunk_by(|a, b| a.slot == b.slot) {
                run.iter().try_for_each(|entry| insert(&mut queue, entry))?;
                *counts.entry(&run[0].slot).or_default() += run.len() as i64;
            }
            let mut lanes = transaction.open_table(LANES)?;
            counts.into_iter().try_for_each(|(slot, change)| recount(&mut lanes, slot, change))?;
            let mut failed = transaction.open_table(FAILED)?;
            changes.failed.iter().try_for_each(|entry| insert(&mut failed, entry))?;
            for (log, bytes) in [(SEEN, &*changes.seen), (INCREMENTS, increment)] {
                let mut log = transaction.open_table(log)?;
                for chunk in bytes.chunks(LOG_CHUNK) {
                    log.insert(log.len()?, chunk)?;
                }
            }
            let mut table = transaction.open_table(CARRIED)?;
            for (name, bytes) in carried {
                table.insert(name, &**bytes)?;
            }
            Ok(changes.progress)
        })
    }

    pub(super) fn mark_finished(&self) -> Fallible<Status> {
        let (progress, _) = self.progress()?;
        self.write(|_| Ok(Progress { finished: true, ..progress }))
    }

    /// Moves the failed requests back to the queue, and counts them.
    pub(super) fn requeue_failed(&self) -> Fallible<u64> {
        let (progress, Status { failed: count @ 1.., .. }) = self.progress()? else { return Ok(0) };
        self.write(|transaction| {
            let (mut queue, mut lanes) = (transaction.open_table(QUEUE)?, transaction.open_table(LANES)?);
            let mut failed = transaction.open_table(FAILED)?;
            while let Some((key, value)) = failed.pop_first()? {
                let (id, _, record) = value.value();
                let id = Fingerprint(id).and("failed").0;
                queue.insert(key.value(), (id, 0, &*record::with_fresh_retries(record)))?;
                recount(&mut lanes, str::from_utf8(key.value().0)?, 1)?;
            }
            Ok(Progress { finished: false, ..progress })
        })?;
        Ok(count)
    }

    fn write(&self, change: impl FnOnce(&WriteTransaction) -> Fallible<Progress>) -> Fallible<Status> {
        let mut transaction = self.0.begin_write()?;
        let progress = change(&transaction)?;
        transaction.open_table(CARRIED)?.insert(PROGRESS, &*serde_json::to_vec(&progress)?)?;
        let status = progress.status(&transaction.open_table(QUEUE)?, &transaction.open_table(FAILED)?)?;
        transaction.set_quick_repair(status.queued + status.failed + status.done / 16 > QUICK_REPAIR_FROM);
        transaction.commit()?;
        Ok(status)
    }

    pub(super) fn progress(&self) -> Fallible<(Progress, Status)> {
        let transaction = self.0.begin_read()?;
        let carried = transaction.open_table(CARRIED)?;
        let progress: Progress =
            serde_json::from_slice(carried.get(PROGRESS)?.ok_or("it is empty")?.value())?;
        Ok((progress, progress.status(&transaction.open_table(QUEUE)?, &transaction.open_table(FAILED)?)?))
    }

    /// Visits a slot's rows from the rank `best` down, until `visit` says no more.
    pub(super) fn read_lane(
        &self,
        slot: &str,
        best: Rank,
        mut visit: impl FnMut(Rank, Fingerprint, u64, &[u8]) -> bool,
    ) -> Fallible {
        let queue = self.0.begin_read()?.open_table(QUEUE)?;
        for row in queue.range((slot.as_bytes(), &best.to_bytes())..=(slot.as_bytes(), &[u8::MAX; 12]))? {
            let (key, value) = row?;
            let (id, due, record) = value.value();
            if !visit(Rank::from_bytes(*key.value().1), Fingerprint(id), due, record) {
                break;
            }
        }
        Ok(())
    }

    /// Visits each slot that has requests, with their number and the best rank among them.
    pub(super) fn each_lane(&self, mut visit: impl FnMut(&str, usize, Rank)) -> Fallible {
        let transaction = self.0.begin_read()?;
        let queue = transaction.open_table(QUEUE)?;
        for lane in transaction.open_table(LANES)?.iter()? {
            let (slot, count) = lane?;
            let (first, _) = queue
                .range((slot.value().as_bytes(), &[0; 12])..)?
                .next()
                .ok_or("its queue is cut short")??;
            visit(slot.value(), count.value().try_into()?, Rank::from_bytes(*first.value().1));
        }
        Ok(())
    }

    pub(super) fn each_seen(&self, mut visit: impl FnMut(Fingerprint)) -> Fallible {
        self.read_log(SEEN, |chunk| {
            chunk.as_chunks().0.iter().for_each(|bytes| visit(Fingerprint(u128::from_le_bytes(*bytes))));
        })
    }

    pub(super) fn increments(&self) -> Fallible<Vec<u8>> {
        let mut all = Vec::new();
        self.read_log(INCREMENTS, |chunk| all.extend_from_slice(chunk)).map(|()| all)
    }

    pub(super) fn carried(&self) -> Fallible<HashMap<String, Vec<u8>>> {
        let table = self.0.begin_read()?.open_table(CARRIED)?;
        let rows =
            table.iter()?.map(|row| row.map(|(name, bytes)| (name.value().into(), bytes.value().into())));
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn read_log(
        &self,
        log: TableDefinition<'_, u64, &'static [u8]>,
        mut visit: impl FnMut(&[u8]),
    ) -> Fallible {
        for chunk in self.0.begin_read()?.open_table(log)?.iter()? {
            visit(chunk?.1.value());
        }
        Ok(())
    }
}

impl Progress {
    fn status(
        self,
        queue: &impl ReadableTableMetadata,
        failed: &impl ReadableTableMetadata,
    ) -> Fallible<Status> {
        Ok(Status {
            queued: queue.len()?,
            leased: 0,
            done: self.done,
            failed: failed.len()?,
            finished: self.finished,
        })
    }
}

fn insert(table: &mut Table<'_, Key<'static>, Value<'static>>, entry: &Entry) -> Fallible {
    table.insert((entry.slot.as_bytes(), &entry.rank.to_bytes()), (entry.id.0, entry.due, &*entry.record))?;
    Ok(())
}

fn recount(lanes: &mut Table<'_, &'static str, u64>, slot: &str, change: i64) -> Fallible {
    let count = lanes.get(slot)?.map_or(0, |count| count.value());
    match count.saturating_add_signed(change) {
        0 => lanes.remove(slot)?,
        count => lanes.insert(slot, count)?,
    };
    Ok(())
}
