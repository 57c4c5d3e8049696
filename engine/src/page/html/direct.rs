//! The shortcut to the tree, for pages that need no repair.
//!
//! On most pages the standard's tree construction only ever appends. This builder follows it for as
//! long as that holds, and gives up at the first token that would move, clone or reopen an element,
//! so that html5ever can start afresh. It rests on one invariant: every active formatting element
//! is open. The tests hold its trees equal to html5ever's.

mod body;

use bytestring::ByteString;

use super::entities::Place;
use super::tag::{GRID, METADATA, RAW, Tag, VOID};
use super::tokenizer::{StartTag, Token, Tokenizer};
use crate::page::tree::{DOCUMENT, MAX_DEPTH, Space, Span, Tree};

/// The standard's insertion mode. The table modes are told from the current element instead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    BeforeHtml,
    BeforeHead,
    InHead,
    AfterHead,
    InBody,
    AfterBody,
    AfterHtml,
}

#[derive(Clone, Copy)]
struct Open {
    node: u32,
    tag: Tag,
}

/// Each step returns `None` to give up.
struct Builder<'a> {
    source: &'a [u8],
    tokens: Tokenizer<'a>,
    tree: Tree,
    mode: Mode,
    current: Open,
    /// The ancestors of `current`, from the document down.
    stack: Vec<Open>,
    /// How many elements with each tag are open.
    open: [u8; 256],
    doctype: Option<Span>,
    form: Option<u32>,
    /// Where the text starts whose first line end is dropped.
    after_pre: usize,
    /// Comments after `</body>` and after `</html>`, which follow whatever the body still gets.
    late_comments: [Vec<Span>; 2],
}

pub(super) fn build(source: &ByteString) -> Option<Tree> {
    let bytes = source.as_bytes();
    if memchr::memchr(0, bytes).is_some() {
        return None;
    }
    let mut builder = Builder {
        source: bytes,
        tokens: Tokenizer::new(bytes, 0),
        tree: Tree::new(source.clone()),
        mode: Mode::BeforeHtml,
        current: Open { node: DOCUMENT, tag: Tag::DOCUMENT },
        stack: Vec::with_capacity(32),
        open: [0; 256],
        doctype: None,
        form: None,
        after_pre: usize::MAX,
        late_comments: Default::default(),
    };
    builder.run()?;
    Some(builder.tree)
}

