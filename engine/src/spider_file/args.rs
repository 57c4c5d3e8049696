//! Spider arguments, and the `${name}` places that they fill.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::schema::{Json, text_of};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Args<'a> {
    defaults: &'a BTreeMap<String, Json>,
    given: BTreeMap<String, String>,
    used: RefCell<BTreeSet<String>>,
}

impl<'a> Args<'a> {
    pub(super) fn new(defaults: &'a BTreeMap<String, Json>, given: BTreeMap<String, String>) -> Self {
        Self { defaults, given, used: RefCell::default() }
    }

    pub(super) fn text(&self, template: &str) -> Result<String, String> {
        self.fill(template, |value, _| Ok(value))
    }

    /// An argument that begins the URL is a URL itself. Anywhere else it stays text.
    pub(super) fn url(&self, template: &str) -> Result<String, String> {
        self.fill(template.trim(), |value, before| match &*value {
            _ if before.is_empty() => Ok(value),
            "." | ".." if !before.contains(['?', '#']) => {
                Err(format!("{value:?} cannot be part of a URL's path"))
            }
            _ => Ok(utf8_percent_encode(&value, RESERVED).to_string()),
        })
    }

    /// Fills every string. One that is just an argument takes the type of the argument's default.
    pub(super) fn json(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Array(list) => list.iter_mut().try_for_each(|value| self.json(value)),
            Value::Object(table) => table.values_mut().try_for_each(|value| self.json(value)),
            Value::String(template) => {
                let name = template.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
                let default =
                    name.and_then(|name| self.defaults.get(name.trim())).filter(|it| !it.0.is_string());
                let text = self.text(template)?;
                *value = match default {
                    None => text.into(),
                    Some(Json(default)) => serde_json::from_str(&text)
                        .ok()
                        .filter(|given| std::mem::discriminant(given) == std::mem::discriminant(default))
                        .ok_or_else(|| format!("{template} must be a value like {default}, not {text:?}"))?,
                };
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_all_used(&self) -> Result<(), String> {
        let used = self.used.borrow();
        let Some(name) = self.given.keys().find(|name| !used.contains(*name)) else { return Ok(()) };
        let known: Vec<&str> = used.iter().map(String::as_str).collect();
        Err(match known.is_empty() {
            true => {
                format!("it takes no arguments, and was given `{name}`; write ${{{name}}} where it belongs")
            }
            false => format!("it has no argument `{name}`, only {}", known.join(", ")),
        })
    }

    /// `escape` is given each value and the text before it.
    fn fill(
        &self,
        template: &str,
        escape: impl Fn(String, &str) -> Result<String, String>,
    ) -> Result<String, String> {
        let (mut filled, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("${") {
            filled.push_str(before);
            if before.ends_with('$') {
                filled.push('{');
                rest = after;
                continue;
            }
            let (name, after) =
                after.split_once('}').ok_or("a `${` has no `}`; write `$${` for the text itself")?;
            let name = name.trim();
            let value = self.given.get(name).cloned().or_else(|| Some(text_of(&self.defaults.get(name)?.0)));
            let value = value.ok_or_else(|| {
                format!(
                    "the argument `{name}` has no value; pass -a {name}=VALUE, or give it one under [args]"
                )
            })?;
            self.used.borrow_mut().insert(name.to_owned());
            filled += &escape(value, &filled)?;
            rest = after;
        }
        Ok(filled + rest)
    }
}
