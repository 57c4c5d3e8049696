//! What a body is: which kind of markup, in which encoding.

use bytes::Bytes;
use bytestring::ByteString;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252, X_USER_DEFINED};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::html::tag::{METADATA, RAW, Tag};
use super::html::tokenizer::{self, Token, Tokenizer};
use super::tree::Attribute;

/// How far a declaration is looked for whatever stands before it. Past this, only in the head.
const PRESCAN: usize = 1024;
/// How far a declaration is looked for at all.
const LONGEST_HEAD: usize = 1 << 20;

/// How a page's text is parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Markup {
    /// As a browser parses HTML.
    Html,
    /// As XML, with namespaces.
    Xml,
}

fn content_type(headers: &HeaderMap) -> &[u8] {
    headers.get_all(CONTENT_TYPE).iter().next_back().map_or(&[], |value| value.as_bytes())
}

/// The markup that the media type names or, if it names nothing, that the body starts like.
pub(super) fn markup(headers: &HeaderMap, body: &[u8]) -> Option<Markup> {
    let media_type = content_type(headers);
    if media_type.starts_with(b"text/html;") {
        return Some(Markup::Html);
    }
    let essence = media_type.split(|byte| b";, ".contains(byte)).next().unwrap_or_default();
    let ends_with =
        |suffix: &[u8]| essence[essence.len().saturating_sub(suffix.len())..].eq_ignore_ascii_case(suffix);
    if ends_with(b"/html") || ends_with(b"xhtml+xml") {
        Some(Markup::Html)
    } else if ends_with(b"/xml") || ends_with(b"+xml") {
        Some(Markup::Xml)
    } else if !essence.contains(&b'/')
        || [&b"/octet-stream"[..], b"/unknown", b"/*"].into_iter().any(ends_with)
    {
        sniff(body)
    } else {
        None
    }
}

fn sniff(body: &[u8]) -> Option<Markup> {
    let start = UTF_8.decode(&body[..body.len().min(PRESCAN)]).0.trim_start().to_ascii_lowercase();
    let says_html = start.contains("<html") || start.contains("<!doctype html");
    if start.contains('\0') {
        None
    } else if !says_html
        && ["<?xml", "<rss", "<feed", "<urlset", "<sitemapindex"].iter().any(|xml| start.starts_with(xml))
    {
        Some(Markup::Xml)
    } else {
        (start.starts_with('<') || says_html && !start.starts_with(['{', '['])).then_some(Markup::Html)
    }
}

/// The text, by the byte-order mark, else the header, else the document, else the bytes.
pub(super) fn decode(
    headers: &HeaderMap,
    body: &Bytes,
    markup: Option<Markup>,
) -> (ByteString, &'static Encoding) {
    let (declared, body) = match Encoding::for_bom(body) {
        Some((encoding, length)) => (Some(encoding), body.slice(length..)),
        None => {
            (charset_parameter(content_type(headers)).or_else(|| in_document(body, markup?)), body.clone())
        }
    };
    if declared.is_none_or(|encoding| encoding == UTF_8)
        && let Ok(text) = ByteString::try_from(body.clone())
    {
        return (text, UTF_8);
    }
    let encoding = declared.unwrap_or(WINDOWS_1252);
    let text = match encoding.decode_without_bom_handling(&body).0 {
        std::borrow::Cow::Borrowed(_) => ByteString::try_from(body.clone()).unwrap_or_default(),
        std::borrow::Cow::Owned(text) => text.into(),
    };
    (text, encoding)
}

fn in_document(body: &[u8], markup: Markup) -> Option<&'static Encoding> {
    let within = |length: usize, skip_scripts| in_meta(&body[..body.len().min(length)], skip_scripts);
    // The standard's prescan knows nothing of scripts, so a declaration inside one counts if it is early.
    let in_meta =
        (markup == Markup::Html).then(|| within(LONGEST_HEAD, true).or_else(|| within(PRESCAN, false)));
    let encoding = in_meta.flatten().or_else(|| in_xml_declaration(body))?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(if encoding == X_USER_DEFINED { WINDOWS_1252 } else { encoding.output_encoding() })
}

pub(super) fn in_xml_declaration(body: &[u8]) -> Option<&'static Encoding> {
    let declaration = body[..body.len().min(PRESCAN)].trim_ascii_start().strip_prefix(b"<?xml")?;
    labelled(&declaration[..memchr::memchr(b'>', declaration)?], b"encoding").map(Encoding::output_encoding)
}

fn in_meta(body: &[u8], skip_scripts: bool) -> Option<&'static Encoding> {
    let (mut tokens, mut attributes, mut in_head) = (Tokenizer::new(body, 0), Vec::new(), true);
    while in_head || tokens.position() < PRESCAN {
        attributes.clear();
        match tokens.next(&mut attributes) {
            Token::Start(start) if start.tag == Tag::META => {
                if let Some(encoding) = meta_charset(body, &attributes) {
                    return Some(encoding);
                }
            }
            Token::Start(start) if start.tag.is(RAW) && skip_scripts => _ = tokens.raw_text(start.tag),
            Token::Start(start) => {
                in_head &=
                    start.tag.is(METADATA) || matches!(start.tag, Tag::HTML | Tag::HEAD | Tag::NOSCRIPT);
            }
            Token::Eof => break,
            _ => {}
        }
    }
    None
}

fn meta_charset(body: &[u8], attributes: &[Attribute]) -> Option<&'static Encoding> {
    let value = |name| tokenizer::find(body, attributes, name).map(|span| &body[span.range()]);
    value("charset").and_then(Encoding::for_label_no_replacement).or_else(|| {
        value("http-equiv").filter(|name| name.eq_ignore_ascii_case(b"content-type"))?;
        charset_parameter(value("content")?)
    })
}

fn charset_parameter(media_type: &[u8]) -> Option<&'static Encoding> {
    // What nearly every server says is settled without a search.
    match media_type {
        b"text/html; charset=utf-8" | b"text/html; charset=UTF-8" => Some(UTF_8),
        _ => labelled(media_type, b"charset"),
    }
}

/// The encoding that `key=label` names somewhere in `text`. The label may be quoted.
fn labelled(text: &[u8], key: &[u8]) -> Option<&'static Encoding> {
    let keys = text.windows(key.len()).enumerate().filter(|(_, word)| word.eq_ignore_ascii_case(key));
    let mut values = keys.filter_map(|(at, _)| text[at + key.len()..].trim_ascii_start().strip_prefix(b"="));
    Encoding::for_label_no_replacement(match values.next()?.trim_ascii_start() {
        [quote @ (b'"' | b'\''), rest @ ..] => &rest[..memchr::memchr(*quote, rest)?],
        bare => bare.split(|byte| byte.is_ascii_whitespace() || b";,".contains(byte)).next()?,
    })
}