impl Builder<'_> {
    fn run(&mut self) -> Option<()> {
        loop {
            let first = self.tree.attributes.len();
            match self.tokens.next(&mut self.tree.attributes) {
                Token::Start(start) => {
                    let attributes = Span::new(first, self.tree.attributes.len());
                    if self.mode == Mode::InBody || !self.start_outside_body(start, attributes)? {
                        self.start_in_body(start, attributes)?;
                    }
                }
                Token::End(tag, name) => {
                    if self.mode == Mode::InBody || !self.end_outside_body(tag)? {
                        self.end_in_body(tag, name)?;
                    }
                }
                Token::Text(span) => self.text(span)?,
                Token::Cdata(span) => self.tree.push_text(self.current.node, span, Place::Raw),
                Token::Comment(span) => match self.mode {
                    Mode::AfterBody => self.late_comments[0].push(span),
                    Mode::AfterHtml => self.late_comments[1].push(span),
                    _ => self.tree.push_comment(self.current.node, span),
                },
                Token::Doctype(span) if self.mode == Mode::BeforeHtml && self.doctype.is_none() => {
                    self.doctype = Some(span);
                }
                Token::Doctype(_) => return None,
                Token::Eof => return self.finish(),
            }
        }
    }

    fn finish(&mut self) -> Option<()> {
        if self.open(Tag::TEMPLATE) {
            return None;
        }
        self.advance_to(Mode::InBody)?;
        for (depth, comments) in [1, 0].into_iter().zip(std::mem::take(&mut self.late_comments)) {
            self.pop_to(depth);
            comments.into_iter().for_each(|span| self.tree.push_comment(self.current.node, span));
        }
        self.tree.close(DOCUMENT);
        Some(())
    }

    #[inline(always)]
    fn open(&self, tag: Tag) -> bool {
        self.open[usize::from(tag.0)] != 0
    }

    #[inline(always)]
    fn push(&mut self, tag: Tag, name: Span, attributes: Span, space: Space) -> Option<()> {
        // html5ever counts a formatting element twice towards the cap: open, and active.
        if self.stack.len() >= MAX_DEPTH / 2 - 8 {
            return None;
        }
        let node = self.tree.push(self.current.node, tag, name, attributes, space);
        self.stack.push(std::mem::replace(&mut self.current, Open { node, tag }));
        self.open[usize::from(tag.0)] += 1;
        Some(())
    }

    fn imply(&mut self, tag: Tag) -> Option<()> {
        self.push(tag, Span::default(), Span::default(), Space::Html)
    }

    #[inline(always)]
    fn pop(&mut self) {
        if let Some(parent) = self.stack.pop() {
            self.tree.close(self.current.node);
            self.open[usize::from(self.current.tag.0)] -= 1;
            self.current = parent;
        }
    }

    fn pop_to(&mut self, depth: usize) {
        while self.stack.len() > depth {
            self.pop();
        }
    }

    /// Inserts an HTML element, and with it any raw text that it holds.
    #[inline(always)]
    fn insert(&mut self, start: StartTag, attributes: Span) -> Option<()> {
        if !start.tag.is(VOID | RAW) {
            return self.push(start.tag, start.name, attributes, Space::Html);
        }
        let node = self.tree.push(self.current.node, start.tag, start.name, attributes, Space::Html);
        if start.tag.is(RAW) { self.raw_text(node, start.tag) } else { Some(()) }
    }

    fn raw_text(&mut self, node: u32, tag: Tag) -> Option<()> {
        let mut text = self.tokens.raw_text(tag);
        if tag == Tag::TEXTAREA {
            text = self.without_first_line_end(text)?;
        }
        self.tree.push_text(node, text, tag.place());
        self.tree.close(node);
        self.tokens.next(&mut Vec::new());
        Some(())
    }

    fn without_first_line_end(&self, text: Span) -> Option<Span> {
        let skipped = match self.source[text.range()] {
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            [b'&', b'#' | b'N', ..] => return None,
            _ => 0,
        };
        Some(Span { start: text.start + skipped, ..text })
    }

    #[inline(always)]
    fn text(&mut self, mut text: Span) -> Option<()> {
        if self.mode != Mode::InBody || self.current.tag.is(GRID) {
            text = self.text_where_none_belongs(text)?;
        } else if text.start as usize == self.after_pre {
            text = self.without_first_line_end(text)?;
        }
        self.tree.push_text(self.current.node, text, Place::Text);
        Some(())
    }

    /// Moves into the body if the text is more than whitespace, and gives what is left to insert.
    fn text_where_none_belongs(&mut self, text: Span) -> Option<Span> {
        let visible = self.source[text.range()].trim_ascii_start();
        let split = text.end - visible.len() as u32;
        if self.mode >= Mode::InHead {
            self.tree.push_text(self.current.node, Span { end: split, ..text }, Place::Text);
        }
        if let Some(&first) = visible.first() {
            if first == b'&' || self.current.tag.is(GRID) {
                return None;
            }
            self.advance_to(Mode::InBody)?;
            self.mode = Mode::InBody;
        }
        Some(Span { start: split, ..text })
    }

    /// Opens and closes the elements that the page left out, until it is at least in `mode`.
    fn advance_to(&mut self, mode: Mode) -> Option<()> {
        while self.mode < mode {
            self.mode = match self.mode {
                Mode::BeforeHtml => self.imply(Tag::HTML).map(|()| Mode::BeforeHead)?,
                Mode::BeforeHead => self.imply(Tag::HEAD).map(|()| Mode::InHead)?,
                Mode::InHead => {
                    self.pop_to(1);
                    Mode::AfterHead
                }
                _ => self.imply(Tag::BODY).map(|()| Mode::InBody)?,
            };
        }
        Some(())
    }

    /// Tells whether the tag has been dealt with. If not, the rules of the body apply.
    fn start_outside_body(&mut self, start: StartTag, attributes: Span) -> Option<bool> {
        let tag = start.tag;
        let (before, after) = match tag {
            Tag::HTML if self.mode == Mode::BeforeHtml => (Mode::BeforeHtml, Mode::BeforeHead),
            Tag::HTML => return Some(false),
            _ if self.mode > Mode::InBody => {
                self.mode = Mode::InBody;
                return Some(false);
            }
            Tag::HEAD if self.mode < Mode::InHead => (Mode::BeforeHead, Mode::InHead),
            Tag::HEAD => return Some(true),
            Tag::BODY => (Mode::AfterHead, Mode::InBody),
            _ if self.mode == Mode::AfterHead && tag.is(METADATA) => return None,
            Tag::NOSCRIPT if self.mode <= Mode::InHead && self.current.tag == Tag::NOSCRIPT => {
                return Some(true);
            }
            Tag::NOSCRIPT if self.mode <= Mode::InHead => (Mode::InHead, Mode::InHead),
            _ if tag.is(METADATA) => {
                if self.current.tag == Tag::NOSCRIPT
                    && matches!(tag, Tag::BASE | Tag::SCRIPT | Tag::TEMPLATE | Tag::TITLE)
                {
                    self.pop();
                }
                (Mode::InHead, if tag == Tag::TEMPLATE { Mode::InBody } else { Mode::InHead })
            }
            _ => return self.advance_to(Mode::InBody).map(|()| false),
        };
        self.advance_to(before)?;
        self.insert(start, attributes)?;
        self.mode = after;
        Some(true)
    }

    /// Tells whether the tag has been dealt with. If not, the rules of the body apply.
    fn end_outside_body(&mut self, tag: Tag) -> Option<bool> {
        match tag {
            _ if self.mode > Mode::InBody => {
                self.mode = Mode::InBody;
                return Some(false);
            }
            Tag::BR => return None,
            Tag::NOSCRIPT if self.current.tag == Tag::NOSCRIPT => self.pop(),
            _ if self.current.tag == Tag::NOSCRIPT => {}
            Tag::HEAD => self.advance_to(Mode::AfterHead)?,
            Tag::BODY | Tag::HTML => return self.advance_to(Mode::InBody).map(|()| false),
            // Before `<html>`, it would make a later doctype count for nothing.
            _ if self.mode == Mode::BeforeHtml && self.doctype.is_none() => return None,
            _ => {}
        }
        Some(true)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn everyday_sloppiness_needs_no_repair() {
        for page in [
            "<!doctype html><title>t</title><p>one<p>two<ul><li>a<li><b>b</b></ul></span></body></html>\n<!-- c -->",
            "<head><noscript><img src=x></noscript></head><body class=a><svg><title>t</title><path/></svg>",
            "<table>\n<tr><td><font>a<td>b<tr><th>c</table><select><option>a<option>b</select>",
            "<template><p>a</p></template><dl><dt>a<dd><div><span>b</div></dl><form><input></form>",
        ] {
            assert!(super::build(&page.into()).is_some(), "{page}");
        }
    }
}
