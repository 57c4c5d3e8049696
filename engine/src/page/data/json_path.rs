//! JSONPath, as RFC 9535 defines it.

use std::sync::Arc;

use serde_json::Value;

use crate::page::QueryError;
use crate::page::error::Mistake;
use crate::page::query::{Cache, cached};

/// The parser backtracks, so each level of brackets multiplies its time.
const MAX_NESTING: usize = 8;

thread_local! {
    static PATHS: Cache<serde_json_path::JsonPath> = Cache::default();
}

/// A compiled JSONPath, such as `$.items[?@.price < 10].name`. Clones share it.
#[derive(Clone, Debug)]
pub struct JsonPath(Arc<serde_json_path::JsonPath>);

impl JsonPath {
    /// Compiles a path.
    pub fn new(path: &str) -> Result<Self, QueryError> {
        let compile = || {
            check_nesting(path)?;
            serde_json_path::JsonPath::parse(path)
                .map_err(|error| Mistake::new(error.position(), error.message()))
        };
        cached(&PATHS, path, || compile().map_err(|mistake| mistake.within("JSONPath", path))).map(Self)
    }

    /// The parts of a value that the path selects.
    pub fn select<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        self.0.query(value).all()
    }
}

fn check_nesting(path: &str) -> Result<(), Mistake> {
    let (mut depth, mut quote, mut bytes) = (0usize, None, path.bytes().enumerate());
    while let Some((offset, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if open == byte => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'(' | b'[') if depth == MAX_NESTING => {
                return Err(Mistake::too_deep(offset, MAX_NESTING));
            }
            (None, b'(' | b'[') => depth += 1,
            (None, b')' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
