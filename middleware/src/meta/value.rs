//! A JSON value in three words, since a crawl queues millions of them.

use serde::Serialize;
use serde_json::{Number, Value};

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Stored {
    Bool(bool),
    Number(Number),
    Text(String),
    Other(Box<Value>),
}

impl Stored {
    #[inline]
    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(value) => Value::Number(value.clone()),
            Self::Text(value) => Value::String(value.clone()),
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
            Value::String(value) => Self::Text(value),
            other => Self::Other(Box::new(other)),
        }
    }
}
