//! Settings, under Scrapy's names. They are the one place where those names exist.

mod kind;
mod table;

use std::{borrow::Cow, collections::BTreeMap, fmt, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::kind::Kind;
use crate::Error;

/// Named values that are checked as they are set. An unknown name is an error that suggests the nearest.
///
/// ```
/// # use tower_crawl::Settings;
/// let mut settings = Settings::new();
/// settings.set("DOWNLOAD_DELAY", 0.25)?;
/// settings.set_text("RETRY_HTTP_CODES", "500,503")?;
/// assert_eq!(settings.get::<Vec<u16>>("RETRY_HTTP_CODES")?, [500, 503]);
/// assert!(settings.set("DOWNLOAD_DELY", 1).unwrap_err().to_string().contains("DOWNLOAD_DELAY"));
/// # Ok::<(), tower_crawl::Error>(())
/// ```
#[derive(Clone)]
pub struct Settings(BTreeMap<Cow<'static, str>, Setting>);

/// One setting.
#[derive(Clone)]
pub struct Setting {
    name: Cow<'static, str>,
    kind: Kind,
    default: Value,
    value: Option<Value>,
    meaning: Cow<'static, str>,
}

impl Setting {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its default.
    pub fn default_value(&self) -> &Value {
        &self.default
    }

    /// Its value as it may be printed: masked if it was set and may hold a credential.
    pub fn printable(&self) -> Value {
        if self.value.is_some() && self.is_secret() { "***".into() } else { self.value().clone() }
    }

    /// What it does.
    pub fn meaning(&self) -> &str {
        &self.meaning
    }

    fn value(&self) -> &Value {
        self.value.as_ref().unwrap_or(&self.default)
    }

    fn is_secret(&self) -> bool {
        table::SECRET.contains(&self.name())
            || self
                .name
                .split('_')
                .any(|word| matches!(word, "PASS" | "PASSWORD" | "SECRET" | "TOKEN" | "KEY"))
    }
}

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        let setting = |&(name, kind, default, meaning): &(&'static str, Kind, &str, &'static str)| {
            let default = serde_json::from_str(default).unwrap_or_default();
            (name.into(), Setting { name: name.into(), kind, default, value: None, meaning: meaning.into() })
        };
        Self(table::BUILT_IN.iter().map(setting).collect())
    }

    /// Takes what `later` has set or registered.
    pub(crate) fn overlay(&mut self, later: Self) {
        for (name, mut setting) in later.0 {
            setting.value = setting.value.or_else(|| self.0.remove(&name)?.value);
            self.0.insert(name, setting);
        }
    }

    /// Adds a setting of your own. Its default gives its type; null allows any. A name with the word
    /// `PASS`, `PASSWORD`, `SECRET`, `TOKEN` or `KEY` is masked when printed.
    pub fn register(&mut self, name: &str, default: impl Into<Value>, meaning: impl Into<String>) {
        let (name, default) = (Cow::<str>::from(name.to_ascii_uppercase()), default.into());
        let setting = Setting {
            name: name.clone(),
            kind: Kind::of(&default),
            default,
            value: None,
            meaning: meaning.into().into(),
        };
        self.0.entry(name).or_insert(setting);
    }

    /// Changes a setting, whose name may be in any letter case. Values are read as Scrapy reads them, so
    /// `"True"` and `1` are true and `"a,b"` is a list.
    ///
    /// # Errors
    /// If the name is unknown, or the value is not of the setting's type.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        self.change(name, |_| value.into())
    }

    /// Changes a setting to what a command line says: JSON if it parses, and otherwise the text.
    ///
    /// # Errors
    /// As [`set`](Self::set).
    pub fn set_text(&mut self, name: &str, text: &str) -> Result<(), Error> {
        self.change(name, |kind| kind.read(text))
    }

    /// Takes each `TOWER_CRAWL_NAME` variable of the environment as the setting `NAME`.
    ///
    /// # Errors
    /// As [`set`](Self::set).
    pub fn set_from_env(&mut self) -> Result<(), Error> {
        for (variable, text) in std::env::vars_os() {
            if let Some(name) = variable.to_str().and_then(|variable| variable.strip_prefix("TOWER_CRAWL_")) {
                let text = text.to_str().ok_or_else(|| Error::config(name, "its value is not UTF-8"));
                text.and_then(|text| self.set_text(name, text))
                    .map_err(|cause| Error::config(variable.display(), cause))?;
            }
        }
        Ok(())
    }

    /// The value of a setting.
    ///
    /// # Errors
    /// If the name is unknown, or `T` cannot hold the value.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let setting = self.0.get(&*name.to_ascii_uppercase()).ok_or_else(|| self.unknown(name))?;
        T::deserialize(setting.value()).map_err(|cause| match setting.is_secret() {
            true => Error::config(setting.name(), "its value has the wrong shape"),
            false => Error::config(setting.name(), cause),
        })
    }

    /// Whether a setting has been given a value, even its default.
    pub fn is_set(&self, name: &str) -> bool {
        self.0.get(&*name.to_ascii_uppercase()).is_some_and(|setting| setting.value.is_some())
    }

    /// Every setting, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.values()
    }

    /// A built-in setting, whose kind guarantees that `T` can hold it.
    pub(crate) fn get_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let value = self.get(name);
        debug_assert!(value.is_ok(), "{name} is not a setting of this type");
        value.unwrap_or_default()
    }

    pub(crate) fn duration(&self, name: &str) -> Duration {
        Duration::from_secs_f64(self.get_or_default(name))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = (&str, Value)> {
        self.iter().map(|setting| (setting.name(), setting.value().clone()))
    }

    fn change(&mut self, name: &str, value: impl FnOnce(Kind) -> Value) -> Result<(), Error> {
        let name = name.trim().to_ascii_uppercase();
        let Some(setting) = self.0.get_mut(&*name) else { return Err(self.unknown(&name)) };
        let value = value(setting.kind);
        let found = if setting.is_secret() { String::new() } else { format!(", not {value}") };
        let wrong =
            || Error::Config(format!("the setting {name} must be {}{found}", setting.kind.describe()));
        setting.value = Some(setting.kind.normalize(value).ok_or_else(wrong)?);
        Ok(())
    }

    fn unknown(&self, name: &str) -> Error {
        let likeness = |known: &str| strsim::normalized_damerau_levenshtein(name, known);
        let nearest =
            self.0.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map_or("", |known| known);
        Error::Config(match table::ELSEWHERE.iter().find(|(start, _)| name.starts_with(start)) {
            Some((_, instead)) if likeness(nearest) < 0.85 => {
                format!("Scrapy's setting {name} has no meaning here: {instead}")
            }
            _ => format!("there is no setting {name}; did you mean {nearest}?"),
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.printable())
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().filter(|setting| setting.value.is_some())).finish()
    }
}
