//! The linked tree that html5ever edits, and its flattening into a [`Tree`].

use std::borrow::Cow;
use std::cell::RefCell;

use html5ever::tendril::StrTendril;
use html5ever::tree_builder::{ElementFlags, NodeOrText, QuirksMode, TreeSink};
use html5ever::{Attribute, ExpandedName, LocalName, Namespace, QualName, ns};

use super::entities::Place;
use super::tag::{FORMAT, Tag};
use crate::page::tree::{DOCUMENT, Space, Span, Tree};

/// The document is nobody's child or sibling, so its number also means "no node".
const NONE: usize = DOCUMENT as usize;

/// Where a tag's name and attributes are, or a comment's text.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub(super) name: Span,
    pub(super) attributes: Span,
}

#[derive(Clone)]
pub(super) struct Handle {
    id: usize,
    namespace: Namespace,
    name: LocalName,
    holds_html: bool,
}

#[derive(Clone, Copy)]
struct Linked {
    tag: Tag,
    space: Space,
    origin: Origin,
    parent: u32,
    previous: u32,
    next: u32,
    first: u32,
    last: u32,
}

impl Linked {
    fn new(tag: Tag, space: Space, origin: Origin) -> Self {
        Self { tag, space, origin, parent: 0, previous: 0, next: 0, first: 0, last: 0 }
    }
}

pub(super) struct Sink {
    pub(super) tree: RefCell<Tree>,
    nodes: RefCell<Vec<Linked>>,
    form_owners: RefCell<Vec<(usize, usize)>>,
    /// The token being processed.
    pub(super) current: Origin,
    /// The formatting tags, by the number that stands in for their attributes.
    pub(super) origins: Vec<Origin>,
}

impl Sink {
    pub(super) fn new(tree: Tree) -> Self {
        let mut nodes = Vec::with_capacity(tree.nodes.capacity());
        nodes.push(Linked::new(Tag::DOCUMENT, Space::Html, Origin::default()));
        let (tree, nodes) = (RefCell::new(tree), RefCell::new(nodes));
        Self { tree, nodes, form_owners: RefCell::default(), current: Origin::default(), origins: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.borrow().len()
    }

    pub(super) fn tags_since(&self, first: usize) -> Vec<Tag> {
        self.nodes.borrow()[first..].iter().map(|node| node.tag).collect()
    }

    /// Gives the current start tag's name and attributes to its element. Implied and reopened
    /// elements come before it, so it is the newest, unless the tag was ignored.
    pub(super) fn claim_last(&mut self, tag: Tag, first: usize) {
        if let Some(node) = self.nodes.get_mut()[first..].last_mut()
            && (node.tag == tag || (node.tag, tag) == (Tag::IMG, Tag::IMAGE))
        {
            node.origin = self.current;
        }
    }

    fn add(&self, node: Linked) -> usize {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(node);
        nodes.len() - 1
    }

    fn detach(&self, id: usize) {
        let nodes = &mut *self.nodes.borrow_mut();
        let Linked { parent, previous, next, .. } = nodes[id];
        if previous as usize != NONE {
            nodes[previous as usize].next = next;
        } else if nodes[parent as usize].first as usize == id {
            nodes[parent as usize].first = next;
        } else {
            return;
        }
        match next as usize {
            NONE => nodes[parent as usize].last = previous,
            next => nodes[next].previous = previous,
        }
        (nodes[id].parent, nodes[id].previous, nodes[id].next) = (0, 0, 0);
    }

    /// Puts a node under `parent`, before `next` or else last.
    fn attach(&self, id: usize, parent: usize, next: usize) {
        self.detach(id);
        let nodes = &mut *self.nodes.borrow_mut();
        let link = if next == NONE { &mut nodes[parent].last } else { &mut nodes[next].previous };
        let previous = std::mem::replace(link, id as u32);
        match previous as usize {
            NONE => nodes[parent].first = id as u32,
            previous => nodes[previous].next = id as u32,
        }
        (nodes[id].parent, nodes[id].previous, nodes[id].next) = (parent as u32, previous, next as u32);
    }

    fn node_for(&self, child: NodeOrText<Handle>) -> usize {
        match child {
            NodeOrText::AppendNode(handle) => handle.id,
            NodeOrText::AppendText(text) => {
                let name = self.tree.borrow_mut().store(&text);
                self.add(Linked::new(Tag::TEXT, Space::Html, Origin { name, ..Origin::default() }))
            }
        }
    }

    pub(super) fn into_tree(self) -> Tree {
        let (mut tree, nodes) = (self.tree.into_inner(), self.nodes.into_inner());
        let mut placed = vec![DOCUMENT; nodes.len()];
        let mut id = nodes[NONE].first as usize;
        while id != NONE {
            let Linked { tag, space, origin, parent, first, .. } = nodes[id];
            let parent = placed[parent as usize];
            if tag == Tag::TEXT {
                tree.push_text(parent, origin.name, Place::Raw);
            } else {
                placed[id] = tree.push(parent, tag, origin.name, origin.attributes, space);
            }
            if first as usize != NONE {
                id = first as usize;
                continue;
            }
            while id != NONE && nodes[id].next as usize == NONE {
                id = nodes[id].parent as usize;
                tree.close(placed[id]);
            }
            id = nodes[id].next as usize;
        }
        let owners = self.form_owners.into_inner().into_iter();
        tree.form_owners = owners.map(|(control, form)| (placed[control], placed[form])).collect();
        tree.form_owners.sort_unstable();
        tree
    }
}

fn unnamed(id: usize) -> Handle {
    Handle { id, namespace: ns!(), name: LocalName::default(), holds_html: false }
}

impl TreeSink for Sink {
    type Handle = Handle;
    type Output = Tree;
    type ElemName<'a> = ExpandedName<'a>;

