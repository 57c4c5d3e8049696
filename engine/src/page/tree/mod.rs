//! The document tree: one array in document order, whose strings are ranges of the source.
//!
//! A node's descendants are the nodes that follow it up to its `end`, so walks need no recursion,
//! and a search by element name is a byte search in `tags`.

mod build;

use std::borrow::Cow;
use std::ops::Range;

use bytestring::ByteString;

use super::html::entities::{self, Place};
use super::html::tag::{SVG_ATTRIBUTES, SVG_ELEMENTS, Tag};

/// How much of a text is parsed as markup. It keeps every offset within 32 bits.
pub(super) const MAX_MARKUP: usize = 512 << 20;
pub(super) const MAX_DEPTH: usize = 512;
pub(super) const MAX_ATTRIBUTES: usize = 512;

pub(super) const DOCUMENT: u32 = 0;

/// A range of the source or, past the source's end, of the text that the parser decoded itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    #[inline]
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attribute {
    pub(super) name: Span,
    pub(super) value: Span,
}

/// The namespace of an HTML element. XML namespaces are in [`Tree::xml`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Html,
    Svg,
    MathMl,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) parent: u32,
    /// The first node that is not a descendant.
    pub(super) end: u32,
    /// An element's name, or another node's text.
    pub(super) span: Span,
    /// A range of [`Tree::attributes`]. Of two with the same name, the first counts.
    pub(super) attributes: Span,
    pub(super) space: Space,
    pub(super) place: Place,
}

/// The namespace of each XML element and attribute, as the span of its URI.
#[derive(Debug, Default)]
pub(super) struct Namespaces {
    pub(super) of_nodes: Vec<Span>,
    pub(super) of_attributes: Vec<Span>,
    pub(super) removed: bool,
}

#[derive(Debug)]
pub(super) struct Tree {
    pub(super) source: ByteString,
    decoded: String,
    tags: Vec<u8>,
    pub(super) nodes: Vec<Entry>,
    pub(super) attributes: Vec<Attribute>,
    /// Present in an XML tree alone.
    pub(super) xml: Option<Namespaces>,
    /// Controls, each with the form that was open when it was parsed and may not be its ancestor.
    pub(super) form_owners: Vec<(u32, u32)>,
}

/// Moving about.
impl Tree {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.nodes.len() as u32
    }

    #[inline]
    pub(super) fn entry(&self, node: u32) -> &Entry {
        &self.nodes[node as usize]
    }

    #[inline]
    pub(super) fn tag(&self, node: u32) -> Tag {
        Tag(self.tags[node as usize])
    }

    #[inline]
    pub(super) fn parent(&self, node: u32) -> u32 {
        self.entry(node).parent
    }

    #[inline]
    pub(super) fn end(&self, node: u32) -> u32 {
        self.entry(node).end
    }

    /// The outermost element, or the document if there is none.
    pub(super) fn root(&self) -> u32 {
        self.children(DOCUMENT).find(|&node| self.tag(node).is_element()).unwrap_or(DOCUMENT)
    }

    /// Nearest first, up to and including the document.
    pub(super) fn ancestors(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| (node != DOCUMENT).then(|| self.parent(node))).skip(1)
    }

    pub(super) fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        self.run(node + 1, self.end(node))
    }

    pub(super) fn later_siblings(&self, node: u32) -> impl Iterator<Item = u32> {
        self.run(self.end(node), self.end(self.parent(node)))
    }

    fn run(&self, first: u32, end: u32) -> impl Iterator<Item = u32> {
        let within = move |node: u32| (node < end).then_some(node);
        std::iter::successors(within(first), move |&node| within(self.end(node)))
    }

    /// Nearest first.
    pub(super) fn earlier_siblings(&self, mut node: u32) -> impl Iterator<Item = u32> {
        let parent = self.parent(node);
        std::iter::from_fn(move || {
            node = node.checked_sub(1).filter(|&before| before > parent)?;
            while self.parent(node) != parent {
                node = self.parent(node);
            }
            Some(node)
        })
    }

    /// The nodes of a range that have this tag.
    pub(super) fn tagged(&self, tag: Tag, range: Range<u32>) -> impl Iterator<Item = u32> {
        let tags = self.tags.get(range.start as usize..range.end as usize).unwrap_or_default();
        memchr::memchr_iter(tag.0, tags).map(move |at| range.start + at as u32)
    }

    /// Every element with this tag.
    pub(super) fn all(&self, tag: Tag) -> impl Iterator<Item = u32> {
        self.tagged(tag, 0..self.len())
    }
}

/// Reading.
impl Tree {
    #[inline]
    fn in_source(&self, span: Span) -> bool {
        (span.start as usize) < self.source.len()
    }

    #[inline]
    pub(super) fn raw(&self, span: Span) -> &str {
        match (span.start as usize).checked_sub(self.source.len()) {
            None => &self.source[span.range()],
            Some(start) => &self.decoded[start..start + span.len()],
        }
    }

