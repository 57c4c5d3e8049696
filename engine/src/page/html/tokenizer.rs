//! The HTML standard's tokenizer, reduced to finding where things are. It copies and decodes nothing.

use memchr::{memchr, memchr_iter, memchr2, memmem};

use super::search;
use super::tag::Tag;
use crate::page::tree::{Attribute, MAX_ATTRIBUTES, Span};

#[derive(Clone, Copy, Debug)]
pub(in crate::page) struct StartTag {
    pub(in crate::page) tag: Tag,
    pub(in crate::page) name: Span,
    pub(in crate::page) self_closing: bool,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::page) enum Token {
    Start(StartTag),
    End(Tag, Span),
    Text(Span),
    Cdata(Span),
    Comment(Span),
    /// The whole declaration, brackets included.
    Doctype(Span),
    Eof,
}

pub(in crate::page) struct Tokenizer<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Whether the innermost open element is SVG or MathML, where CDATA sections count.
    pub(in crate::page) foreign: bool,
}

impl<'a> Tokenizer<'a> {
    pub(in crate::page) fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at, foreign: false }
    }

    pub(in crate::page) fn position(&self) -> usize {
        self.at
    }

    /// The next token. A start tag's attributes are pushed on to `attributes`.
    #[inline(always)]
    pub(in crate::page) fn next(&mut self, attributes: &mut Vec<Attribute>) -> Token {
        let bytes = self.bytes;
        loop {
            let start = self.at;
            match bytes.get(start..).unwrap_or_default() {
                [b'<', letter, ..] if letter.is_ascii_alphabetic() => {
                    let (tag, name) = self.tag_name(start + 1);
                    let limit = attributes.len() + MAX_ATTRIBUTES;
                    let end = self.rest_of_tag(|attribute| {
                        if attributes.len() < limit {
                            attributes.push(attribute);
                        }
                    });
                    return end.map_or(Token::Eof, |self_closing| {
                        Token::Start(StartTag { tag, name, self_closing })
                    });
                }
                [b'<', b'/', letter, ..] if letter.is_ascii_alphabetic() => {
                    let (tag, name) = self.tag_name(start + 2);
                    return self.rest_of_tag(|_| {}).map_or(Token::Eof, |_| Token::End(tag, name));
                }
                [b'<', b'/', b'>', ..] => self.at += 3,
                [b'<', b'/', _, ..] => return Token::Comment(self.until_bracket(start + 2)),
                [b'<', b'?', ..] => return Token::Comment(self.until_bracket(start + 1)),
                [b'<', b'!', ..] => return self.declaration(start + 2),
                [] => return Token::Eof,
                _ => {
                    self.at = search::byte(bytes, start + 1, b'<');
                    return Token::Text(Span::new(start, self.at));
                }
            }
        }
    }

    /// Passes over text and end tags of the plain form `</name>`, for a reader that has no use for them.
    #[inline(always)]
    pub(in crate::page) fn skip_text_and_ends(&mut self) {
        loop {
            match self.bytes.get(self.at..).unwrap_or_default() {
                [b'<', b'/', letter, ..] if letter.is_ascii_alphabetic() => {
                    let end = search::blank_or(self.bytes, self.at + 3, *b"/>");
                    if self.bytes.get(end) != Some(&b'>') {
                        return;
                    }
                    self.at = end + 1;
                }
                [] | [b'<', ..] => return,
                _ => self.at = search::byte(self.bytes, self.at + 1, b'<'),
            }
        }
    }

    #[inline(always)]
    fn tag_name(&mut self, start: usize) -> (Tag, Span) {
        let bytes = self.bytes;
        self.at = search::blank_or(bytes, start, *b"/>");
        let length = self.at - start;
        let tag = match (bytes[start..].first_chunk(), bytes.get(self.at)) {
            // No byte of the name is below the space, so setting bit 5 can only change letter case.
            (Some(&word), Some(b' '..)) if (1..=8).contains(&length) => Tag::from_key(
                (u64::from_le_bytes(word) | 0x2020_2020_2020_2020) & (u64::MAX >> (64 - 8 * length)),
            ),
            _ => {
                self.at = search::space_or(bytes, self.at, *b"/>");
                Tag::named(&bytes[start..self.at])
            }
        };
        (tag, Span::new(start, self.at))
    }

    /// Reads up to the `>`, and tells whether it was `/>`. `None` if the input ends first.
    #[inline(always)]
    fn rest_of_tag(&mut self, mut found: impl FnMut(Attribute)) -> Option<bool> {
        let bytes = self.bytes;
        let mut at = std::mem::replace(&mut self.at, bytes.len());
        loop {
            if *bytes.get(at)? == b'>' {
                self.at = at + 1;
                return Some(false);
            }
            at += usize::from(bytes[at] == b' ');
            match *bytes.get(at)? {
                b'>' => continue,
                b'/' if bytes.get(at + 1) == Some(&b'>') => {
                    self.at = at + 2;
                    return Some(true);
                }
                b'/' | b' ' | b'\t' | b'\n' | b'\r' | b'\x0C' => {
                    at += 1;
                    continue;
                }
                _ => {}
            }
            let name_end = search::blank_or(bytes, at + 1, *b"/>=");
            let attribute;
            (attribute, at) = if bytes.get(name_end..name_end + 2) == Some(b"=\"") {
                let end = search::byte(bytes, name_end + 2, b'"');
                (Attribute { name: Span::new(at, name_end), value: Span::new(name_end + 2, end) }, end + 1)
            } else {
                unusual_attribute(bytes, at)
            };
            found(attribute);
        }
    }

    fn until_bracket(&mut self, start: usize) -> Span {
        let end = search::byte(self.bytes, start, b'>');
        self.at = self.bytes.len().min(end + 1);
        Span::new(start, end)
    }

    /// Reads what follows `<!`.
    fn declaration(&mut self, start: usize) -> Token {
        let rest = &self.bytes[start..];
        if rest.starts_with(b"--") {
            let (length, closer) = comment_length(&rest[2..]);
            self.at = start + 2 + length + closer;
            Token::Comment(Span::new(start + 2, start + 2 + length))
        } else if rest.get(..7).is_some_and(|word| word.eq_ignore_ascii_case(b"doctype")) {
            self.until_bracket(start);
            Token::Doctype(Span::new(start - 2, self.at))
        } else if self.foreign && rest.starts_with(b"[CDATA[") {
            let end = start + memmem::find(rest, b"]]>").unwrap_or(rest.len());
            self.at = self.bytes.len().min(end + 3);
            Token::Cdata(Span::new(start + 7, end))
        } else {
            Token::Comment(self.until_bracket(start))
        }
    }

    /// The content of the raw text element just opened. The next token is its end tag, if any.
    pub(in crate::page) fn raw_text(&mut self, tag: Tag) -> Span {
        let (start, rest) = (self.at, &self.bytes[self.at..]);
        let length = match tag {
            Tag::PLAINTEXT => None,
            Tag::SCRIPT => script_length(rest),
            _ => memchr_iter(b'<', rest).find(|&at| is_tag(&rest[at..], b"</", tag)),
        };
        self.at += length.unwrap_or(rest.len());
        Span::new(start, self.at)
    }
}

