//! Per-request controls and results: Scrapy's `request.meta`.
//!
//! A key is a type that implements [`Key`]. Each built-in key is declared beside the layer that owns
//! it, and [`key!`](crate::key) declares your own.
//!
//! ```
//! use tower_crawl_middleware::{Meta, key};
//!
//! key!(
//!     /// The shelf that a product was found on.
//!     Shelf, "shelf", u32
//! );
//!
//! let meta = Meta::new().with(Shelf, 7u32);
//! let stored = serde_json::to_string(&meta)?;
//! assert_eq!(stored, r#"{"shelf":7}"#);
//! assert_eq!(serde_json::from_str::<Meta>(&stored)?.get(Shelf)?, Some(7));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod encoding;
mod name;
mod owner;
pub(crate) mod shared;
mod value;

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use self::{
    name::{Name, marks},
    shared::SecretKeys,
    value::Stored,
};
pub use self::{
    owner::{BUILT_IN, BuiltIn, Owner, Owners},
    shared::{DownloadFlags, Flag, StickyKeys},
};
use crate::{Error, ErrorKind, stats::Stats};

/// The name and value type of one entry of [`Meta`].
pub trait Key {
    /// The name in JSON. A name that starts with `_` is stored with the request and never printed.
    const NAME: &'static str;
    /// Whether the value is masked wherever it is printed.
    const SECRET: bool = false;
    /// The type of the value.
    type Value: Serialize + DeserializeOwned + Clone + 'static;
}

