//! Our tokens through html5ever's tree builder, which knows every rule for broken markup.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use bytestring::ByteString;
use html5ever::tendril::StrTendril;
use html5ever::tokenizer::{self as theirs, BufferQueue, TagKind, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{Tracer, TreeBuilder, TreeBuilderOpts};
use html5ever::{LocalName, QualName, local_name, ns};

use super::entities::{Place, decode};
use super::sink::{Handle, Origin, Sink};
use super::tag::{FORMAT, Tag};
use super::tokenizer::{self, StartTag, Token, Tokenizer};
use crate::page::tree::{MAX_DEPTH, Span, Tree};

/// How far the nodes may outnumber the bytes read before formatting is no longer reopened.
const SPARE_NODES: usize = 4096;

struct Feeder<'a> {
    source: &'a str,
    builder: TreeBuilder<Handle, Sink>,
    /// At least the number of elements that the builder held when the sink had `counted_at` nodes.
    held: usize,
    counted_at: usize,
    /// The first formatting tag seen with each set of attributes.
    alike: HashMap<Vec<(String, String)>, usize>,
}

pub(super) fn build(source: &ByteString) -> Tree {
    let options = TreeBuilderOpts { scripting_enabled: false, drop_doctype: true, ..Default::default() };
    let builder = TreeBuilder::new(Sink::new(Tree::new(source.clone())), options);
    let mut feeder = Feeder { source, builder, held: 0, counted_at: 0, alike: HashMap::new() };
    feeder.run();
    feeder.builder.sink.into_tree()
}

