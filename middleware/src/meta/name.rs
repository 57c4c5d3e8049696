//! The name of an entry. A built-in one is a row number, which is quick to compare and to pack.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{BUILT_IN, BuiltIn, Key, Owners, owner};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Name {
    BuiltIn(u8),
    Other(SmolStr),
}

impl Name {
    #[inline]
    pub(super) fn of<K: Key>() -> Self {
        match const { owner::row(K::NAME) } {
            Some(row) => Self::BuiltIn(row),
            None => Self::Other(SmolStr::new_static(K::NAME)),
        }
    }

    pub(super) fn new(name: &str) -> Self {
        owner::row(name).map_or_else(|| Self::Other(name.into()), Self::BuiltIn)
    }

    pub(super) fn built_in(&self) -> Option<&'static BuiltIn> {
        match self {
            Self::BuiltIn(row) => BUILT_IN.get(usize::from(*row)),
            Self::Other(_) => None,
        }
    }

    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::BuiltIn(_) => self.built_in().map_or("", |key| key.name),
            Self::Other(name) => name,
        }
    }
}

/// The low bits hold the owner that an input key needs; one of the others is picked by the name.
pub(super) const fn marks(name: &str) -> u64 {
    let (bytes, mut hash, mut at) = (name.as_bytes(), 0u32, 0);
    while at < bytes.len() {
        hash = hash.wrapping_mul(31).wrapping_add(bytes[at] as u32);
        at += 1;
    }
    let owner = match owner::find(name) {
        Some(key) if key.input => Owners::NONE.with(key.owner).0 as u64,
        _ => 0,
    };
    owner | 1 << (Owners::BITS + hash % (u64::BITS - Owners::BITS))
}
