//! The names that a script's text may use.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use crate::Endpoint;

pub(super) type Headers = BTreeMap<String, Value>;

/// What a script's routes can refer to.
pub(super) struct Scope<'a> {
    pub(super) folder: &'a Path,
    pub(super) hosts: Vec<(String, Endpoint)>,
}

impl Scope<'_> {
    /// Replaces `${NAME}` with the base URL of the host of that name.
    pub(super) fn expand(&self, text: &str) -> String {
        let replace = |text: String, (name, at): &(String, Endpoint)| {
            text.replace(&format!("${{{name}}}"), &at.to_string())
        };
        self.hosts.iter().fold(text.to_owned(), replace)
    }

    /// The same for a pattern or a header, where any other `${` is a mistake. In a body it may be
    /// JavaScript.
    pub(super) fn expand_all(&self, text: &str) -> Result<String, String> {
        let expanded = self.expand(text);
        if expanded.contains("${") { Err(self.no_such_host(text)) } else { Ok(expanded) }
    }

    pub(super) fn no_such_host(&self, text: &str) -> String {
        let names = Vec::from_iter(self.hosts.iter().map(|(name, _)| name));
        format!("{text:?} names a host that the script does not have; it has {names:?}")
    }

    /// Each header with each of its values.
    pub(super) fn headers<'a>(&self, headers: &'a Headers) -> Result<Vec<(&'a str, String)>, String> {
        let mut pairs = Vec::new();
        for (name, values) in headers {
            for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
                let value = match value {
                    Value::String(text) => self.expand_all(text)?,
                    Value::Number(_) | Value::Bool(_) => value.to_string(),
                    _ => return Err(format!("the header {name} must be text, a number or a list of them")),
                };
                pairs.push((name.as_str(), value));
            }
        }
        Ok(pairs)
    }
}
