//! XPath's view of the tree, in which attributes and namespaces are nodes too.

use std::borrow::Cow;

use crate::page::html::tag::Tag;
use crate::page::tree::{Span, Tree, declared_prefix, split_name};

pub(in crate::page) const XML_NAMESPACE: &str = "http://www.w3.org/XML/1998/namespace";

const XML_PREFIX: u32 = 1;
const DECLARATIONS: u32 = 2;
const ATTRIBUTES: u32 = 1 << 31;

/// A node. Ids sort in document order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::page) struct Id {
    /// The node in the tree, or the element that this attribute or namespace is on.
    pub(in crate::page) node: u32,
    part: u32,
}

impl From<u32> for Id {
    #[inline]
    fn from(node: u32) -> Self {
        Self { node, part: 0 }
    }
}

impl Id {
    #[inline]
    pub(super) fn attribute(node: u32, index: u32) -> Self {
        Self { node, part: ATTRIBUTES + index }
    }

    /// The node in the tree, unless this is an attribute or a namespace.
    #[inline]
    pub(in crate::page) fn in_tree(self) -> Option<u32> {
        (self.part == 0).then_some(self.node)
    }

    #[inline]
    pub(in crate::page) fn element(self, tree: &Tree) -> Option<u32> {
        self.in_tree().filter(|&node| tree.tag(node).is_element())
    }

    pub(super) fn parent(self, tree: &Tree) -> Option<u32> {
        self.in_tree().map_or(Some(self.node), |node| tree.ancestors(node).next())
    }

    /// The first node after this one and its descendants.
    pub(super) fn end(self, tree: &Tree) -> u32 {
        self.in_tree().map_or(self.node + 1, |node| tree.end(node))
    }

    /// The namespaces in scope on an element.
    pub(super) fn namespaces(tree: &Tree, node: u32) -> Vec<Self> {
        let (mut found, mut seen) =
            (vec![Self { node, part: XML_PREFIX }], std::collections::HashSet::from(["xml"]));
        if tree.xml.as_ref().is_some_and(|xml| !xml.removed) {
            for element in std::iter::once(node).chain(tree.ancestors(node)) {
                let Span { start, end } = tree.entry(element).attributes;
                for (index, attribute) in (start..end).map(|index| (index, tree.attributes[index as usize])) {
                    let is_new =
                        declared_prefix(tree.raw(attribute.name)).is_some_and(|prefix| seen.insert(prefix));
                    if is_new && attribute.value.len() > 0 {
                        found.push(Self { node, part: DECLARATIONS + index });
                    }
                }
            }
        }
        found.sort_unstable();
        found
    }

    #[inline]
    pub(in crate::page) fn string(self, tree: &Tree) -> Cow<'_, str> {
        match self.part {
            0 => tree.string(self.node),
            XML_PREFIX => Cow::Borrowed(XML_NAMESPACE),
            ATTRIBUTES.. => tree.value(self.part - ATTRIBUTES),
            _ => tree.value(self.part - DECLARATIONS),
        }
    }

    /// The name with its prefix; empty if the node has none.
    pub(in crate::page) fn name(self, tree: &Tree) -> Cow<'_, str> {
        match self.part {
            0 if tree.tag(self.node) == Tag::INSTRUCTION => Cow::Borrowed(tree.instruction(self.node).0),
            0 => tree.name(self.node),
            XML_PREFIX => Cow::Borrowed("xml"),
            ATTRIBUTES.. => tree.attribute_name(self.node, self.part - ATTRIBUTES),
            _ => {
                let declaration = tree.attributes[(self.part - DECLARATIONS) as usize];
                Cow::Borrowed(declared_prefix(tree.raw(declaration.name)).unwrap_or_default())
            }
        }
    }

    /// In HTML a colon is part of the name.
    pub(super) fn local_name(self, tree: &Tree) -> Cow<'_, str> {
        match self.name(tree) {
            Cow::Borrowed(name) if tree.xml.is_some() => Cow::Borrowed(split_name(name).1),
            name => name,
        }
    }

    /// Empty in HTML, as in parsel.
    pub(in crate::page) fn namespace(self, tree: &Tree) -> &str {
        let span = tree.xml.as_ref().filter(|xml| !xml.removed).and_then(|xml| match self.part {
            0 => xml.of_nodes.get(self.node as usize),
            _ => xml.of_attributes.get(self.part.checked_sub(ATTRIBUTES)? as usize),
        });
        span.map_or("", |&span| tree.raw(span))
    }
}
