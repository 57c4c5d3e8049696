//! httpbin's passwords, cookies and caching.

use std::{borrow::Cow, collections::HashSet, time::SystemTime};

use serde_json::{Map, json};

use super::{Answer, echo::header, get, page, payloads::uuid, pretty, redirect, status_reply, with_header};
use crate::{Reply, Request};

pub(super) fn basic_auth(request: &Request, user: &str, password: &str, refusal: u16) -> Reply {
    match request.basic_auth().is_some_and(|given| given.0 == user && given.1 == password) {
        true => pretty(&json!({ "authenticated": true, "user": user })),
        false => status_reply(refusal),
    }
}

pub(super) fn bearer(request: &Request) -> Reply {
    match request.header("authorization").and_then(|value| value.strip_prefix("Bearer ")) {
        Some(token) => pretty(&json!({ "authenticated": true, "token": token })),
        None => page(401, "").header("WWW-Authenticate", "Bearer"),
    }
}

pub(super) fn cookies(request: &Request) -> Reply {
    let mut cookies = Map::new();
    for (name, value) in request.cookies() {
        cookies.entry(name).or_insert_with(|| unquote(value).into());
    }
    pretty(&json!({ "cookies": cookies }))
}

pub(super) fn set_cookies<'a>(
    request: &Request,
    pairs: impl IntoIterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
) -> Answer {
    let secure = if request.scheme() == "https" { "; Secure" } else { "" };
    let mut seen = HashSet::new();
    let mut firsts = pairs.into_iter().filter(|(name, _)| seen.insert(name.clone()));
    firsts.try_fold(redirect("/cookies"), |reply, (name, value)| {
        set_cookie(reply, &name, &(quote(&value) + secure))
    })
}

pub(super) fn delete_cookies(request: &Request) -> Answer {
    let expired = "; Expires=Thu, 01 Jan 1970 00:00:00 GMT; Max-Age=0";
    request.query_pairs().try_fold(redirect("/cookies"), |reply, (name, _)| set_cookie(reply, &name, expired))
}

fn set_cookie(reply: Reply, name: &str, rest: &str) -> Answer {
    if name.contains([';', '=']) {
        return Err(format!("{name:?} cannot be a cookie's name"));
    }
    with_header(reply, "Set-Cookie", &format!("{name}={rest}; Path=/"))
}

/// Quotes a cookie's value if it needs it, with Python's octal escapes.
fn quote(value: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\",;\\".contains(&byte);
    if value.bytes().all(is_plain) {
        return value.to_owned();
    }
    let escaped = value.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        _ if is_plain(byte) || byte == b' ' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn unquote(value: &str) -> String {
    let Some(inner) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return value.to_owned();
    };
    let (mut rest, mut bytes) = (inner.as_bytes(), Vec::new());
    loop {
        let (byte, tail) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), tail)
            }
            [b'\\', byte, tail @ ..] | [byte, tail @ ..] => (*byte, tail),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = tail;
    }
}

pub(super) fn cache(request: &Request) -> Reply {
    if request.header("if-modified-since").or(request.header("if-none-match")).is_some() {
        return status_reply(304);
    }
    get(request)
        .header("Last-Modified", httpdate::fmt_http_date(SystemTime::now()))
        .header("ETag", uuid().replace('-', ""))
}

pub(super) fn etag(request: &Request, tag: &str) -> Answer {
    let lists_it = |name| {
        let list = header(request, name).filter(|list| !list.is_empty())?;
        let mut tags = list.split(',').map(|found| found.trim().trim_start_matches("W/").trim_matches('"'));
        Some(tags.any(|found| found == tag || found == "*"))
    };
    match (lists_it("if-none-match"), lists_it("if-match")) {
        (Some(true), _) => with_header(status_reply(304), "ETag", tag),
        (None, Some(false)) => Ok(status_reply(412)),
        _ => with_header(get(request), "ETag", tag),
    }
}
