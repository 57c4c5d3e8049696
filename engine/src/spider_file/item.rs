//! What a spider file scrapes.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};

use crate::{Url, middleware::urls};

/// The fields of one item, in order. It serialises as an object that starts with its page's `url`,
/// unless a field has that name.
#[derive(Clone, Debug)]
pub struct Item {
    pub(super) url: Option<Arc<Url>>,
    /// Shared by all the items of a rule.
    pub(super) names: Arc<[String]>,
    pub(super) values: Vec<Value>,
}

impl Item {
    /// The value of a field that the file names.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(self.position(name)?)
    }

    /// Replaces a field, or adds it at the end.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        if name == "url" {
            self.url = None;
        }
        if let Some(at) = self.position(name) {
            self.values[at] = value.into();
        } else {
            self.names = self.names.iter().cloned().chain([name.to_owned()]).collect();
            self.values.push(value.into());
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.values.len() + usize::from(self.url.is_some())))?;
        if let Some(url) = &self.url {
            map.serialize_entry("url", &urls::printable(url))?;
        }
        self.names.iter().zip(&self.values).try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (names, values): (Vec<_>, _) = Map::deserialize(deserializer)?.into_iter().unzip();
        Ok(Self { url: None, names: names.into(), values })
    }
}
