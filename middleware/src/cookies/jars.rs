//! The named jars of one layer, and their file.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Jar;

const FORMAT_VERSION: u32 = 1;

/// A handle on a layer's jars. A jar is named by any JSON value, and the unnamed one by `()`.
#[derive(Clone, Debug, Default)]
pub struct Jars(Arc<RwLock<Inner>>);

#[derive(Debug, Default)]
struct Inner {
    /// By the JSON text of the name, so that 1 and "1" differ; the unnamed jar is under the empty text.
    jars: BTreeMap<String, Jar>,
    revision: u64,
}

#[derive(Serialize, Deserialize)]
struct Saved<J> {
    version: u32,
    jars: J,
}

pub(super) fn label(name: Option<Value>) -> String {
    name.filter(|name| !name.is_null()).map(|name| name.to_string()).unwrap_or_default()
}

impl Jars {
    /// No cookies.
    pub fn new() -> Self {
        Self::default()
    }

    /// A copy of a jar.
    pub fn get(&self, name: impl Into<Value>) -> Jar {
        self.read(&label(Some(name.into())), Jar::clone).unwrap_or_default()
    }

    /// Replaces a jar.
    pub fn set(&self, name: impl Into<Value>, jar: Jar) {
        self.write(&label(Some(name.into())), |old| *old = jar);
    }

    /// Starts the jar `to` as a copy of `from`, such as after one login that many sessions share.
    pub fn fork(&self, from: impl Into<Value>, to: impl Into<Value>) {
        self.set(to, self.get(from));
    }

    /// Forgets a jar.
    pub fn remove(&self, name: impl Into<Value>) {
        let mut inner = self.0.write();
        inner.revision += 1;
        inner.jars.remove(&label(Some(name.into())));
    }

    /// A number that grows whenever a jar may have changed.
    pub fn revision(&self) -> u64 {
        self.0.read().revision
    }

    /// Every jar, session cookies included, as versioned JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&Saved { version: FORMAT_VERSION, jars: &self.0.read().jars })
            .unwrap_or_default()
    }

    /// Adds the jars that [`to_json`](Self::to_json) wrote, in place of those with the same names.
    ///
    /// # Errors
    /// If the text is not such JSON, or is of a newer version.
    pub fn load_json(&self, json: &str) -> io::Result<()> {
        let saved: Saved<Value> = serde_json::from_str(json)?;
        if saved.version != FORMAT_VERSION {
            let message = format!(
                "the cookies are in format {}, and this release reads {FORMAT_VERSION}",
                saved.version
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let mut inner = self.0.write();
        inner.jars.append(&mut serde_json::from_value(saved.jars)?);
        inner.revision += 1;
        Ok(())
    }

    /// Replaces the file at `path`, in one step, with one that only its owner can read.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(self.to_json().as_bytes())?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }

    /// Adds the jars of a file that [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If it cannot be read, or as [`load_json`](Self::load_json).
    pub fn load(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.load_json(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)
    }

    pub(super) fn read<T>(&self, label: &str, read: impl FnOnce(&Jar) -> T) -> Option<T> {
        let jars = &self.0.read().jars;
        // The unnamed jar sorts first. Comparing with its empty label would be slow: glibc's `memcmp` does a
        // masked load from the dangling pointer of an empty string, which costs about 200 ns.
        let jar = if label.is_empty() {
            jars.iter().next().filter(|it| it.0.is_empty()).map(|it| it.1)
        } else {
            jars.get(label)
        };
        jar.map(read)
    }

    pub(super) fn write<T>(&self, label: &str, write: impl FnOnce(&mut Jar) -> T) -> T {
        let mut inner = self.0.write();
        inner.revision += 1;
        write(inner.jars.entry(label.to_owned()).or_default())
    }
}
