//! A page's links, from its tokens or, if it has been built already, from its tree.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use url::Url;

use super::Page;
use super::html::entities::{Place, decode, decode_within};
use super::html::tag::{BREAKOUT, RAW, TABLE_PART, Tag};
use super::html::tokenizer::{self, Token, Tokenizer};
use super::tree::{MAX_DEPTH, Span, Tree};

/// Where a link is in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Anchor {
    /// The `<` of its start tag.
    start: u32,
    href: Span,
    rel: Span,
}

#[derive(Debug)]
pub(super) struct Found {
    anchors: Vec<Anchor>,
    /// Present if a `<base>` gives one.
    pub(super) base: Option<Arc<Url>>,
}

impl Found {
    pub(super) fn on(page: &Page) -> Self {
        if !page.is_html() {
            return Self { anchors: Vec::new(), base: None };
        }
        let source = page.source();
        let scanned = if page.tree.get().is_none() { scan(source.as_bytes()) } else { None };
        let (anchors, base) = scanned.unwrap_or_else(|| {
            let tree = page.tree();
            let bases = tree.all(Tag::BASE).filter_map(|node| anchor_of(tree, node));
            (in_tree(tree, &[tree.root()]), bases.min_by_key(|base| base.start))
        });
        let base = base.and_then(|base| {
            page.resolve(page.url(), &decode(&source[base.href.range()], Place::Attribute)).ok()
        });
        Self {
            anchors,
            base: base.filter(|url| !matches!(url.scheme(), "data" | "javascript")).map(Arc::new),
        }
    }
}

#[inline]
fn anchor(source: &[u8], name: Span, attributes: &[super::tree::Attribute]) -> Option<Anchor> {
    let href = tokenizer::find(source, attributes, "href")?;
    Some(Anchor {
        start: name.start - 1,
        href,
        rel: tokenizer::find(source, attributes, "rel").unwrap_or_default(),
    })
}

fn anchor_of(tree: &Tree, node: u32) -> Option<Anchor> {
    let entry = tree.entry(node);
    anchor(tree.source.as_bytes(), entry.span, &tree.attributes[entry.attributes.range()])
}

/// The links in these elements, which are in document order. A link that the parser had to split
/// into several elements counts once.
fn in_tree(tree: &Tree, elements: &[u32]) -> Vec<Anchor> {
    let (mut anchors, mut covered) = (Vec::with_capacity(64), 0);
    for &element in elements {
        let range = element.max(covered)..tree.end(element);
        covered = covered.max(range.end);
        let links = tree.tagged(Tag::A, range.clone()).chain(tree.tagged(Tag::AREA, range));
        anchors.extend(links.filter_map(|node| anchor_of(tree, node)));
    }
    anchors.sort_by_key(|anchor| anchor.start);
    anchors.dedup();
    anchors
}

/// The links and the first `<base href>`, or `None` if only the tree can tell how the page is to be
/// tokenized or which of its tags count.
fn scan(source: &[u8]) -> Option<(Vec<Anchor>, Option<Anchor>)> {
    let (mut tokens, mut attributes) = (Tokenizer::new(source, 0), Vec::with_capacity(16));
    let (mut anchors, mut base, mut has_template) =
        (Vec::with_capacity(128.min(source.len() / 32)), None, false);
    // The open SVG or MathML elements, as long as they nest properly and hold no HTML.
    let mut foreign: Vec<(Tag, &[u8])> = Vec::new();
    loop {
        attributes.clear();
        if !tokens.foreign {
            tokens.skip_text_and_ends();
        }
        match tokens.next(&mut attributes) {
            Token::Start(start) => {
                match start.tag {
                    Tag::A | Tag::AREA => anchors.extend(anchor(source, start.name, &attributes)),
                    Tag::BASE if base.is_none() => base = anchor(source, start.name, &attributes),
                    Tag::TEMPLATE => has_template = true,
                    Tag::COL if has_template => return None,
                    Tag::FRAMESET => return None,
                    _ => {}
                }
                if let Some(&parent) = foreign.last() {
                    if start.tag.is(BREAKOUT) || may_hold_html(parent) || foreign.len() > MAX_DEPTH / 8 {
                        return None;
                    }
                } else if start.tag.is(RAW) {
                    tokens.raw_text(start.tag);
                }
                if (tokens.foreign || matches!(start.tag, Tag::SVG | Tag::MATH)) && !start.self_closing {
                    foreign.push((start.tag, &source[start.name.range()]));
                    tokens.foreign = true;
                }
            }
            Token::End(_, name) if tokens.foreign => {
                foreign.truncate(
                    foreign.iter().rposition(|(_, open)| open.eq_ignore_ascii_case(&source[name.range()]))?,
                );
                tokens.foreign = !foreign.is_empty();
            }
            Token::Eof => return Some((anchors, base)),
            _ => {}
        }
    }
}

