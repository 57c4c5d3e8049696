//! Microdata: `itemscope`, `itemprop` and `itemref`.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::page::Page;
use crate::page::tree::Tree;
use crate::page::xpath::normalize_space;

const MAX_NESTING: usize = 32;
/// References can repeat an item any number of times, so the work is capped at this multiple of the page.
const MAX_GROWTH: usize = 64;

struct Reader<'a> {
    page: &'a Page,
    tree: &'a Tree,
    ids: OnceCell<HashMap<Cow<'a, str>, u32>>,
    /// The items being read, outermost first.
    open: Vec<u32>,
    budget: usize,
}

pub(super) fn items(page: &Page) -> Vec<Value> {
    let (tree, budget) = (page.tree(), MAX_GROWTH * page.text().len());
    let mut reader = Reader { page, tree, ids: OnceCell::new(), open: Vec::new(), budget };
    let is_top = |&node: &u32| tree.has_attribute(node, "itemscope") && !tree.has_attribute(node, "itemprop");
    (0..tree.len()).filter(is_top).map(|node| reader.item(node)).collect()
}

impl Reader<'_> {
    /// Tells whether there was enough left.
    fn spend(&mut self, cost: usize) -> bool {
        self.budget = self.budget.saturating_sub(cost + 1);
        self.budget > 0
    }

    fn item(&mut self, scope: u32) -> Value {
        let (tree, mut item) = (self.tree, Map::new());
        for kind in tree.attribute(scope, "itemtype").unwrap_or_default().split_ascii_whitespace() {
            self.spend(kind.len());
            add(&mut item, "@type", kind.into());
        }
        if let Some(id) = tree.attribute(scope, "itemid") {
            self.spend(id.len());
            item.insert("@id".into(), self.url(&id));
        }
        self.open.push(scope);
        for node in self.properties(scope) {
            for name in tree.attribute(node, "itemprop").unwrap_or_default().split_ascii_whitespace() {
                if self.spend(name.len())
                    && let Some(value) = self.value(node)
                {
                    add(&mut item, name, value);
                }
            }
        }
        self.open.pop();
        item.into()
    }

    fn properties(&mut self, scope: u32) -> Vec<u32> {
        let tree = self.tree;
        let references = tree.attribute(scope, "itemref").unwrap_or_default();
        self.spend(references.len());
        let referred =
            references.split_ascii_whitespace().filter_map(|id| self.ids.get_or_init(|| tree.ids()).get(id));
        let ranges: Vec<_> =
            referred.map(|&node| (node, tree.end(node))).chain([(scope + 1, tree.end(scope))]).collect();
        let mut found = Vec::new();
        for (mut node, end) in ranges {
            while node < end && self.spend(tree.entry(node).attributes.len()) {
                found.extend(tree.has_attribute(node, "itemprop").then_some(node));
                node = if tree.has_attribute(node, "itemscope") { tree.end(node) } else { node + 1 };
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn value(&mut self, node: u32) -> Option<Value> {
        let tree = self.tree;
        if tree.has_attribute(node, "itemscope") {
            return (self.open.len() < MAX_NESTING && !self.open.contains(&node)).then(|| self.item(node));
        }
        let (attribute, is_url) = match &*tree.name(node) {
            "audio" | "embed" | "iframe" | "img" | "source" | "track" | "video" => ("src", true),
            "a" | "area" | "link" => ("href", true),
            "object" => ("data", true),
            "data" | "meter" => ("value", false),
            "time" => ("datetime", false),
            _ => ("content", false),
        };
        let own = tree.attribute(node, attribute);
        let is_url = is_url && own.is_some();
        // schema.org has `content` on any element, though the standard has it only on `<meta>`.
        let given = own.or_else(|| tree.attribute(node, "content"));
        let is_given = given.is_some();
        let text = given.unwrap_or_else(|| tree.string(node));
        self.spend(text.len() + (tree.end(node) - node) as usize);
        Some(match (is_url, is_given) {
            (true, _) => self.url(&text),
            (_, true) => text.into(),
            _ => normalize_space(&text).into(),
        })
    }

    fn url(&mut self, href: &str) -> Value {
        let url = self.page.join(href).map_or_else(|_| href.into(), String::from);
        self.spend(url.len());
        url.into()
    }
}

fn add(item: &mut Map<String, Value>, name: &str, value: Value) {
    match item.get_mut(name) {
        None => _ = item.insert(name.into(), value),
        Some(Value::Array(values)) => values.push(value),
        Some(first) => *first = vec![first.take(), value].into(),
    }
}