    #[inline]
    pub(super) fn decode(&self, span: Span, place: Place) -> Cow<'_, str> {
        if self.in_source(span) {
            entities::decode_within(&self.source, span.start as usize, span.end as usize, place)
        } else {
            Cow::Borrowed(self.raw(span))
        }
    }

    /// The text of a node that is no element.
    #[inline]
    pub(super) fn text(&self, node: u32) -> Cow<'_, str> {
        let entry = self.entry(node);
        self.decode(entry.span, entry.place)
    }

    /// All the text in a node.
    #[inline]
    pub(super) fn string(&self, node: u32) -> Cow<'_, str> {
        match self.tag(node) {
            Tag::TEXT | Tag::COMMENT => self.text(node),
            Tag::INSTRUCTION => Cow::Borrowed(self.instruction(node).1),
            _ => {
                let mut parts = self.tagged(Tag::TEXT, node + 1..self.end(node)).map(|text| self.text(text));
                let mut all = parts.next().unwrap_or_default();
                parts.for_each(|part| all.to_mut().push_str(&part));
                all
            }
        }
    }

    /// A processing instruction's target and content.
    pub(super) fn instruction(&self, node: u32) -> (&str, &str) {
        let whole = self.raw(self.entry(node).span);
        let (target, content) = whole.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((whole, ""));
        (target, content.trim_ascii_start())
    }

    /// An element's name with its prefix.
    pub(super) fn name(&self, node: u32) -> Cow<'_, str> {
        let (entry, tag) = (self.entry(node), self.tag(node));
        match entry.space {
            Space::Svg => self.spelled(entry.span, SVG_ELEMENTS),
            _ if tag == Tag::OTHER => self.spelled(entry.span, ""),
            _ => Cow::Borrowed(tag.name()),
        }
    }

    pub(super) fn attribute_name(&self, node: u32, index: u32) -> Cow<'_, str> {
        let capitalised = match self.entry(node).space {
            Space::Html => "",
            Space::Svg => SVG_ATTRIBUTES,
            Space::MathMl => "definitionURL",
        };
        self.spelled(self.attributes[index as usize].name, capitalised)
    }

    /// A name as the tree has it: in HTML, lower case unless it is among `capitalised`.
    fn spelled(&self, name: Span, capitalised: &'static str) -> Cow<'_, str> {
        if self.xml.is_some() {
            return Cow::Borrowed(self.xml_name(name));
        }
        let name = self.decode(name, Place::Raw);
        match capitalised.split(' ').find(|known| known.eq_ignore_ascii_case(&name)) {
            Some(known) => Cow::Borrowed(known),
            None if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                Cow::Owned(name.to_ascii_lowercase())
            }
            None => name,
        }
    }

    fn xml_name(&self, name: Span) -> &str {
        if self.xml.as_ref().is_some_and(|xml| xml.removed) {
            split_name(self.raw(name)).1
        } else {
            self.raw(name)
        }
    }

    /// Whether a name in the document is `wanted`: in HTML, in any letter case.
    #[inline(always)]
    pub(super) fn is_named(&self, name: Span, wanted: &str) -> bool {
        match self.xml {
            None => {
                name.len() == wanted.len()
                    && self.source.as_bytes()[name.range()].eq_ignore_ascii_case(wanted.as_bytes())
            }
            Some(_) => self.xml_name(name) == wanted,
        }
    }

    /// The indices of an element's attributes, without repeats and XML namespace declarations.
    pub(super) fn attributes_of(&self, node: u32) -> impl Iterator<Item = u32> {
        let Span { start, end } = self.entry(node).attributes;
        (start..end).filter(move |&index| {
            let name = self.raw(self.attributes[index as usize].name);
            match self.xml {
                Some(_) => declared_prefix(name).is_none(),
                None => !self.attributes[start as usize..index as usize]
                    .iter()
                    .any(|a| self.is_named(a.name, name)),
            }
        })
    }

    #[inline]
    pub(super) fn find_attribute(&self, node: u32, name: &str) -> Option<u32> {
        let Span { start, end } = self.entry(node).attributes;
        (start..end).find(|&index| self.is_named(self.attributes[index as usize].name, name))
    }

    #[inline]
    pub(super) fn value(&self, index: u32) -> Cow<'_, str> {
        self.decode(self.attributes[index as usize].value, Place::Attribute)
    }

    #[inline]
    pub(super) fn attribute(&self, node: u32, name: &str) -> Option<Cow<'_, str>> {
        self.find_attribute(node, name).map(|index| self.value(index))
    }

    pub(super) fn has_attribute(&self, node: u32, name: &str) -> bool {
        self.find_attribute(node, name).is_some()
    }

    /// The first element with each `id`.
    pub(super) fn ids(&self) -> std::collections::HashMap<Cow<'_, str>, u32> {
        (0..self.len()).rev().filter_map(|node| Some((self.attribute(node, "id")?, node))).collect()
    }
}

/// A name's prefix, which may be empty, and its local part.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or(("", name))
}

/// The prefix that an attribute of this name binds, if it is a namespace declaration.
pub(super) fn declared_prefix(name: &str) -> Option<&str> {
    name.strip_prefix("xmlns")
        .and_then(|rest| if rest.is_empty() { Some("") } else { rest.strip_prefix(':') })
}
