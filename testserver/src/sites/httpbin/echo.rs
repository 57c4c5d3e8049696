//! A request, described in httpbin's JSON.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    pin::pin,
    task::{Context, Poll, Waker},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::Request;

/// Headers that httpbin takes to be its host's, and shows only with `?show_env`.
const HIDDEN: [&str; 15] = [
    "Connect-Time",
    "Total-Route-Time",
    "Via",
    "X-Forwarded-For",
    "X-Forwarded-Port",
    "X-Forwarded-Proto",
    "X-Forwarded-Protocol",
    "X-Forwarded-Ssl",
    "X-Heroku-Dynos-In-Use",
    "X-Heroku-Queue-Depth",
    "X-Heroku-Queue-Wait-Time",
    "X-Real-Ip",
    "X-Request-Id",
    "X-Request-Start",
    "X-Varnish",
];

pub(super) fn basics(request: &Request) -> Value {
    let args = group(request.query_pairs());
    json!({ "args": args, "headers": headers(request), "origin": origin(request), "url": url(request) })
}

pub(super) fn with_body(request: &Request) -> Value {
    let content_type = request.header("content-type").unwrap_or_default();
    let (mut form, mut files, mut data) = (Vec::new(), Vec::new(), request.body());
    if content_type.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded") {
        form.extend(form_urlencoded::parse(std::mem::take(&mut data)).into_owned());
    } else if let Ok(boundary) = multer::parse_boundary(content_type) {
        let body = Full::new(Bytes::copy_from_slice(std::mem::take(&mut data)));
        let parts = read_parts(multer::Multipart::new(body.into_data_stream(), boundary));
        // The whole body is at hand, so one poll finishes.
        if let Poll::Ready(Ok(parts)) = pin!(parts).poll(&mut Context::from_waker(Waker::noop())) {
            (form, files) = parts;
        }
    }
    let owned = |pairs: Pairs| group(pairs.into_iter().map(|(name, value)| (name.into(), value.into())));
    let mut fields = basics(request);
    fields["form"] = owned(form);
    fields["files"] = owned(files);
    fields["data"] = text_or_data_url(data, None).into();
    fields["json"] = serde_json::from_slice(data).unwrap_or_default();
    fields
}

type Pairs = Vec<(String, String)>;

/// The plain fields, and the files.
async fn read_parts(mut parts: multer::Multipart<'_>) -> multer::Result<(Pairs, Pairs)> {
    let (mut form, mut files) = (Vec::new(), Vec::new());
    while let Some(part) = parts.next_field().await? {
        let name = part.name().unwrap_or_default().to_owned();
        if part.file_name().is_some() {
            let content_type = part.content_type().map(ToString::to_string);
            files.push((name, text_or_data_url(&part.bytes().await?, content_type.as_deref())));
        } else {
            form.push((name, part.text().await?));
        }
    }
    Ok((form, files))
}

fn text_or_data_url(bytes: &[u8], content_type: Option<&str>) -> String {
    let content_type = content_type.unwrap_or("application/octet-stream");
    str::from_utf8(bytes)
        .map_or_else(|_| format!("data:{content_type};base64,{}", BASE64_STANDARD.encode(bytes)), Into::into)
}

/// An object in which a repeated name has a list.
pub(super) fn group<'a>(pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in pairs {
        groups.entry(name).or_default().push(value);
    }
    groups
        .into_iter()
        .map(|(name, values)| (name, if let [one] = &values[..] { json!(one) } else { json!(values) }))
        .collect()
}

/// A header's values, read as Latin-1 and joined.
pub(super) fn header(request: &Request, name: &str) -> Option<String> {
    let values =
        request.header_values(name).map(|value| value.iter().copied().map(char::from).collect::<String>());
    values.reduce(|joined, value| joined + "," + &value)
}

pub(super) fn headers(request: &Request) -> Value {
    let shows_all = request.param("show_env").is_some();
    let mut shown = BTreeMap::new();
    for (name, _) in request.headers() {
        let mut starts_word = true;
        let title_case =
            name.chars().map(|letter| match std::mem::replace(&mut starts_word, !letter.is_alphabetic()) {
                true => letter.to_ascii_uppercase(),
                false => letter.to_ascii_lowercase(),
            });
        let title: String = title_case.collect();
        if shows_all || !HIDDEN.contains(&title.as_str()) {
            shown.entry(title).or_insert_with(|| header(request, name));
        }
    }
    if request.version() == "HTTP/2" {
        shown.insert("Host".to_owned(), Some(request.authority().to_owned()));
    }
    json!(shown)
}

pub(super) fn origin(request: &Request) -> String {
    header(request, "x-forwarded-for").unwrap_or_else(|| request.client().ip().to_string())
}

fn url(request: &Request) -> String {
    let forwarded = request.header("x-forwarded-proto").or(request.header("x-forwarded-protocol"));
    let scheme = forwarded.or((request.header("x-forwarded-ssl") == Some("on")).then_some("https"));
    let query = request
        .query()
        .filter(|query| !query.is_empty())
        .map(|query| format!("?{}", readable(query, b"&=+#")));
    let path = readable(request.path(), b"?#");
    format!(
        "{}://{}{path}{}",
        scheme.unwrap_or(request.scheme()),
        request.authority(),
        query.unwrap_or_default()
    )
}

/// Decodes the escapes that can be, without changing what a URL means.
fn readable(text: &str, reserved: &[u8]) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces.map(|piece| format!("%{piece}")) {
        let decoded: Vec<u8> = percent_decode_str(&piece).collect();
        let stays = decoded[0] <= b' ' || b"%\x7f".contains(&decoded[0]) || reserved.contains(&decoded[0]);
        bytes.extend(if stays { piece.as_bytes() } else { &decoded });
    }
    let escaped = |bytes| percent_encoding::percent_encode(bytes, percent_encoding::CONTROLS);
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), escaped(chunk.invalid()))).collect()
}

/// JSON with everything beyond ASCII escaped, as Python writes it.
pub(super) fn ascii(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => out.push(byte.into()),
            _ => out += &format!("\\u{unit:04x}"),
        }
    }
    out
}
