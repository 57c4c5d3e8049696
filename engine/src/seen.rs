//! The set of the fingerprints seen.
//!
//! It outgrows every cache, so a lookup costs what its waits for memory cost. A standard set has two of
//! them in a row; these tables have one, which can begin early.

use parking_lot::Mutex;
use prefetch_index::prefetch_index;

use crate::Fingerprint;

const SHARD_BITS: u32 = 6;

/// From 20 to 30 bytes for each fingerprint. Shards keep threads apart, and grow one at a time.
pub(crate) struct Seen(Box<[Mutex<Table>; 1 << SHARD_BITS]>);

/// Open addressing, with linear probing. An empty place holds zero.
#[derive(Default)]
struct Table {
    places: Box<[u128]>,
    len: usize,
    has_zero: bool,
}

/// Users make fingerprints too, and theirs may be as regular as row numbers.
fn mix(fingerprint: u128) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    (fingerprint as u64 ^ ((fingerprint >> 64) as u64).wrapping_mul(ODD).rotate_left(32)).wrapping_mul(ODD)
}

impl Table {
    fn home(&self, fingerprint: u128) -> usize {
        ((u128::from(mix(fingerprint) << SHARD_BITS) * self.places.len() as u128) >> 64) as usize
    }

    /// The place that holds it, or else the empty one where it belongs.
    fn place(&mut self, fingerprint: u128) -> Option<&mut u128> {
        let home = self.home(fingerprint);
        let (before, after) = self.places.split_at_mut(home);
        after.iter_mut().chain(before).find(|held| **held == fingerprint || **held == 0)
    }

    fn contains(&mut self, fingerprint: u128) -> bool {
        if fingerprint == 0 { self.has_zero } else { self.place(fingerprint).is_some_and(|held| *held != 0) }
    }

    fn insert(&mut self, fingerprint: u128) -> bool {
        if fingerprint == 0 {
            return !std::mem::replace(&mut self.has_zero, true);
        }
        if self.len * 5 >= self.places.len() * 4 {
            self.grow();
        }
        let is_new = self.place(fingerprint).is_some_and(|held| std::mem::replace(held, fingerprint) == 0);
        self.len += usize::from(is_new);
        is_new
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![0; (self.places.len() * 3 / 2).max(16)].into();
        for fingerprint in std::mem::replace(&mut self.places, larger).into_iter().filter(|held| *held != 0) {
            if let Some(place) = self.place(fingerprint) {
                *place = fingerprint;
            }
        }
    }
}

impl Default for Seen {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Mutex::default())))
    }
}

impl Seen {
    /// Starts to fetch the memory that a lookup will need.
    pub(crate) fn prefetch(&self, Fingerprint(fingerprint): Fingerprint) {
        let table = self.shard(fingerprint).lock();
        prefetch_index(&table.places, table.home(fingerprint));
    }

    pub(crate) fn contains(&self, Fingerprint(fingerprint): Fingerprint) -> bool {
        self.shard(fingerprint).lock().contains(fingerprint)
    }

    /// Whether it is new.
    pub(crate) fn insert(&self, Fingerprint(fingerprint): Fingerprint) -> bool {
        self.shard(fingerprint).lock().insert(fingerprint)
    }

    /// Forgets them all. This and `trim` are for a set that is only a cache of one kept elsewhere.
    #[cfg(feature = "redis")]
    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|table| *table.lock() = Table::default());
    }

    /// Forgets enough to leave no more than `most`.
    #[cfg(feature = "redis")]
    pub(crate) fn trim(&self, most: usize) {
        let over = self.0.iter().map(Mutex::lock).filter(|table| table.len > most / self.0.len());
        over.for_each(|mut table| *table = Table::default());
    }

    fn shard(&self, fingerprint: u128) -> &Mutex<Table> {
        &self.0[(mix(fingerprint) >> (u64::BITS - SHARD_BITS)) as usize]
    }
}

#[test]
fn it_agrees_with_a_standard_set_on_hashed_and_on_regular_fingerprints() {
    let (seen, mut model, mut random) =
        (Seen::default(), std::collections::HashSet::new(), fastrand::Rng::with_seed(1));
    for _ in 0..60_000 {
        let number = random.u128(..10_000);
        let kinds = [number, number << 64, number << 64 | number, Fingerprint::of(number.to_le_bytes()).0];
        let fingerprint = Fingerprint(kinds[random.usize(..4)]);
        seen.prefetch(fingerprint);
        assert_eq!(seen.contains(fingerprint), model.contains(&fingerprint));
        assert_eq!(seen.insert(fingerprint), model.insert(fingerprint));
    }
    assert!(seen.contains(Fingerprint(0)));
}