    fn finish(self) -> Tree {
        self.into_tree()
    }

    fn get_document(&self) -> Handle {
        unnamed(NONE)
    }

    fn elem_name<'a>(&'a self, target: &'a Handle) -> ExpandedName<'a> {
        ExpandedName { ns: &target.namespace, local: &target.name }
    }

    fn create_element(&self, name: QualName, attributes: Vec<Attribute>, flags: ElementFlags) -> Handle {
        let tag = Tag::named(name.local.as_bytes());
        let space = match name.ns {
            ns!(svg) => Space::Svg,
            ns!(mathml) => Space::MathMl,
            _ => Space::Html,
        };
        let number =
            attributes.last().filter(|_| tag.is(FORMAT)).and_then(|last| last.value.parse::<usize>().ok());
        let origin = number.and_then(|number| self.origins.get(number)).copied().unwrap_or_default();
        let id = self.add(Linked::new(tag, space, origin));
        Handle {
            id,
            namespace: name.ns,
            name: name.local,
            holds_html: flags.mathml_annotation_xml_integration_point,
        }
    }

    fn create_comment(&self, _: StrTendril) -> Handle {
        unnamed(self.add(Linked::new(Tag::COMMENT, Space::Html, self.current)))
    }

    fn create_pi(&self, _: StrTendril, data: StrTendril) -> Handle {
        self.create_comment(data)
    }

    fn append(&self, parent: &Handle, child: NodeOrText<Handle>) {
        self.attach(self.node_for(child), parent.id, NONE);
    }

    fn append_before_sibling(&self, sibling: &Handle, child: NodeOrText<Handle>) {
        let parent = self.nodes.borrow()[sibling.id].parent;
        self.attach(self.node_for(child), parent as usize, sibling.id);
    }

    fn append_based_on_parent_node(&self, table: &Handle, below: &Handle, child: NodeOrText<Handle>) {
        let detached = self.nodes.borrow()[table.id].parent as usize == NONE;
        if detached { self.append(below, child) } else { self.append_before_sibling(table, child) }
    }

    /// A template's content is its children, as in parsel.
    fn get_template_contents(&self, target: &Handle) -> Handle {
        target.clone()
    }

    fn same_node(&self, a: &Handle, b: &Handle) -> bool {
        a.id == b.id
    }

    fn add_attrs_if_missing(&self, target: &Handle, _: Vec<Attribute>) {
        let attributes = &mut self.nodes.borrow_mut()[target.id].origin.attributes;
        *attributes = self.tree.borrow_mut().merge_attributes(*attributes, self.current.attributes);
    }

    fn associate_with_form(&self, control: &Handle, form: &Handle, _: (&Handle, Option<&Handle>)) {
        self.form_owners.borrow_mut().push((control.id, form.id));
    }

    fn remove_from_parent(&self, target: &Handle) {
        self.detach(target.id);
    }

    fn reparent_children(&self, node: &Handle, parent: &Handle) {
        let first = || Some(self.nodes.borrow()[node.id].first as usize).filter(|&child| child != NONE);
        while let Some(child) = first() {
            self.attach(child, parent.id, NONE);
        }
    }

    fn is_mathml_annotation_xml_integration_point(&self, handle: &Handle) -> bool {
        handle.holds_html
    }

    fn parse_error(&self, _: Cow<'static, str>) {}

    fn append_doctype_to_document(&self, _: StrTendril, _: StrTendril, _: StrTendril) {}

    fn set_quirks_mode(&self, _: QuirksMode) {}
}
