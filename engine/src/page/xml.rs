//! Builds a [`Tree`] from XML, keeping as much of a broken document as can be read.

use std::borrow::Cow;
use std::collections::HashMap;

use bytestring::ByteString;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::html::entities::Place;
use super::html::tag::Tag;
use super::tree::{
    Attribute, DOCUMENT, MAX_ATTRIBUTES, MAX_DEPTH, Namespaces, Space, Span, Tree, declared_prefix,
    split_name,
};
use super::xpath::XML_NAMESPACE;

/// A reader that leaves stray ampersands and end tags to its caller.
pub(super) fn lenient<R>(mut reader: Reader<R>) -> Reader<R> {
    let config = reader.config_mut();
    (config.allow_dangling_amp, config.allow_unmatched_ends, config.check_end_names) = (true, true, false);
    config.expand_empty_elements = true;
    reader
}

/// The text that an event stands for, if it is text.
pub(super) fn text<'a>(event: &Event<'a>) -> Option<Cow<'a, str>> {
    match event {
        Event::Text(text) => Some(text.xml10_content()),
        Event::CData(text) => Some(text.xml10_content()),
        Event::GeneralRef(reference) => Some(resolve(reference)),
        _ => None,
    }
}

/// Entities that a document declares are never expanded: they stay as they were written.
fn resolve(reference: &BytesRef<'_>) -> Cow<'static, str> {
    match (reference.resolve_char_ref(), quick_xml::escape::resolve_xml_entity(reference)) {
        (Ok(Some(character)), _) => character.to_string().into(),
        (_, Some(text)) => text.into(),
        _ => format!("&{};", &**reference).into(),
    }
}

/// The names and values of an element's readable attributes.
pub(super) fn attributes<'a>(start: &'a BytesStart<'_>) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
    let mut all = start.html_attributes();
    all.with_checks(false);
    all.take(MAX_ATTRIBUTES).flatten().map(|attribute| {
        (attribute.key.0, attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or(attribute.value))
    })
}

struct Builder {
    tree: Tree,
    namespaces: Namespaces,
    open: Vec<u32>,
    /// The URIs that each prefix is bound to, innermost last.
    scopes: HashMap<String, Vec<Span>>,
}

pub(super) fn parse(source: &str) -> Tree {
    let mut tree = Tree::new(ByteString::new());
    let scopes = HashMap::from([("xml".to_owned(), vec![tree.store(XML_NAMESPACE)])]);
    let mut builder = Builder { tree, namespaces: Namespaces::default(), open: Vec::new(), scopes };
    let mut reader = lenient(Reader::from_str(source));
    loop {
        let before = reader.buffer_position();
        match reader.read_event() {
            Ok(Event::Eof) => break,
            Ok(event) => builder.add(&event),
            Err(_) if reader.buffer_position() > before => {}
            Err(_) => break,
        }
    }
    builder.close_to(0);
    builder.tree.close(DOCUMENT);
    builder.tree.xml = Some(builder.namespaces);
    builder.tree
}

impl Builder {
    fn add(&mut self, event: &Event<'_>) {
        let (tree, parent) = (&mut self.tree, self.open.last().copied().unwrap_or(DOCUMENT));
        match event {
            Event::Start(start) => self.start(parent, start),
            Event::End(end) => {
                if let Some(depth) =
                    self.open.iter().rposition(|&node| tree.raw(tree.entry(node).span) == end.name().0)
                {
                    self.close_to(depth);
                }
            }
            Event::Comment(comment) => {
                let span = tree.store(&comment.xml10_content());
                tree.push_comment(parent, span);
            }
            Event::PI(instruction) => {
                let span = tree.store(instruction);
                tree.push(parent, Tag::INSTRUCTION, span, Span::default(), Space::Html);
            }
            _ => {
                if let Some(text) = text(event).filter(|_| parent != DOCUMENT) {
                    let span = tree.store(&text);
                    tree.push_text(parent, span, Place::Raw);
                }
            }
        }
    }

    fn start(&mut self, parent: u32, start: &BytesStart<'_>) {
        let first = self.tree.attributes.len();
        for (name, value) in attributes(start) {
            let attribute = Attribute { name: self.tree.store(name), value: self.tree.store(&value) };
            if let Some(prefix) = declared_prefix(name) {
                self.scopes.entry(prefix.into()).or_default().push(attribute.value);
            }
            self.tree.attributes.push(attribute);
        }
        let uri =
            |prefix: &str| self.scopes.get(prefix).and_then(|uris| uris.last().copied()).unwrap_or_default();
        for attribute in &self.tree.attributes[first..] {
            let prefix = split_name(self.tree.raw(attribute.name)).0;
            self.namespaces.of_attributes.push(if prefix.is_empty() { Span::default() } else { uri(prefix) });
        }
        let (name, attributes) =
            (self.tree.store(start.name().0), Span::new(first, self.tree.attributes.len()));
        let node = self.tree.push(parent, Tag::OTHER, name, attributes, Space::Html);
        self.namespaces.of_nodes.resize(node as usize, Span::default());
        self.namespaces.of_nodes.push(uri(split_name(start.name().0).0));
        self.open.push(node);
        self.close_to(MAX_DEPTH);
    }

    fn close_to(&mut self, depth: usize) {
        for node in self.open.drain(depth.min(self.open.len())..) {
            self.tree.close(node);
            for attribute in &self.tree.attributes[self.tree.entry(node).attributes.range()] {
                let prefix = declared_prefix(self.tree.raw(attribute.name));
                prefix.and_then(|prefix| self.scopes.get_mut(prefix)?.pop());
            }
        }
    }
}
