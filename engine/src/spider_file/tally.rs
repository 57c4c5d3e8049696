//! How often each rule and field matched.

use super::SpiderFile;
use crate::{Stats, pipeline::Counter};

/// What one rule found, before any item was dropped.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct RuleTally {
    /// The line of the file where the rule starts.
    pub line: usize,
    /// The pages that it took.
    pub pages: u64,
    /// The items that it made of them.
    pub items: u64,
    /// Its fields, in order.
    pub fields: Vec<FieldTally>,
}

/// What one field found.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct FieldTally {
    /// Its name.
    pub name: String,
    /// Its line in the file.
    pub line: usize,
    /// The items in which it was not null, blank or empty.
    pub filled: u64,
}

pub(super) struct Counters {
    pub(super) pages: Counter,
    pub(super) items: Counter,
    pub(super) fields: Vec<Counter>,
}

impl Counters {
    pub(super) fn new(stats: &Stats, rule: usize, fields: &[String]) -> Self {
        let counter = |name: &str| stats.counter(&format!("rule/{rule}/{name}"));
        Self {
            pages: counter("page_count"),
            items: counter("item_count"),
            fields: fields.iter().map(|name| counter(&format!("field_count/{name}"))).collect(),
        }
    }
}

pub(super) fn read(file: &SpiderFile, stats: &Stats) -> Vec<RuleTally> {
    let rules = file.schema.rules.iter().enumerate().filter(|(_, rule)| rule.get_ref().has_item());
    rules
        .map(|(index, rule)| {
            let fields = rule.get_ref().fields();
            let names: Vec<_> = fields.iter().map(|(name, _)| name.get_ref().clone()).collect();
            let counters = Counters::new(stats, index, &names);
            let fields = fields.iter().zip(counters.fields).map(|((name, _), filled)| FieldTally {
                name: name.get_ref().clone(),
                line: file.source.line(name.span().start),
                filled: filled.get(),
            });
            RuleTally {
                line: file.source.line(rule.span().start),
                pages: counters.pages.get(),
                items: counters.items.get(),
                fields: fields.collect(),
            }
        })
        .collect()
}