impl Feeder<'_> {
    fn run(&mut self) {
        let mut tokens = Tokenizer::new(self.source.as_bytes(), 0);
        loop {
            tokens.foreign = self.builder.adjusted_current_node_present_but_not_in_html_namespace();
            let before = self.builder.sink.len();
            let (token, attributes) = {
                let all = &mut self.builder.sink.tree.get_mut().attributes;
                let first = all.len();
                (tokens.next(all), Span::new(first, all.len()))
            };
            match token {
                Token::Start(start) => {
                    if self.start(start, attributes) {
                        let text = &self.source[tokens.raw_text(start.tag).range()];
                        self.send(theirs::CharacterTokens(decode(text, start.tag.place()).as_ref().into()));
                        continue;
                    }
                }
                Token::End(_, name) => self.end(self.atom(name)),
                Token::Text(span) => self.text(span, Place::Text),
                Token::Cdata(span) => self.text(span, Place::Raw),
                Token::Comment(span) => {
                    self.builder.sink.current = Origin { name: span, attributes };
                    self.send(theirs::CommentToken(StrTendril::new()));
                }
                Token::Doctype(span) => {
                    _ = self.send(theirs::DoctypeToken(doctype(&self.source[span.range()])))
                }
                Token::Eof => break,
            }
            if self.builder.sink.len() > tokens.position() + SPARE_NODES {
                for tag in self.builder.sink.tags_since(before).into_iter().rev().filter(|tag| tag.is(FORMAT))
                {
                    self.end(tag.name().into());
                }
            }
        }
        self.send(theirs::EOFToken);
    }

    /// Tells whether raw text follows.
    fn send(&self, token: theirs::Token) -> bool {
        matches!(
            self.builder.process_token(token, 1),
            TokenSinkResult::RawData(_) | TokenSinkResult::Plaintext
        )
    }

    fn send_tag(
        &self,
        kind: TagKind,
        name: LocalName,
        self_closing: bool,
        attrs: Vec<html5ever::Attribute>,
    ) -> bool {
        self.send(theirs::TagToken(theirs::Tag {
            kind,
            name,
            self_closing,
            attrs,
            had_duplicate_attributes: false,
        }))
    }

    fn atom(&self, name: Span) -> LocalName {
        let name = &self.source[name.range()];
        if name.bytes().any(|byte| byte.is_ascii_uppercase() || byte == 0) {
            decode(name, Place::Raw).to_ascii_lowercase().into()
        } else {
            name.into()
        }
    }

    fn text(&self, span: Span, place: Place) {
        let text = &self.source[span.range()];
        for (index, part) in text.split('\0').enumerate() {
            if index > 0 {
                self.send(theirs::NullCharacterToken);
            }
            if !part.is_empty() {
                self.send(theirs::CharacterTokens(decode(part, place).as_ref().into()));
            }
        }
    }

    fn end(&self, name: LocalName) {
        self.send_tag(TagKind::EndTag, name, false, Vec::new());
    }

    /// Tells whether raw text follows.
    fn start(&mut self, start: StartTag, attributes: Span) -> bool {
        let (name, before) = (self.atom(start.name), self.builder.sink.len());
        self.builder.sink.current = Origin { name: start.name, attributes };
        let needed = self.needed_attributes(start.tag, &name, attributes);
        let held = self.is_full().then(|| self.count_held());
        let raw = self.send_tag(TagKind::StartTag, name.clone(), start.self_closing, needed);
        self.builder.sink.claim_last(start.tag, before);
        // Past the cap, an element is closed at once and what it held comes after it.
        if !raw && held.is_some_and(|held| self.count_held() > held) {
            self.end(name);
        }
        raw
    }

    fn is_full(&mut self) -> bool {
        let nodes = self.builder.sink.len();
        if self.held + 2 * (nodes - self.counted_at) >= MAX_DEPTH {
            (self.held, self.counted_at) = (self.count_held(), nodes);
        }
        self.held >= MAX_DEPTH
    }

    /// How many elements are open, plus how many formatting elements are active.
    fn count_held(&self) -> usize {
        struct Counter(Cell<usize>);
        impl Tracer for Counter {
            type Handle = Handle;
            fn trace_handle(&self, _: &Handle) {
                self.0.set(self.0.get() + 1);
            }
        }
        let counter = Counter(Cell::new(0));
        self.builder.trace_handles(&counter);
        counter.0.get()
    }

    /// The few attributes that steer tree construction. The rest stay ranges of the source.
    fn needed_attributes(&mut self, tag: Tag, name: &LocalName, span: Span) -> Vec<html5ever::Attribute> {
        let attribute = |name, value| html5ever::Attribute { name: QualName::new(None, ns!(), name), value };
        let sink = &mut self.builder.sink;
        let all = &sink.tree.get_mut().attributes[span.range()];
        let value = |span: Span| decode(&self.source[span.range()], Place::Attribute);
        let steering: &[&str] = match tag {
            Tag::INPUT => &["type"],
            Tag::FONT => &["color", "face", "size"],
            _ if *name == local_name!("annotation-xml") => &["encoding"],
            _ => &[],
        };
        let mut needed = Vec::new();
        for &name in steering {
            if let Some(found) = tokenizer::find(self.source.as_bytes(), all, name) {
                needed.push(attribute(name.into(), value(found).as_ref().into()));
            }
        }
        // The builder clones formatting elements and compares their attributes. One number, the same
        // for equal sets, stands in for them. Links are never compared, and each keeps its own.
        if tag.is(FORMAT) && !all.is_empty() {
            let mut number = sink.origins.len();
            if tag != Tag::A {
                let name = |span: Span| decode(&self.source[span.range()], Place::Raw).to_ascii_lowercase();
                let mut set: Vec<_> =
                    all.iter().map(|a| (name(a.name), value(a.value).into_owned())).collect();
                set.sort_by(|a, b| a.0.cmp(&b.0));
                set.dedup_by(|a, b| a.0 == b.0);
                number = *self.alike.entry(set).or_insert(number);
            }
            sink.origins.push(sink.current);
            needed.push(attribute(local_name!("id"), html5ever::tendril::format_tendril!("{number}")));
        }
        needed
    }
}

/// Has html5ever's tokenizer read a doctype, which decides the quirks mode.
fn doctype(source: &str) -> theirs::Doctype {
    struct Catcher(RefCell<theirs::Doctype>);
    impl TokenSink for Catcher {
        type Handle = ();
        fn process_token(&self, token: theirs::Token, _: u64) -> TokenSinkResult<()> {
            if let theirs::DoctypeToken(doctype) = token {
                self.0.replace(doctype);
            }
            TokenSinkResult::Continue
        }
    }
    let tokenizer = theirs::Tokenizer::new(Catcher(RefCell::default()), Default::default());
    let input = BufferQueue::default();
    input.push_back(source.into());
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    tokenizer.sink.0.take()
}
