//! The shortcut's rules for tags in the body, in tables and in SVG.

use super::{Builder, Mode, Open};
use crate::page::html::tag::{
    BLOCK, BREAKOUT, FORMAT, GRID, HEADING, OWN_RULE, SCOPE, SPECIAL, TABLE_PART, Tag,
};
use crate::page::html::tokenizer::StartTag;
use crate::page::tree::{Space, Span};

impl Builder<'_> {
    #[inline(always)]
    pub(super) fn start_in_body(&mut self, start: StartTag, attributes: Span) -> Option<()> {
        let tag = start.tag;
        if self.tokens.foreign {
            let leaves_svg = tag.is(BREAKOUT) || self.current.tag.holds_html_in_svg();
            return if leaves_svg { None } else { self.insert_svg(start, attributes) };
        }
        if tag.is(TABLE_PART) || self.current.tag.is(GRID) {
            return self.start_in_table(start, attributes);
        }
        if tag.is(OWN_RULE) && (tag != Tag::A || self.open(Tag::A)) {
            return self.start_by_own_rule(start, attributes);
        }
        if tag.is(BLOCK) & self.open(Tag::P) {
            self.close_paragraph()?;
        }
        self.insert(start, attributes)
    }

    fn insert_svg(&mut self, start: StartTag, attributes: Span) -> Option<()> {
        // These names would be taken for the HTML elements when the open ones are consulted.
        if start.tag.is(GRID | SCOPE) || start.tag == Tag::FORM {
            return None;
        }
        if start.self_closing {
            self.tree.push(self.current.node, start.tag, start.name, attributes, Space::Svg);
            return Some(());
        }
        self.tokens.foreign = true;
        self.push(start.tag, start.name, attributes, Space::Svg)
    }

    fn start_by_own_rule(&mut self, start: StartTag, attributes: Span) -> Option<()> {
        let tag = start.tag;
        match tag {
            Tag::LI | Tag::DD | Tag::DT => {
                let sibling =
                    |open: Tag| if tag == Tag::LI { open == tag } else { matches!(open, Tag::DD | Tag::DT) };
                let barrier =
                    |open: Tag| open.is(SPECIAL) && !matches!(open, Tag::ADDRESS | Tag::DIV | Tag::P);
                self.close_nearest(sibling, barrier)?;
            }
            Tag::SVG => return self.insert_svg(start, attributes),
            Tag::A | Tag::NOBR | Tag::BUTTON | Tag::SELECT if self.open(tag) => return None,
            Tag::INPUT | Tag::HR if self.open(Tag::SELECT) => return None,
            Tag::PRE | Tag::LISTING if self.source[self.tokens.position()..].starts_with(b"</>") => {
                return None;
            }
            Tag::PRE | Tag::LISTING => self.after_pre = self.tokens.position(),
            Tag::TABLE if self.open(Tag::P) => match self.doctype {
                None => {}
                Some(doctype) if self.source[doctype.range()].eq_ignore_ascii_case(b"<!doctype html>") => {
                    self.close_paragraph()?;
                }
                // Whether the paragraph ends depends on the quirks mode.
                Some(_) => self.nearest(|open| open == Tag::P, bounds_paragraph).is_none().then_some(())?,
            },
            Tag::OPTION | Tag::OPTGROUP => {
                if self.current.tag == Tag::OPTION {
                    self.pop();
                }
                let parent = self.current.tag;
                if self.open(Tag::SELECT)
                    && parent != Tag::SELECT
                    && (tag, parent) != (Tag::OPTION, Tag::OPTGROUP)
                {
                    return None;
                }
            }
            Tag::RB | Tag::RP | Tag::RT | Tag::RTC if self.current.tag != Tag::RUBY => return None,
            Tag::FORM | Tag::HTML | Tag::BODY | Tag::HEAD if self.open(Tag::TEMPLATE) => return None,
            Tag::FORM if self.form.is_some() => return Some(()),
            Tag::FORM => self.form = Some(self.tree.len()),
            Tag::HEAD => return Some(()),
            Tag::HTML | Tag::BODY => {
                let depth = if tag == Tag::HTML { 1 } else { 2 };
                let node = self.stack.get(depth).unwrap_or(&self.current).node;
                let merged = self.tree.merge_attributes(self.tree.entry(node).attributes, attributes);
                self.tree.nodes[node as usize].attributes = merged;
                return Some(());
            }
            Tag::FRAME | Tag::FRAMESET | Tag::IMAGE | Tag::MATH => return None,
            _ => {}
        }
        if tag.is(BLOCK) && self.open(Tag::P) {
            self.close_paragraph()?;
        }
        if tag.is(HEADING) && self.current.tag.is(HEADING) {
            self.pop();
        }
        self.insert(start, attributes)
    }

    fn start_in_table(&mut self, start: StartTag, attributes: Span) -> Option<()> {
        let tag = start.tag;
        if !tag.is(TABLE_PART) {
            let stays = matches!(tag, Tag::SCRIPT | Tag::STYLE) && self.current.tag != Tag::COLGROUP;
            return if stays { self.insert(start, attributes) } else { None };
        }
        if !self.open(Tag::TABLE) {
            return (!self.open(Tag::TEMPLATE)).then_some(());
        }
        loop {
            match (self.current.tag, tag) {
                (Tag::TR, Tag::TD | Tag::TH) | (Tag::COLGROUP, Tag::COL) => break,
                (Tag::TBODY | Tag::THEAD | Tag::TFOOT, Tag::TR) => break,
                (Tag::TBODY | Tag::THEAD | Tag::TFOOT, Tag::TD | Tag::TH) => self.imply(Tag::TR)?,
                (Tag::TABLE, Tag::TR | Tag::TD | Tag::TH) => self.imply(Tag::TBODY)?,
                (Tag::TABLE, Tag::COL) => self.imply(Tag::COLGROUP)?,
                (Tag::TABLE, _) => break,
                _ => self.pop_within_table()?,
            }
        }
        self.insert(start, attributes)
    }

    /// Closing a cell forgets the formatting inside it, but only back to an object or a template.
    fn pop_within_table(&mut self) -> Option<()> {
        let marker = matches!(self.current.tag, Tag::APPLET | Tag::MARQUEE | Tag::OBJECT | Tag::TEMPLATE);
        (!marker && self.current.tag != Tag::FORM).then(|| self.pop())
    }

    #[inline(always)]
    pub(super) fn end_in_body(&mut self, tag: Tag, name: Span) -> Option<()> {
        if self.tokens.foreign {
            return self.end_in_svg(tag, name);
        }
        if tag == self.current.tag && !matches!(tag, Tag::OTHER | Tag::BODY | Tag::FORM | Tag::TEMPLATE) {
            self.pop();
            return Some(());
        }
        self.end_by_search(tag, name)
    }

    fn closes(&self, open: Open, tag: Tag, name: Span) -> bool {
        open.tag == tag
            && (tag != Tag::OTHER
                || self.source[self.tree.entry(open.node).span.range()]
                    .eq_ignore_ascii_case(&self.source[name.range()]))
    }

    fn end_in_svg(&mut self, tag: Tag, name: Span) -> Option<()> {
        while self.tokens.foreign {
            let closed = self.closes(self.current, tag, name);
            self.pop();
            self.tokens.foreign = self.tree.entry(self.current.node).space == Space::Svg;
            if closed {
                return Some(());
            }
        }
        None
    }

    fn end_by_search(&mut self, tag: Tag, name: Span) -> Option<()> {
        if self.closes(self.current, tag, name) && matches!(tag, Tag::OTHER | Tag::TEMPLATE) {
            self.pop();
            if self.current.tag == Tag::HEAD {
                self.mode = Mode::InHead;
            }
            return Some(());
        }
        if self.open(Tag::TEMPLATE) || (self.current.tag.is(GRID) && !tag.is(GRID)) {
            return None;
        }
        let same = |open: Tag| open == tag;
        let in_scope = |open: Tag| open.is(SCOPE);
        match tag {
            Tag::BODY | Tag::HTML => {
                self.nearest(|open| open == Tag::BODY, in_scope)?;
                self.mode = if tag == Tag::BODY { Mode::AfterBody } else { Mode::AfterHtml };
            }
            Tag::FORM => match self.form.take() {
                Some(form) if form == self.current.node => self.pop(),
                // Its controls are no longer all inside it, and html5ever keeps track of which are its.
                Some(_) => return None,
                None => {}
            },
            Tag::P => {
                if !self.close_paragraph()? {
                    self.imply(Tag::P)?;
                    self.pop();
                }
            }
            Tag::BR => self.insert(StartTag { tag, name, self_closing: false }, Span::default())?,
            _ if tag.is(TABLE_PART | GRID) => match self.nearest(same, |open| open == Tag::TABLE) {
                Some(depth) => {
                    while self.stack.len() >= depth {
                        self.pop_within_table()?;
                    }
                }
                None if self.current.tag == Tag::COLGROUP => return None,
                None => {}
            },
            _ if tag.is(HEADING) => _ = self.close_nearest(|open| open.is(HEADING), in_scope)?,
            _ if !self.open(tag) => {}
            Tag::APPLET | Tag::MARQUEE | Tag::OBJECT => return None,
            Tag::LI => {
                _ = self.close_nearest(same, |open| open.is(SCOPE) || matches!(open, Tag::OL | Tag::UL))?
            }
            _ if tag.is(BLOCK) || matches!(tag, Tag::BUTTON | Tag::SELECT) => {
                _ = self.close_nearest(same, in_scope)?
            }
            _ if tag.is(FORMAT) => {
                let depth = self.nearest(same, |open| open.is(SPECIAL | FORMAT))?;
                (self.open[usize::from(tag.0)] == 1).then(|| self.pop_to(depth - 1))?;
            }
            _ => {
                let found = self
                    .innermost_first()
                    .find(|&(_, open)| self.closes(open, tag, name) || open.tag.is(SPECIAL));
                if let Some((depth, _)) = found.filter(|&(_, open)| open.tag == tag) {
                    self.close_from(depth)?;
                }
            }
        }
        Some(())
    }

    /// The open elements with their depths.
    fn innermost_first(&self) -> impl Iterator<Item = (usize, Open)> {
        std::iter::once((self.stack.len(), self.current)).chain(self.stack.iter().copied().enumerate().rev())
    }

    /// The depth of the innermost `wanted` element, unless a `barrier` comes first.
    fn nearest(&self, wanted: impl Fn(Tag) -> bool, barrier: impl Fn(Tag) -> bool) -> Option<usize> {
        let (depth, open) = self.innermost_first().find(|(_, open)| wanted(open.tag) || barrier(open.tag))?;
        wanted(open.tag).then_some(depth)
    }

    /// Closes the element at `depth` and all inside it.
    fn close_from(&mut self, depth: usize) -> Option<()> {
        while self.stack.len() >= depth {
            if self.current.tag.is(FORMAT) || self.current.tag == Tag::FORM {
                return None;
            }
            self.pop();
        }
        Some(())
    }

    /// Tells whether there was an element to close.
    fn close_nearest(&mut self, wanted: impl Fn(Tag) -> bool, barrier: impl Fn(Tag) -> bool) -> Option<bool> {
        self.nearest(wanted, barrier).map_or(Some(false), |depth| self.close_from(depth).map(|()| true))
    }

    fn close_paragraph(&mut self) -> Option<bool> {
        self.close_nearest(|open| open == Tag::P, bounds_paragraph)
    }
}

fn bounds_paragraph(open: Tag) -> bool {
    open.is(SCOPE) || open == Tag::BUTTON
}
