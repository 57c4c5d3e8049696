//! Writes a node back as markup.

use super::html::entities::Place;
use super::html::tag::{RAW, Tag, VOID};
use super::tree::{DOCUMENT, Space, Span, Tree, declared_prefix, split_name};

pub(super) fn outer(tree: &Tree, root: u32) -> String {
    let (mut out, mut open) = (String::new(), Vec::new());
    let close = |out: &mut String, node: u32| out.extend(["</", &tree.name(node), ">"]);
    for node in root..tree.end(root) {
        while let Some(done) = open.pop_if(|&mut element| tree.end(element) <= node) {
            close(&mut out, done);
        }
        match tree.tag(node) {
            Tag::DOCUMENT => {}
            Tag::COMMENT => out.extend(["<!--", &tree.text(node), "-->"]),
            Tag::INSTRUCTION => out.extend(["<?", &tree.text(node), "?>"]),
            Tag::TEXT
                if is_html(tree, tree.parent(node), RAW)
                    && tree.tag(tree.parent(node)).place() == Place::Raw =>
            {
                out.push_str(&tree.text(node));
            }
            Tag::TEXT => escape(&mut out, &tree.text(node), b"&<>"),
            _ => {
                start_tag(&mut out, tree, node, node == root);
                let is_empty_xml = tree.xml.is_some() && tree.end(node) == node + 1;
                out.push_str(if is_empty_xml { "/>" } else { ">" });
                if !is_empty_xml && !is_html(tree, node, VOID) {
                    open.push(node);
                }
            }
        }
    }
    open.into_iter().rev().for_each(|element| close(&mut out, element));
    out
}

fn is_html(tree: &Tree, node: u32, class: u16) -> bool {
    tree.tag(node).is(class) && tree.entry(node).space == Space::Html
}

fn start_tag(out: &mut String, tree: &Tree, node: u32, is_root: bool) {
    out.extend(["<", &tree.name(node)]);
    let mut attribute = |name: &str, index: u32| {
        out.extend([" ", name, "=\""]);
        escape(out, &tree.value(index), if tree.xml.is_some() { b"&<>\"\n\t" } else { b"&<>\"" });
        out.push('"');
    };
    if tree.xml.as_ref().is_some_and(|xml| !xml.removed) {
        // The outermost element declares what it inherits, so that the piece stands on its own.
        let inherited = tree.ancestors(node).take_while(|&above| is_root && above != DOCUMENT);
        let (name, mut seen) = (tree.name(node), std::collections::HashSet::new());
        let mut declarations = Vec::new();
        for element in std::iter::once(node).chain(inherited) {
            let Span { start, end } = tree.entry(element).attributes;
            for index in start..end {
                let declaration = tree.raw(tree.attributes[index as usize].name);
                if let Some(prefix) = declared_prefix(declaration).filter(|prefix| seen.insert(*prefix)) {
                    declarations.push((element != node, prefix != split_name(&name).0, declaration, index));
                }
            }
        }
        // In parsel's order: its own declarations, that of its prefix, the rest.
        declarations.sort_by_key(|&(is_inherited, is_other, ..)| (is_inherited, is_inherited && is_other));
        declarations.into_iter().for_each(|(.., declaration, index)| attribute(declaration, index));
    }
    tree.attributes_of(node).for_each(|index| attribute(&tree.attribute_name(node, index), index));
}

fn escape(out: &mut String, mut text: &str, special: &[u8]) {
    while let Some(at) = text.bytes().position(|byte| byte <= b'>' && special.contains(&byte)) {
        let reference = match text.as_bytes()[at] {
            b'&' => "&amp;",
            b'<' => "&lt;",
            b'>' => "&gt;",
            b'"' => "&quot;",
            b'\n' => "&#10;",
            _ => "&#9;",
        };
        out.extend([&text[..at], reference]);
        text = &text[at + 1..];
    }
    out.push_str(text);
}
