//! Named statistics, shared between threads.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use serde_json::Value;

use crate::lock;

/// A collector of named values. Clones share them.
///
/// ```
/// let stats = tower_crawl_pipeline::Stats::new();
/// let pages = stats.counter("pages");
/// let _unused = stats.counter("errors");
/// pages.add(2);
/// stats.set("finish_reason", "finished");
/// assert_eq!(serde_json::to_string(&stats.snapshot())?, r#"{"finish_reason":"finished","pages":2}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Stats(Arc<RwLock<BTreeMap<String, Counter>>>);

/// A handle on one value of a [`Stats`], which updates it with no look-up.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<Slot>);

#[derive(Debug, Default)]
struct Slot {
    count: AtomicU64,
    /// Whether the value is `count`, rather than `other`.
    counting: AtomicBool,
    other: Mutex<Option<Value>>,
}

impl Counter {
    /// Adds one.
    #[inline]
    pub fn inc(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.count.fetch_add(amount, Relaxed);
        self.touch();
    }

    /// Raises the value to `value`, if it is lower.
    #[inline]
    pub fn max(&self, value: u64) {
        if self.get() < value {
            self.0.count.fetch_max(value, Relaxed);
        }
        self.touch();
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.count.store(value, Relaxed);
        self.touch();
    }

    /// The count, which is 0 until it is touched.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.count.load(Relaxed)
    }

    #[inline]
    fn touch(&self) {
        if !self.0.counting.load(Relaxed) {
            self.0.counting.store(true, Relaxed);
        }
    }

    fn value(&self) -> Option<Value> {
        if self.0.counting.load(Relaxed) { Some(self.get().into()) } else { lock(&self.0.other).clone() }
    }
}

impl Stats {
    /// An empty collector.
    pub fn new() -> Self {
        Self::default()
    }

    /// The handle for `name`. The name stays out of snapshots until its value is touched.
    pub fn counter(&self, name: &str) -> Counter {
        self.find(name).unwrap_or_else(|| {
            self.0.write().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default().clone()
        })
    }

    /// Adds one to `name`.
    pub fn inc(&self, name: &str) {
        self.add(name, 1);
    }

    /// Adds `amount` to `name`.
    pub fn add(&self, name: &str, amount: u64) {
        self.counter(name).add(amount);
    }

    /// Raises `name` to `value`, if it is lower.
    pub fn max(&self, name: &str, value: u64) {
        self.counter(name).max(value);
    }

    /// Sets `name` to a number, a string or any other JSON value.
    pub fn set(&self, name: &str, value: impl Into<Value>) {
        let (counter, value) = (self.counter(name), value.into());
        if let Some(count) = value.as_u64() {
            return counter.set(count);
        }
        *lock(&counter.0.other) = Some(value);
        counter.0.counting.store(false, Relaxed);
        counter.0.count.store(0, Relaxed);
    }

    /// The value of `name`, if it was ever touched.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.find(name)?.value()
    }

    /// The value of `name` as a count: 0 if it is absent or something else.
    pub fn count(&self, name: &str) -> u64 {
        self.find(name).map_or(0, |counter| counter.get())
    }

    /// Every value that was touched, sorted by name. It serialises as a JSON object.
    pub fn snapshot(&self) -> BTreeMap<String, Value> {
        let values = self.0.read().unwrap_or_else(PoisonError::into_inner);
        values.iter().filter_map(|(name, counter)| Some((name.clone(), counter.value()?))).collect()
    }

    /// Sets every value of a snapshot. Handles made earlier stay good.
    pub fn restore(&self, snapshot: impl IntoIterator<Item = (String, Value)>) {
        for (name, value) in snapshot {
            self.set(&name, value);
        }
    }

    fn find(&self, name: &str) -> Option<Counter> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.snapshot().fmt(f)
    }
}
