//! JSON-LD blocks.

use serde_json::Value;

use super::literal;
use crate::page::html::tag::Tag;
use crate::page::tree::Tree;

pub(super) fn things(tree: &Tree) -> Vec<Value> {
    let mut things = Vec::new();
    for node in tree.all(Tag::SCRIPT) {
        let media_type = tree.attribute(node, "type").unwrap_or_default();
        if media_type
            .split(';')
            .next()
            .is_some_and(|essence| essence.trim().eq_ignore_ascii_case("application/ld+json"))
        {
            let text = tree.string(node);
            let values =
                serde_json::from_str(&text).map_or_else(|_| literal::sloppy_json(&text), |value| vec![value]);
            flatten(values.into(), None, &mut things);
        }
    }
    things
}

/// The members of a graph inherit its `@context` if that is a URL, as it nearly always is.
fn flatten(value: Value, context: Option<&str>, things: &mut Vec<Value>) {
    const LONGEST_CONTEXT: usize = 256;
    match value {
        Value::Array(values) => values.into_iter().for_each(|value| flatten(value, context, things)),
        Value::Object(mut thing) => {
            if let Some(context) = context {
                thing.entry("@context").or_insert(context.into());
            }
            let Some(graph) = thing.remove("@graph") else { return things.push(thing.into()) };
            let context = thing.get("@context").and_then(Value::as_str).map(str::to_owned);
            if thing.keys().any(|key| key != "@context" && key != "@id") {
                things.push(thing.into());
            }
            flatten(graph, context.as_deref().filter(|url| url.len() <= LONGEST_CONTEXT), things);
        }
        _ => {}
    }
}

pub(super) fn of_type(value: &Value, kind: &str, found: &mut Vec<Value>) {
    match value {
        Value::Array(values) => values.iter().for_each(|value| of_type(value, kind, found)),
        Value::Object(thing) => {
            let types = thing
                .get("@type")
                .map_or(&[][..], |types| types.as_array().map_or(std::slice::from_ref(types), |all| all));
            let is_kind = |name: &str| name == kind || name.rsplit(['/', ':', '#']).next() == Some(kind);
            if types.iter().filter_map(Value::as_str).any(is_kind) {
                found.push(value.clone());
            }
            thing.values().for_each(|value| of_type(value, kind, found));
        }
        _ => {}
    }
}
