//! The keys as JSON, for storage, and in a packed form for queues in memory.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Map;

use super::{Entries, Inner, Meta, State, value::AsJson};

impl Serialize for Meta {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            self.0.state.lock().entries.iter().map(|(name, value)| (name.as_str(), AsJson(value))),
        )
    }
}

impl<'de> Deserialize<'de> for Meta {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let meta = Self::new();
        for (name, value) in Map::deserialize(deserializer)? {
            meta.set_json(name, value);
        }
        Ok(meta)
    }
}

impl Meta {
    /// Writes a form that suits a binary format and is quick to read back, as `Url::serialize_internal`
    /// does. It may change with any release, so keep it in memory only.
    ///
    /// # Errors
    /// If something would be lost: another handle shares the keys, the request has been sent or is being
    /// counted, or a value is not a boolean, a count, a fraction or text.
    pub fn serialize_internal<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let state = self.0.state.lock();
        if Arc::strong_count(&self.0) > 1 || state.hooks.is_some() || self.0.stats.get().is_some() {
            return Err(ser::Error::custom("these keys are in use"));
        }
        (self.0.marks.load(Relaxed), &state.entries).serialize(serializer)
    }

    /// Reads what [`serialize_internal`](Self::serialize_internal) wrote.
    ///
    /// # Errors
    /// If it is anything else.
    pub fn deserialize_internal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (marks, Roomy(entries)) = <(u64, Roomy)>::deserialize(deserializer)?;
        let state = Mutex::new(State { entries, hooks: None });
        Ok(Self(Arc::new(Inner { marks: marks.into(), state, ..Inner::default() })))
    }
}

/// Entries, with room for those that the layers are about to write.
struct Roomy(Entries);

impl<'de> Deserialize<'de> for Roomy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::with_capacity(8)))
    }
}

impl<'de> de::Visitor<'de> for Roomy {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("packed meta keys")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
