//! Builds a tree, in document order.

use bytestring::ByteString;

use super::{DOCUMENT, Entry, MAX_ATTRIBUTES, Space, Span, Tree};
use crate::page::html::entities::Place;
use crate::page::html::tag::Tag;

impl Tree {
    pub(in crate::page) fn new(source: ByteString) -> Self {
        let expected = (source.len() / 24).min(1 << 16) + 8;
        let mut tree = Self {
            source,
            decoded: String::new(),
            tags: Vec::with_capacity(expected),
            nodes: Vec::with_capacity(expected),
            attributes: Vec::with_capacity(expected),
            xml: None,
            form_owners: Vec::new(),
        };
        tree.push(DOCUMENT, Tag::DOCUMENT, Span::default(), Span::default(), Space::Html);
        tree
    }

    /// Adds a node. If it is to have children, [`Tree::close`] must follow them.
    #[inline]
    pub(in crate::page) fn push(
        &mut self,
        parent: u32,
        tag: Tag,
        span: Span,
        attributes: Span,
        space: Space,
    ) -> u32 {
        let id = self.len();
        self.tags.push(tag.0);
        self.nodes.push(Entry { parent, end: id + 1, span, attributes, space, place: Place::Raw });
        id
    }

    #[inline]
    pub(in crate::page) fn close(&mut self, node: u32) {
        self.nodes[node as usize].end = self.len();
    }

    pub(in crate::page) fn push_comment(&mut self, parent: u32, span: Span) {
        self.push(parent, Tag::COMMENT, span, Span::default(), Space::Html);
    }

    /// Adds text, joining it to a text node just before it.
    #[inline(always)]
    pub(in crate::page) fn push_text(&mut self, parent: u32, span: Span, place: Place) {
        let id = self.len();
        if span.start == span.end {
        } else if self.tag(id - 1) == Tag::TEXT && self.parent(id - 1) == parent {
            self.join_text(id - 1, span, place);
        } else {
            self.tags.push(Tag::TEXT.0);
            self.nodes.push(Entry {
                parent,
                end: id + 1,
                span,
                attributes: Span::default(),
                space: Space::Html,
                place,
            });
        }
    }

    #[cold]
    fn join_text(&mut self, node: u32, more: Span, place: Place) {
        let mut span = self.entry(node).span;
        if span.end != more.start || self.in_source(span) {
            if self.in_source(span) || span.end as usize != self.source.len() + self.decoded.len() {
                let text = self.text(node).into_owned();
                span = self.store(&text);
            }
            let text = self.decode(more, place).into_owned();
            span.end = self.store(&text).end;
        } else {
            span.end = more.end;
        }
        self.nodes[node as usize].span = span;
    }

    /// Keeps text that needs no more decoding.
    pub(in crate::page) fn store(&mut self, text: &str) -> Span {
        let start = self.source.len() + self.decoded.len();
        self.decoded.push_str(text);
        Span::new(start, start + text.len())
    }

    /// The attributes of `<html>` or `<body>` once a second such tag has added its own.
    pub(in crate::page) fn merge_attributes(&mut self, old: Span, new: Span) -> Span {
        if new.len() == 0 || old.len() + new.len() > MAX_ATTRIBUTES {
            return old;
        }
        let start = self.attributes.len();
        self.attributes.extend_from_within(old.range());
        self.attributes.extend_from_within(new.range());
        Span::new(start, self.attributes.len())
    }
}
