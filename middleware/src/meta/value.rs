//! A JSON value in three words, since a crawl queues millions of them.

use std::any::Any;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use smol_str::SmolStr;

/// Its derived form is the one that lasts no longer than the process; [`AsJson`] is the one for storage.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Stored {
    Bool(bool),
    Count(u64),
    Float(f64),
    Text(SmolStr),
    #[serde(skip)]
    Other(Box<Value>),
}

impl Stored {
    /// Text skips the copy that serializing it would make.
    #[inline]
    pub(super) fn of(value: impl Serialize + 'static) -> serde_json::Result<Self> {
        match (&value as &dyn Any).downcast_ref::<String>() {
            Some(text) => Ok(Self::Text(text.into())),
            None => serde_json::to_value(value).map(Self::from),
        }
    }

    #[inline]
    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Bool(value) => Value::Bool(*value),
            Self::Count(value) => Value::from(*value),
            Self::Float(value) => Value::from(*value),
            Self::Text(value) => Value::String(value.as_str().into()),
            Self::Other(value) => Value::clone(value),
        }
    }
}

impl From<Value> for Stored {
    #[inline]
    fn from(value: Value) -> Self {
        match value {
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) if let Some(count) = number.as_u64() => Self::Count(count),
            Value::Number(number) if let Some(float) = number.as_f64().filter(|_| number.is_f64()) => {
                Self::Float(float)
            }
            Value::String(value) => Self::Text(value.into()),
            other => Self::Other(Box::new(other)),
        }
    }
}

pub(super) struct AsJson<'a>(pub(super) &'a Stored);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Stored::Text(text) => text.serialize(serializer),
            Stored::Other(value) => value.serialize(serializer),
            scalar => scalar.to_json().serialize(serializer),
        }
    }
}
