//! Finished work that waits for the writer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Stats};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(super) scraped: u64,
    pub(super) dropped: u64,
    pub(super) failed: u64,
}

impl Tally {
    pub(super) const STATS: [&str; 3] = ["item_scraped_count", "item_dropped_count", "item_error_count"];

    pub(super) fn counts(self) -> [u64; 3] {
        [self.scraped, self.dropped, self.failed]
    }

    /// Makes the stats agree with the feeds, whenever their own snapshot was taken.
    pub(super) fn restore(self, stats: &Stats) {
        for (name, count) in Self::STATS.into_iter().zip(self.counts()) {
            if stats.count(name) != count {
                stats.set(name, count);
            }
        }
    }
}

/// What some items gave.
#[derive(Default)]
pub(crate) struct Output {
    /// JSON Lines for each sink.
    pub(super) rows: Vec<Vec<u8>>,
    pub(super) dead_letters: Vec<u8>,
    /// The keys that duplicate filters saw for the first time.
    pub(crate) keys: Vec<u8>,
    pub(super) tally: Tally,
}

impl Output {
    pub(super) fn for_sinks(count: usize) -> Self {
        Self { rows: vec![Vec::new(); count], ..Self::default() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.rows.iter().map(Vec::len).sum::<usize>() + self.dead_letters.len()
    }

    #[inline]
    pub(super) fn take_from(&mut self, other: &mut Self) {
        for (rows, more) in self.rows.iter_mut().zip(&mut other.rows) {
            rows.append(more);
        }
        self.dead_letters.append(&mut other.dead_letters);
        self.keys.append(&mut other.keys);
        let more = std::mem::take(&mut other.tally);
        self.tally.scraped += more.scraped;
        self.tally.dropped += more.dropped;
        self.tally.failed += more.failed;
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Rows and letters since the last write, keys since the last checkpoint, the tally of the job.
    pub(super) output: Output,
    pub(super) tickets: Vec<u64>,
    pub(super) dead_letters: PathBuf,
    /// The first error that must stop the run.
    pub(super) fatal: Option<Error>,
    pub(super) closed: bool,
}
