//! Remembers the links that lead nowhere new.
//!
//! Over nine in ten links of a site repeat. Resolving one costs a few hundred nanoseconds, and a lookup
//! here about twenty. Only lasting facts are kept (seen, offsite, unwanted), so forgetting is harmless.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use url::Position;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::{Page, Url};

const PLACES: usize = 1 << 16;

/// Why a link is not followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Unwanted = 1,
    Offsite = 2,
    Seen = 3,
}

/// Each place holds a verdict and 62 bits of the link's hash, beside the 16 that chose the place.
pub(crate) struct LinkMemo(Box<[AtomicU64]>);

impl Default for LinkMemo {
    fn default() -> Self {
        Self((0..PLACES).map(|_| AtomicU64::new(0)).collect())
    }
}

impl LinkMemo {
    /// Starts to fetch the memory that a lookup will need.
    #[inline]
    pub(super) fn prefetch(&self, key: u128) {
        prefetch_index::prefetch_index(&self.0, place(key));
    }

    #[inline]
    pub(super) fn get(&self, key: u128) -> Option<Verdict> {
        match self.0[place(key)].load(Relaxed) ^ (key as u64 & !3) {
            1 => Some(Verdict::Unwanted),
            2 => Some(Verdict::Offsite),
            3 => Some(Verdict::Seen),
            _ => None,
        }
    }

    pub(super) fn put(&self, key: u128, verdict: Verdict) {
        self.0[place(key)].store(key as u64 & !3 | verdict as u64, Relaxed);
    }
}

fn place(key: u128) -> usize {
    (key >> 64) as usize % PLACES
}

/// Hashes each link of one page with as much of the base URL as it depends on.
pub(super) struct LinkKeys {
    origin: u64,
    folder: u64,
    whole: u64,
}

impl LinkKeys {
    /// `filter` stands for whatever decides which links are wanted.
    pub(super) fn new(page: &Page, base: &Url, filter: u64) -> Self {
        let seed = xxh3_64_with_seed(
            page.url().scheme().as_bytes(),
            xxh3_64_with_seed(page.encoding().name().as_bytes(), filter),
        );
        let hash = |part: &str| xxh3_64_with_seed(part.as_bytes(), seed);
        let (path, whole) = (&base[..Position::AfterPath], hash(base.as_str()));
        if !crate::middleware::urls::is_http(base) {
            return Self { origin: whole, folder: whole, whole };
        }
        Self {
            origin: hash(&base[..Position::BeforePath]),
            folder: hash(&path[..=path.rfind('/').unwrap_or(0)]),
            whole,
        }
    }

    #[inline]
    pub(super) fn of(&self, href: &str) -> u128 {
        let seed = match href.as_bytes() {
            [b'/', ..]
            | [b'h', b't', b't', b'p', b':', b'/', b'/', ..]
            | [b'h', b't', b't', b'p', b's', b':', b'/', b'/', ..] => self.origin,
            // `?page=2` keeps the base's path, and so does `http:?page=2`.
            [] | [b'?' | ..=b' ', ..] => self.whole,
            [b'h' | b'H', ..] if href.contains(':') => self.whole,
            _ => self.folder,
        };
        xxh3_128_with_seed(href.as_bytes(), seed)
    }
}