/// Reads an attribute that is not of the form `name="value"`, and gives the position after it.
fn unusual_attribute(bytes: &[u8], start: usize) -> (Attribute, usize) {
    let name_end = search::space_or(bytes, start + 1, *b"/>=");
    let name = Span::new(start, name_end);
    let at = search::past_space(bytes, name_end);
    if bytes.get(at) != Some(&b'=') {
        return (Attribute { name, value: Span::new(at, at) }, at);
    }
    let at = search::past_space(bytes, at + 1);
    if let Some(&quote @ (b'"' | b'\'')) = bytes.get(at) {
        let end = search::byte(bytes, at + 1, quote);
        (Attribute { name, value: Span::new(at + 1, end) }, end + 1)
    } else {
        let end = search::space_or(bytes, at, *b">");
        (Attribute { name, value: Span::new(at, end) }, end)
    }
}

/// The lengths of a comment's text and of what closes it, given all that follows `<!--`.
fn comment_length(rest: &[u8]) -> (usize, usize) {
    for at in memchr_iter(b'>', rest) {
        match rest[..at] {
            [] | [b'-'] => return (0, at + 1),
            [.., b'-', b'-'] => return (at - 2, 3),
            [.., b'-', b'-', b'!'] => return (at - 3, 4),
            _ => {}
        }
    }
    let closer =
        [&b"--!"[..], b"--", b"-"].into_iter().find(|end| rest.ends_with(end)).map_or(0, <[u8]>::len);
    (rest.len() - closer, closer)
}

fn is_tag(bytes: &[u8], opener: &[u8], tag: Tag) -> bool {
    bytes.strip_prefix(opener).and_then(|rest| rest.split_at_checked(tag.name().len())).is_some_and(
        |(name, rest)| {
            name.eq_ignore_ascii_case(tag.name().as_bytes())
                && rest.first().is_some_and(|next| next.is_ascii_whitespace() || b"/>".contains(next))
        },
    )
}

/// Where a script ends. Between `<!--` and `-->`, a `<script>` hides the next `</script>`.
fn script_length(script: &[u8]) -> Option<usize> {
    let (mut at, mut commented, mut nested) = (0, false, false);
    loop {
        at += if commented { memchr2(b'<', b'>', &script[at..]) } else { memchr(b'<', &script[at..]) }?;
        let rest = &script[at..];
        if rest[0] == b'>' {
            if script[..at].ends_with(b"--") {
                (commented, nested) = (false, false);
            }
        } else if is_tag(rest, b"</", Tag::SCRIPT) {
            if !std::mem::take(&mut nested) {
                return Some(at);
            }
        } else if commented {
            nested |= is_tag(rest, b"<", Tag::SCRIPT);
        } else {
            commented = rest.starts_with(b"<!--");
        }
        at += 1;
    }
}

/// The raw value of the first attribute with this lower-case name.
#[inline]
pub(in crate::page) fn find(bytes: &[u8], attributes: &[Attribute], name: &str) -> Option<Span> {
    let named = |attribute: &&Attribute| {
        attribute.name.len() == name.len()
            && bytes[attribute.name.range()].eq_ignore_ascii_case(name.as_bytes())
    };
    attributes.iter().find(named).map(|attribute| attribute.value)
}