/// Declares a [`Key`]: `key!(Type, "name", ValueType)`, with `, secret` at the end to mask it.
#[macro_export]
macro_rules! key {
    ($(#[$doc:meta])* $vis:vis $key:ident, $name:literal, $value:ty) => {
        $crate::key!(@declare $(#[$doc])* $vis $key, $name, $value, false);
    };
    ($(#[$doc:meta])* $vis:vis $key:ident, $name:literal, $value:ty, secret) => {
        $crate::key!(@declare $(#[$doc])* $vis $key, $name, $value, true);
    };
    (@declare $(#[$doc:meta])* $vis:vis $key:ident, $name:literal, $value:ty, $secret:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        $vis struct $key;

        impl $crate::Key for $key {
            const NAME: &'static str = $name;
            const SECRET: bool = $secret;
            type Value = $value;
        }
    };
}

/// A handle on one request's keys, kept in its extensions.
///
/// What a layer writes is still there after an error. [`Clone`] copies the keys, so cloning a request
/// detaches it; [`share`](Self::share) gives another handle on the same keys. [`Serialize`] writes
/// everything, for storage; [`Debug`] and [`printable`](Self::printable) mask secrets.
#[derive(Default)]
pub struct Meta(Arc<Inner>);

type Entries = Vec<(Name, Stored)>;
pub(crate) type Blame = Box<dyn FnOnce(&Meta) + Send>;

#[derive(Default)]
struct Inner {
    /// The [`marks`] of every name ever set, so that asking for an absent key takes no lock.
    marks: AtomicU64,
    state: Mutex<State>,
    stats: OnceLock<Arc<dyn Stats>>,
}

#[derive(Default)]
struct State {
    entries: Entries,
    /// Boxed, since a crawl queues millions of requests that have none.
    hooks: Option<Box<Hooks>>,
}

/// What to do if the current attempt is judged a failure.
#[derive(Default)]
struct Hooks {
    blame: Option<Blame>,
    rejection: Option<Blame>,
}

impl Meta {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another handle on the same keys.
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Sets a key, for chaining.
    #[must_use]
    pub fn with<K: Key>(self, key: K, value: impl Into<K::Value>) -> Self {
        self.set(key, value.into());
        self
    }

    /// The value of a key. A `null` that the key's type cannot hold counts as absent.
    ///
    /// # Errors
    /// A value of another type, as JSON may bring, is an error that names the key and the type wanted.
    #[inline]
    pub fn get<K: Key>(&self, _key: K) -> Result<Option<K::Value>, Error> {
        if !self.may_hold::<K>() {
            return Ok(None);
        }
        let Some(value) = self.find(&Name::of::<K>()) else { return Ok(None) };
        let null = value.is_null();
        match serde_json::from_value(value) {
            Ok(value) => Ok(Some(value)),
            Err(_) if null => Ok(None),
            Err(_) => Err(self.wrong_value::<K>()),
        }
    }

    /// Whether the key is set, to any value.
    #[inline]
    pub fn contains<K: Key>(&self, _key: K) -> bool {
        self.may_hold::<K>() && self.holds(&Name::of::<K>())
    }

    /// Sets a key. A value that JSON cannot hold is stored as `null`, with an error in the log.
    #[inline]
    pub fn set<K: Key>(&self, _key: K, value: K::Value) {
        let value = Stored::of(value).unwrap_or_else(|error| {
            tracing::error!(key = K::NAME, %error, "this meta value cannot be stored");
            Value::Null.into()
        });
        self.put(Name::of::<K>(), const { marks(K::NAME) }, value);
        if K::SECRET && const { owner::find(K::NAME).is_none() } && !K::NAME.starts_with('_') {
            self.append(SecretKeys, K::NAME.to_owned());
        }
    }

    /// Sets a key whose JSON form is this text, without the copy that serializing it would make.
    #[inline]
    pub(crate) fn set_text<K: Key>(&self, _key: K, text: &str) {
        self.put(Name::of::<K>(), const { marks(K::NAME) }, Stored::Text(text.into()));
    }

    /// Removes a key.
    #[inline]
    pub fn remove<K: Key>(&self, _key: K) {
        if self.may_hold::<K>() {
            self.forget(&Name::of::<K>());
        }
    }

    /// The value under a name, whatever its type.
    pub fn get_json(&self, name: &str) -> Option<Value> {
        let state = self.0.state.lock();
        state.entries.iter().find(|entry| entry.0.as_str() == name).map(|(_, value)| value.to_json())
    }

    /// Sets a value by name. Its type is checked when a layer reads it.
    pub fn set_json(&self, name: impl AsRef<str>, value: Value) {
        let name = name.as_ref();
        self.put(Name::new(name), marks(name), value.into());
    }

    /// Makes a key sticky: links followed from this request's page inherit it, and pass it on.
    pub fn stick<K: Key>(&self, _key: K) {
        self.append(StickyKeys, K::NAME.to_owned());
    }

    /// Copies the sticky keys of `parent`, and those in `also`, unless they are set here already.
    pub fn inherit(&self, parent: &Self, also: &[String]) {
        let sticky = parent.get(StickyKeys).ok().flatten().unwrap_or_default();
        for name in sticky.iter().chain(also) {
            self.copy_missing(parent, name);
        }
        for name in sticky {
            self.append(StickyKeys, name);
        }
    }

    /// Whether a followed link would inherit anything.
    pub fn has_sticky_keys(&self) -> bool {
        self.contains(StickyKeys)
    }

    /// The keys as they may be shown: without the private ones, and with secrets masked.
    pub fn printable(&self) -> Map<String, Value> {
        let secret = self.get(SecretKeys).ok().flatten().unwrap_or_default();
        let entries = self.0.state.lock().entries.clone();
        let shown = entries
            .iter()
            .map(|(name, value)| (name.as_str(), value))
            .filter(|(name, _)| !name.starts_with('_'));
        shown
            .map(|(name, value)| {
                let hidden = secret.iter().any(|secret| secret == name);
                let value = owner::mask(name, value.to_json(), hidden);
                (name.into(), value)
            })
            .collect()
    }

    /// Sends the counts of the layers that this request passes to `stats`. The first call wins.
    pub fn count_into(&self, stats: Arc<dyn Stats>) {
        let _ = self.0.stats.set(stats);
    }

    /// Adds to a statistic, if this request is being counted.
    pub fn count(&self, name: fmt::Arguments<'_>, amount: u64) {
        if let Some(stats) = self.0.stats.get() {
            stats.add(name, amount);
        }
    }

    /// Fresh keys for a request that a layer or stage makes on behalf of this one. Only the route is
    /// kept, since without it the new request would give away the user's address.
    pub fn for_side_request(&self) -> Self {
        let fresh = Self(Arc::new(Inner { stats: self.0.stats.clone(), ..Inner::default() }));
        fresh.inherit_route(self);
        fresh
    }

    /// Copies the keys that hold the route of `cause`, unless they are set here already.
    pub fn inherit_route(&self, cause: &Self) {
        for name in ["proxy", "proxy_headers", "bindaddress"] {
            self.copy_missing(cause, name);
        }
    }

    /// Copies one key with the private state that keeps it safe.
    fn copy_missing(&self, from: &Self, name: &str) {
        let Some(value) = from.get_json(name).filter(|_| self.get_json(name).is_none()) else { return };
        self.set_json(name, value);
        for companion in owner::companions(name) {
            self.copy_missing(from, companion);
        }
        if from.get(SecretKeys).is_ok_and(|names| names.iter().flatten().any(|secret| secret == name)) {
            self.append(SecretKeys, name.to_owned());
        }
    }

    /// Adds to a list that holds each value once.
    pub(crate) fn append<K, T>(&self, key: K, value: T)
    where
        K: Key<Value = Vec<T>> + Copy,
        T: PartialEq,
    {
        let mut list = self.get(key).ok().flatten().unwrap_or_default();
        if !list.contains(&value) {
            list.push(value);
            self.set(key, list);
        }
    }

    /// Says what to do if the current attempt is judged a failure.
    pub(crate) fn on_blame(&self, blame: Blame) {
        self.0.state.lock().hooks.get_or_insert_default().blame = Some(blame);
    }

    /// The same for the cache, which must then forget the response.
    pub(crate) fn on_rejection(&self, forget: Option<Blame>) {
        self.0.state.lock().hooks.get_or_insert_default().rejection = forget;
    }

    /// Judges the current attempt a failure.
    pub(crate) fn blame(&self) {
        let hooks = self.0.state.lock().hooks.take();
        hooks
            .into_iter()
            .flat_map(|hooks| [hooks.blame, hooks.rejection])
            .flatten()
            .for_each(|hook| hook(self));
    }

    /// The first input key that none of `present` owns.
    pub(crate) fn unowned(&self, present: Owners) -> Option<&'static BuiltIn> {
        let needed = self.0.marks.load(Relaxed) & ((1 << Owners::BITS) - 1);
        if needed & !u64::from(present.0) == 0 {
            return None;
        }
        let state = self.0.state.lock();
        let mut keys = state.entries.iter().filter_map(|(name, _)| name.built_in());
        keys.find(|key| key.input && !key.is_read_by(present))
    }

    #[inline]
    fn may_hold<K: Key>(&self) -> bool {
        let marks = const { marks(K::NAME) };
        self.0.marks.load(Relaxed) & marks == marks
    }

    fn find(&self, name: &Name) -> Option<Value> {
        self.0.state.lock().entries.iter().find(|entry| entry.0 == *name).map(|(_, value)| value.to_json())
    }

    fn holds(&self, name: &Name) -> bool {
        self.0.state.lock().entries.iter().any(|entry| entry.0 == *name)
    }

    fn forget(&self, name: &Name) {
        self.0.state.lock().entries.retain(|entry| entry.0 != *name);
    }

    fn put(&self, name: Name, marks: u64, value: Stored) {
        let entries = &mut self.0.state.lock().entries;
        // Writers hold the lock, so this needs no read-modify-write.
        let before = self.0.marks.load(Relaxed);
        self.0.marks.store(before | marks, Relaxed);
        match (before & marks == marks).then(|| entries.iter_mut().find(|entry| entry.0 == name)).flatten() {
            Some(entry) => entry.1 = value,
            None => entries.push((name, value)),
        }
    }

    /// The error for a key whose value is of no use.
    #[cold]
    pub(crate) fn wrong_value<K: Key>(&self) -> Error {
        let wanted = owner::find(K::NAME).map_or_else(std::any::type_name::<K::Value>, |key| key.kind);
        let found = self.printable().remove(K::NAME).filter(|_| !K::SECRET);
        let found = found.map(|value| format!(", not {value}")).unwrap_or_default();
        Error::new(ErrorKind::InvalidRequest, format!("the meta key `{}` must be {wanted}{found}", K::NAME))
    }
}

impl Clone for Meta {
    fn clone(&self) -> Self {
        let state = self.0.state.lock();
        Self(Arc::new(Inner {
            marks: AtomicU64::new(self.0.marks.load(Relaxed)),
            state: Mutex::new(State { entries: state.entries.clone(), ..State::default() }),
            stats: self.0.stats.clone(),
        }))
    }
}

impl fmt::Debug for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Value::Object(self.printable()))
    }
}
