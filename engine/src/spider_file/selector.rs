//! Finds values on a page, for fields, `each`, `next` and `links`.

use std::cell::OnceCell;

use regex::Regex;
use serde_json::Value;

use super::{args::Args, schema::SelectorSpec};
use crate::{
    BoxError, IntoTarget, Meta, Page, Result, Target,
    page::{JsonPath, Node, Query, Selection, extract, normalize_space},
};

pub(super) struct Selector {
    kind: Kind,
    re: Option<Regex>,
    pub(super) all: bool,
    text: bool,
    pub(super) absolute: bool,
}

enum Kind {
    Markup(Query),
    /// In the body, or in the value that `each` gave.
    Json(Path),
    /// In one of the rule's [`Data`], by its index.
    Data(usize, Path),
    Constant(Value),
}

struct Path {
    compiled: JsonPath,
    /// Whether it names one place, so that a list there can stand for its elements.
    is_singular: bool,
}

/// Data that takes work to read, and so is read once for a page however many fields use it.
#[derive(PartialEq)]
pub(super) enum Data {
    JsonLd(String),
    Microdata(String),
    OpenGraph(String),
    Script(String),
    Meta(String),
}

/// One page, as one rule reads it.
pub(super) struct Reading<'a> {
    pub(super) page: &'a Page,
    meta: &'a Meta,
    data: Vec<(&'a Data, OnceCell<Vec<Value>>)>,
}

/// What a selector starts from.
pub(super) enum Scope<'a> {
    Page,
    Node(Node<'a>),
    Value(&'a Value),
}

impl<'a> Reading<'a> {
    pub(super) fn new(page: &'a Page, meta: &'a Meta, data: &'a [Data]) -> Self {
        Self { page, meta, data: data.iter().map(|data| (data, OnceCell::new())).collect() }
    }

    fn data(&self, index: usize) -> &[Value] {
        let ((data, cell), page) = (&self.data[index], self.page);
        cell.get_or_init(|| match data {
            Data::JsonLd(kind) if kind == "*" => page.json_ld(),
            Data::JsonLd(kind) => page.json_ld_of(kind),
            Data::Microdata(kind) if kind == "*" => page.microdata(),
            Data::Microdata(kind) => page.microdata_of(kind),
            Data::OpenGraph(property) => page.open_graph().all(property).map(Value::from).collect(),
            Data::Script(name) => page.script_data(name).into_iter().collect(),
            Data::Meta(name) => self.meta.printable().remove(name).into_iter().collect(),
        })
    }
}

impl Path {
    fn new(path: &str) -> Result<Self> {
        let mut outside_quotes = path.split(['\'', '"']).step_by(2);
        let is_singular =
            !outside_quotes.any(|part| part.contains(['*', '?', ':', ',']) || part.contains(".."));
        Ok(Self { compiled: JsonPath::new(path.trim())?, is_singular })
    }

    fn select<'a>(&self, value: &'a Value, spread: bool) -> Vec<&'a Value> {
        match &*self.compiled.select(value) {
            [Value::Array(list)] if spread && self.is_singular => list.iter().collect(),
            found => found.to_vec(),
        }
    }
}

impl Selector {
    /// `None` if the table names nothing to select. The data that it needs is added to `data`.
    pub(super) fn new(spec: &SelectorSpec, args: &Args<'_>, data: &mut Vec<Data>) -> Result<Option<Self>> {
        let mut within = |wanted: Data| -> Result<Kind> {
            let index = data.iter().position(|known| *known == wanted).unwrap_or_else(|| {
                data.push(wanted);
                data.len() - 1
            });
            Ok(Kind::Data(index, Path::new(spec.path.as_deref().unwrap_or("$"))?))
        };
        let constant = |value: &Value| -> Result<Kind> {
            let mut value = value.clone();
            args.json(&mut value)?;
            Ok(Kind::Constant(value))
        };
        let css = |css: &String| -> Result<Kind> {
            Query::css(css).map(Kind::Markup).map_err(|cause| match css.trim_start().get(..1) {
                Some("/") => format!("{css:?} is not CSS; write XPath as {{ xpath = \"...\" }}").into(),
                Some("$") => format!("{css:?} is not CSS; write JSONPath as {{ json = \"...\" }}").into(),
                _ => BoxError::from(cause),
            })
        };
        let kinds = [
            spec.css.as_ref().map(css),
            spec.xpath.as_ref().map(|xpath| Ok(Kind::Markup(Query::xpath(xpath)?))),
            spec.json.as_ref().map(|path| Path::new(path).map(Kind::Json)),
            spec.json_ld.clone().map(Data::JsonLd).map(&mut within),
            spec.microdata.clone().map(Data::Microdata).map(&mut within),
            spec.open_graph.clone().map(Data::OpenGraph).map(&mut within),
            spec.script.clone().map(Data::Script).map(&mut within),
            spec.meta.clone().map(Data::Meta).map(&mut within),
            spec.value.as_ref().map(|value| constant(&value.0)),
        ];
        let mut kinds = kinds.into_iter().flatten();
        let Some(kind) = kinds.next().transpose()? else { return Ok(None) };
        if kinds.next().is_some() {
            return Err(format!("give only one of {}", Self::KINDS).into());
        }
        if spec.path.is_some() && !matches!(kind, Kind::Data(..)) {
            return Err("`path` goes with json_ld, microdata, script or meta".into());
        }
        let re = spec.re.as_deref().map(Regex::new).transpose()?;
        Ok(Some(Self { kind, re, all: spec.all, text: spec.text, absolute: spec.absolute }))
    }

