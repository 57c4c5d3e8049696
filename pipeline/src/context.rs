//! What a pipeline is told when it opens.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Durability, Error, ErrorKind, Stats};

/// The run that a pipeline serves. Open hooks receive it.
#[derive(Clone)]
pub struct Context {
    spider: String,
    settings: Arc<BTreeMap<String, Value>>,
    stats: Stats,
    extensions: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    /// Moved out when the pipeline opens, as it can be large.
    pub(crate) durability: Durability,
    pub(crate) checkpoints: bool,
}

impl Context {
    /// A context for the spider of this name, with no settings, fresh stats and no checkpoints.
    pub fn new(spider: impl Into<String>) -> Self {
        Self {
            spider: spider.into(),
            settings: Arc::default(),
            stats: Stats::new(),
            extensions: HashMap::new(),
            durability: Durability::AtClose,
            checkpoints: false,
        }
    }

    /// Replaces the settings. The pipeline itself reads only `CONCURRENT_ITEMS` (100 if absent).
    pub fn with_settings<K: Into<String>>(mut self, settings: impl IntoIterator<Item = (K, Value)>) -> Self {
        self.settings = Arc::new(settings.into_iter().map(|(name, value)| (name.into(), value)).collect());
        self
    }

    /// Counts into `stats`.
    pub fn with_stats(mut self, stats: Stats) -> Self {
        self.stats = stats;
        self
    }

    /// Adds a value that hooks can find by its type.
    pub fn with_extension<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// Chooses what survives a crash.
    pub fn with_durability(mut self, durability: Durability) -> Self {
        self.checkpoints = !matches!(durability, Durability::AtClose);
        self.durability = durability;
        self
    }

    /// The spider's name.
    pub fn spider(&self) -> &str {
        &self.spider
    }

    /// All settings, by name.
    pub fn settings(&self) -> &BTreeMap<String, Value> {
        &self.settings
    }

    /// One setting as a `T`: `None` if it is absent or null, and an error if it is something else.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        Option::<T>::deserialize(self.settings.get(name).unwrap_or(&Value::Null))
            .map_err(|cause| Error::about(ErrorKind::Config, name, cause))
    }

    /// The run's statistics.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The extension of type `T`, if one was added.
    pub fn extension<T: 'static>(&self) -> Option<&T> {
        self.extensions.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

/// Leaves out the settings, which can hold passwords.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("spider", &self.spider).finish_non_exhaustive()
    }
}
