//! Finds a `<meta http-equiv="refresh">` that sends the reader elsewhere.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use url::{Position, Url};

use super::html::entities::{Place, decode};
use super::html::tag::{RAW, Tag};
use super::html::tokenizer::{self, Token, Tokenizer};
use super::{Markup, Page, content};

/// How much of the start of a body is searched.
const SEARCHED: usize = 16 << 10;

/// Where a page's `<meta http-equiv="refresh">` leads, and after how long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetaRefresh {
    /// How long a browser would wait, in whole seconds.
    pub delay: Duration,
    /// The target, resolved against the page's base URL.
    pub url: Url,
}

impl MetaRefresh {
    /// The refresh in the first 16 KiB of an HTML response, if it leads to another HTTP or HTTPS URL.
    ///
    /// One in a comment, a script, `<noscript>` or `<template>` does not count. A body without one
    /// costs a byte search, and is not parsed.
    pub fn find(url: &Url, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let start = &body[..body.len().min(SEARCHED)];
        if !mentions_refresh(start) || content::markup(headers, start) != Some(Markup::Html) {
            return None;
        }
        // A character cut in half would make UTF-8 look like some other encoding.
        let end = if start.len() < body.len() { memchr::memrchr(b'>', start)? + 1 } else { start.len() };
        let mut response = http::Response::new(Bytes::copy_from_slice(&start[..end]));
        *response.headers_mut() = headers.clone();
        let page = Page::new(Arc::new(url.clone()), response);
        let (delay, target) = first_refresh(page.text())?;
        let next = page.join(&target).ok().filter(|_| !target.is_empty())?;
        let leads_away = next[..Position::AfterQuery] != url[..Position::AfterQuery];
        (leads_away && matches!(next.scheme(), "http" | "https")).then_some(Self { delay, url: next })
    }
}

/// Looks for `equiv` and `refresh` close together, by the rare letter q.
fn mentions_refresh(start: &[u8]) -> bool {
    let is_utf16 = matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    is_utf16
        || memchr::memchr2_iter(b'q', b'Q', start).any(|at| {
            let Some((word, rest)) = start[at..].split_at_checked(4) else { return false };
            let mut value =
                rest.iter().skip_while(|byte| byte.is_ascii_whitespace() || b"=\"'".contains(byte));
            word.eq_ignore_ascii_case(b"quiv")
                && b"refresh"
                    .iter()
                    .all(|letter| value.next().is_some_and(|byte| byte.eq_ignore_ascii_case(letter)))
        })
}

/// Read from the tokens: in the tree, the first tag in a head's `<noscript>` that is no metadata ends it.
fn first_refresh(source: &str) -> Option<(Duration, String)> {
    let (mut tokens, mut attributes, mut hidden) = (Tokenizer::new(source.as_bytes(), 0), Vec::new(), 0usize);
    loop {
        attributes.clear();
        match tokens.next(&mut attributes) {
            Token::Start(start) if start.tag.is(RAW) => _ = tokens.raw_text(start.tag),
            Token::Start(start) if matches!(start.tag, Tag::NOSCRIPT | Tag::TEMPLATE) => hidden += 1,
            Token::End(Tag::NOSCRIPT | Tag::TEMPLATE, _) => hidden = hidden.saturating_sub(1),
            Token::Start(start) if start.tag == Tag::META && hidden == 0 => {
                let raw = |name| tokenizer::find(source.as_bytes(), &attributes, name).unwrap_or_default();
                let value = |name| decode(&source[raw(name).range()], Place::Attribute);
                if value("http-equiv").trim().eq_ignore_ascii_case("refresh")
                    && let Some((delay, target)) = parse(&value("content"))
                {
                    return Some((delay, target.into()));
                }
            }
            Token::Eof => return None,
            _ => {}
        }
    }
}

/// The HTML standard's declarative refresh syntax: the delay, and the URL if there is one.
fn parse(content: &str) -> Option<(Duration, &str)> {
    let content = content.trim_ascii();
    let rest = content.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_separated =
        rest.is_empty() || rest.starts_with(|c: char| c == ';' || c == ',' || c.is_ascii_whitespace());
    if rest.len() == content.len() || !is_separated {
        return None;
    }
    let digits = content.chars().map_while(|digit| digit.to_digit(10));
    let seconds = digits.fold(0u32, |seconds, digit| seconds.saturating_mul(10).saturating_add(digit));
    let rest = rest.trim_ascii_start();
    let rest = rest.strip_prefix([';', ',']).unwrap_or(rest).trim_ascii_start();
    let named = rest.split_at_checked(3).filter(|(key, _)| key.eq_ignore_ascii_case("url"));
    let target = named
        .and_then(|(_, value)| value.trim_ascii_start().strip_prefix('='))
        .unwrap_or(rest)
        .trim_ascii_start();
    let target = match target.chars().next() {
        Some(quote @ ('"' | '\'')) => target[1..].split(quote).next()?,
        _ => target,
    };
    Some((Duration::from_secs(seconds.into()), target))
}