    pub(super) const KINDS: &str = "css, xpath, json, json_ld, microdata, open_graph, script, meta and value";

    /// Each match, for fields to start from.
    pub(super) fn scopes<'a>(&'a self, reading: &'a Reading<'a>) -> Result<Vec<Scope<'a>>> {
        Ok(match &self.kind {
            Kind::Markup(query) => reading.page.select(query).into_iter().map(Scope::Node).collect(),
            _ => self.json(reading, &Scope::Page, true)?.into_iter().map(Scope::Value).collect(),
        })
    }

    /// The list of matches with `all`, and otherwise the first or null.
    pub(super) fn value(&self, reading: &Reading<'_>, scope: &Scope<'_>) -> Result<Value> {
        if self.all {
            return self.values(reading, scope).map(Value::Array);
        }
        if let (Kind::Markup(query), None, false) = (&self.kind, &self.re, self.absolute) {
            return Ok(select(query, reading, scope).first().map(|node| self.read(&node)).into());
        }
        Ok(self.values(reading, scope)?.into_iter().next().unwrap_or_default())
    }

    pub(super) fn values(&self, reading: &Reading<'_>, scope: &Scope<'_>) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        if let Kind::Markup(query) = &self.kind {
            for node in select(query, reading, scope) {
                self.refine(self.read(&node), reading.page, &mut values);
            }
            return Ok(values);
        }
        let edits_text = self.re.is_some() || self.absolute;
        for value in self.json(reading, scope, self.all || edits_text)? {
            match value {
                Value::String(text) if self.text => {
                    self.refine(normalize_space(text), reading.page, &mut values)
                }
                Value::String(text) => self.refine(text.clone(), reading.page, &mut values),
                Value::Null if edits_text => {}
                _ if self.re.is_some() => self.refine(value.to_string(), reading.page, &mut values),
                // Only text is a URL.
                _ if self.absolute => {}
                _ => values.push(value.clone()),
            }
        }
        Ok(values)
    }

    fn json<'a>(
        &'a self,
        reading: &'a Reading<'_>,
        scope: &Scope<'a>,
        spread: bool,
    ) -> Result<Vec<&'a Value>> {
        Ok(match (&self.kind, scope) {
            (Kind::Markup(_), _) => Vec::new(),
            (Kind::Json(path), Scope::Value(value)) => path.select(value, spread),
            (Kind::Json(path), _) => path.select(reading.page.json_value()?, spread),
            (Kind::Data(index, path), _) => {
                reading.data(*index).iter().flat_map(|thing| path.select(thing, spread)).collect()
            }
            (Kind::Constant(value), _) => vec![value],
        })
    }

    /// Where a URL is wanted, an element stands for its `href` or `src`.
    fn read(&self, node: &Node<'_>) -> String {
        match (self.text, self.absolute && self.re.is_none()) {
            (true, _) => node.text(),
            (_, true) => match node.into_target() {
                Target::Text(href) => href,
                _ => String::new(),
            },
            _ => node.get(),
        }
    }

    fn refine(&self, text: String, page: &Page, values: &mut Vec<Value>) {
        let finish = |text: String| match self.absolute {
            true if text.trim().is_empty() => None,
            true => Some(page.join(&text).map_or(text, String::from).into()),
            false => Some(Value::String(text)),
        };
        match &self.re {
            Some(re) => values.extend(extract(re, &text, usize::MAX).into_iter().filter_map(finish)),
            None => values.extend(finish(text)),
        }
    }
}

fn select<'a>(query: &Query, reading: &Reading<'a>, scope: &Scope<'a>) -> Selection<'a> {
    match scope {
        Scope::Node(node) => node.select(query),
        _ => reading.page.select(query),
    }
}

/// Whether a value is something: not null, blank, `[]` or `{}`.
pub(super) fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(table) => !table.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}