fn may_hold_html((tag, name): (Tag, &[u8])) -> bool {
    const IN_MATHML: [&[u8]; 6] = [b"mi", b"mo", b"mn", b"ms", b"mtext", b"annotation-xml"];
    tag.holds_html_in_svg()
        || (tag == Tag::OTHER && IN_MATHML.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

/// The `<a>` and `<area>` tags that have an `href`, in the order of the source.
#[derive(Clone)]
pub struct Links<'a> {
    page: &'a Page,
    source: &'a str,
    anchors: Cow<'a, [Anchor]>,
    next: usize,
}

impl<'a> Links<'a> {
    pub(super) fn all(page: &'a Page) -> Self {
        Self::new(page, Cow::Borrowed(&page.found().anchors))
    }

    pub(super) fn under(page: &'a Page, mut elements: Vec<u32>) -> Self {
        elements.sort_unstable();
        Self::new(page, in_tree(page.tree(), &elements).into())
    }

    fn new(page: &'a Page, anchors: Cow<'a, [Anchor]>) -> Self {
        Self { page, source: if anchors.is_empty() { "" } else { page.text() }, anchors, next: 0 }
    }
}

impl<'a> Iterator for Links<'a> {
    type Item = Link<'a>;

    #[inline]
    fn next(&mut self) -> Option<Link<'a>> {
        let (source, anchor) = (self.source, *self.anchors.get(self.next)?);
        self.next += 1;
        let href =
            decode_within(source, anchor.href.start as usize, anchor.href.end as usize, Place::Attribute);
        Some(Link { page: self.page, href, anchor })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.anchors.len() - self.next, Some(self.anchors.len() - self.next))
    }
}

impl ExactSizeIterator for Links<'_> {}

/// One link. Nothing is resolved or copied until it is asked for.
#[derive(Clone)]
pub struct Link<'a> {
    page: &'a Page,
    href: Cow<'a, str>,
    anchor: Anchor,
}

impl Link<'_> {
    /// The `href` with character references decoded and whitespace trimmed, but not resolved.
    #[inline]
    pub fn href(&self) -> &str {
        self.href.trim_ascii()
    }

    /// The `href` resolved by [`Page::join`].
    pub fn url(&self) -> Result<Url, url::ParseError> {
        self.page.join(self.href())
    }

    /// Whether its `rel` has `nofollow`.
    #[inline]
    pub fn nofollow(&self) -> bool {
        self.anchor.rel.len() > 0
            && decode(&self.page.text()[self.anchor.rel.range()], Place::Attribute)
                .split(|c: char| c.is_ascii_whitespace() || c == ',')
                .any(|word| word.eq_ignore_ascii_case("nofollow"))
    }

    /// Its text as it stands, up to its end tag, the next link or the end of its table cell.
    pub fn text(&self) -> String {
        let source: &str = self.page.source();
        let mut tokens = Tokenizer::new(source.as_bytes(), self.anchor.start as usize);
        let (mut text, mut attributes, mut tables) = (String::new(), Vec::new(), 0);
        if !matches!(tokens.next(&mut attributes), Token::Start(start) if start.tag == Tag::A) {
            return text;
        }
        loop {
            attributes.clear();
            let (tag, opens) = match tokens.next(&mut attributes) {
                Token::Text(span) => {
                    text.push_str(&decode(&source[span.range()], Place::Text));
                    continue;
                }
                Token::Start(start) => (start.tag, true),
                Token::End(tag, _) => (tag, false),
                Token::Eof => return text,
                _ => continue,
            };
            match tag {
                Tag::A => return text,
                Tag::TABLE if opens => tables += 1,
                _ if tables == 0 && (tag == Tag::TABLE || tag.is(TABLE_PART)) => return text,
                Tag::TABLE => tables -= 1,
                Tag::SVG | Tag::MATH => tokens.foreign = opens,
                _ if opens && tag.is(RAW) && !tokens.foreign => {
                    text.push_str(&decode(&source[tokens.raw_text(tag).range()], tag.place()));
                }
                _ => {}
            }
        }
    }
}

impl fmt::Debug for Links<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl fmt::Debug for Link<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link").field(&self.href()).finish()
    }
}
