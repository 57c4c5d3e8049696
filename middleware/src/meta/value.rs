//! A JSON value in three words, since a crawl queues millions of them.

use std::any::Any;

use serde::Serialize;
use serde_json::{Number, Value};
use smol_str::SmolStr;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Stored {
    Bool(bool),
    Number(Number),
    Text(SmolStr),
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
            Self::Number(value) => Value::Number(value.clone()),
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
            Value::Number(value) => Self::Number(value),
            Value::String(value) => Self::Text(value.into()),
            other => Self::Other(Box::new(other)),
        }
    }
}
