//! Where records are kept.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::identity::Digest;
use crate::{BoxError, Error};

pub(super) enum Store {
    Memory(Mutex<Memory>),
    #[cfg(feature = "cache-redb")]
    Disk(super::disk::Disk),
}

#[derive(Default)]
pub(super) struct Memory {
    /// Each with its place in `order`.
    records: HashMap<Digest, (Bytes, u64)>,
    order: BTreeMap<u64, Digest>,
    written: u64,
    bytes: usize,
    most_bytes: usize,
}

impl Memory {
    fn remove(&mut self, key: &Digest) {
        if let Some((record, place)) = self.records.remove(key) {
            self.order.remove(&place);
            self.bytes -= record.len();
        }
    }

    fn put(&mut self, key: Digest, record: Option<Bytes>) {
        self.remove(&key);
        let Some(record) = record.filter(|record| record.len() <= self.most_bytes) else { return };
        (self.written, self.bytes) = (self.written + 1, self.bytes + record.len());
        self.order.insert(self.written, key);
        self.records.insert(key, (record, self.written));
        while self.bytes > self.most_bytes
            && let Some((_, oldest)) = self.order.pop_first()
        {
            self.remove(&oldest);
        }
    }
}

impl Store {
    pub(super) fn in_memory(most_bytes: usize) -> Self {
        Self::Memory(Mutex::new(Memory { most_bytes, ..Memory::default() }))
    }

    pub(super) fn get(&self, key: &Digest) -> Result<Option<Bytes>, BoxError> {
        match self {
            Self::Memory(memory) => Ok(memory.lock().records.get(key).map(|(record, _)| record.clone())),
            #[cfg(feature = "cache-redb")]
            Self::Disk(disk) => disk.get(key),
        }
    }

    /// `None` removes the record.
    pub(super) fn put(&self, key: Digest, record: Option<Bytes>) {
        match self {
            Self::Memory(memory) => memory.lock().put(key, record),
            #[cfg(feature = "cache-redb")]
            Self::Disk(disk) => disk.put(key, record),
        }
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        match self {
            Self::Memory(_) => Ok(()),
            #[cfg(feature = "cache-redb")]
            Self::Disk(disk) => disk.flush(),
        }
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_holds_256_mib_and_then_the_oldest_record_goes() {
        let (layer, half) = (crate::cache::CacheLayer::new(), Bytes::from(vec![0; 128 << 20]));
        let store = &layer.0.store;
        let held = || [0, 1, 2].map(|key| store.get(&[key; 32]).unwrap().is_some());
        store.put([0; 32], Some(half.clone()));
        store.put([1; 32], Some(half));
        assert_eq!(held(), [true, true, false]);
        store.put([2; 32], Some(vec![0; (256 << 20) + 1].into()));
        assert_eq!(held(), [true, true, false]);
        store.put([2; 32], Some("x".into()));
        assert_eq!(held(), [false, true, true]);
    }
}
