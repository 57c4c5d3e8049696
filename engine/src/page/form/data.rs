//! A form's fields, and their encodings as a request body.

use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::HeaderValue;
use url::form_urlencoded::byte_serialize;

const OCTET_STREAM: &str = "application/octet-stream";

/// A request body and its `Content-Type`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// The `Content-Type`.
    pub content_type: HeaderValue,
    /// The bytes.
    pub body: Bytes,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Field {
    name: String,
    /// The text or, for a file, its name.
    value: String,
    /// A file's media type and content.
    file: Option<(String, Bytes)>,
}

/// Named fields in order, to be sent as a form.
///
/// ```
/// use tower_crawl::page::FormData;
///
/// let form = FormData::new().field("q", "salt & pepper").field("page", "2");
/// assert_eq!(form.urlencoded().body, "q=salt+%26+pepper&page=2");
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct FormData {
    fields: Vec<Field>,
    charset: &'static Encoding,
}

impl FormData {
    /// No fields, in UTF-8.
    pub fn new() -> Self {
        Self { fields: Vec::new(), charset: UTF_8 }
    }

    /// Adds a field, after any others of that name.
    pub fn field(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.fields.push(Field { name: name.into(), value: value.into(), file: None });
        self
    }

    /// Adds a file. Only [`multipart`](Self::multipart) sends its content.
    pub fn file(
        mut self,
        name: impl Into<String>,
        file_name: impl Into<String>,
        media_type: impl Into<String>,
        content: impl Into<Bytes>,
    ) -> Self {
        let file = Some((media_type.into(), content.into()));
        self.fields.push(Field { name: name.into(), value: file_name.into(), file });
        self
    }

    /// Removes the fields of that name.
    pub fn remove(mut self, name: &str) -> Self {
        self.fields.retain(|field| field.name != name);
        self
    }

    /// Sends the text in another encoding. As in a browser, a character that it lacks becomes `&#N;`.
    pub fn charset(mut self, charset: &'static Encoding) -> Self {
        self.charset = charset.output_encoding();
        self
    }

    /// The names and values. A file's value is its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|field| (&*field.name, &*field.value))
    }

    /// Puts the fields of `changes` where the first of the same name stands, or else at the end.
    pub(super) fn overridden(mut self, changes: &Self) -> Self {
        let mut placed = std::collections::HashSet::new();
        for field in std::mem::take(&mut self.fields).into_iter().chain(changes.fields.iter().cloned()) {
            let mut new = changes.fields.iter().filter(|change| change.name == field.name).peekable();
            match new.peek() {
                None => self.fields.push(field),
                Some(first) if placed.insert(&first.name) => self.fields.extend(new.cloned()),
                Some(_) => {}
            }
        }
        self
    }

    /// Text as a browser sends it: with CRLF line ends, in the form's encoding.
    fn bytes(&self, text: &str) -> Vec<u8> {
        self.charset
            .encode(&text.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\r\n"))
            .0
            .into_owned()
    }

    /// The fields as a query string.
    pub fn query(&self) -> String {
        let escaped = |text| byte_serialize(&self.bytes(text)).collect::<String>();
        self.iter().map(|(name, value)| escaped(name) + "=" + &escaped(value)).collect::<Vec<_>>().join("&")
    }

    /// The fields as `application/x-www-form-urlencoded`.
    pub fn urlencoded(&self) -> Encoded {
        Encoded {
            content_type: HeaderValue::from_static("application/x-www-form-urlencoded"),
            body: self.query().into(),
        }
    }

    pub(super) fn plain_text(&self) -> Encoded {
        let body: Vec<_> = self
            .iter()
            .flat_map(|(name, value)| [name, "=", value, "\n"])
            .flat_map(|text| self.bytes(text))
            .collect();
        Encoded { content_type: HeaderValue::from_static("text/plain"), body: body.into() }
    }

    /// The fields as `multipart/form-data`. Equal forms give equal bytes, so that a duplicate filter
    /// or a cache knows them again.
    pub fn multipart(&self) -> Encoded {
        let parts: Vec<_> = self.fields.iter().map(|field| self.part(field)).collect();
        let mut boundary = String::from("----FormBoundary7d1f0c9a4be85326");
        while parts.iter().any(|part| memchr::memmem::find(part, boundary.as_bytes()).is_some()) {
            boundary = format!("----FormBoundary{:016x}", RandomState::new().hash_one(&boundary));
        }
        let mut body = Vec::new();
        for part in &parts {
            [b"--", boundary.as_bytes(), b"\r\n", part, b"\r\n"]
                .iter()
                .for_each(|piece| body.extend_from_slice(piece));
        }
        body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
        let content_type = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"));
        Encoded {
            content_type: content_type.unwrap_or(HeaderValue::from_static(OCTET_STREAM)),
            body: body.into(),
        }
    }

    fn part(&self, field: &Field) -> Vec<u8> {
        let mut part = b"Content-Disposition: form-data".to_vec();
        let file_name = field.file.as_ref().map(|_| ("filename", &field.value));
        for (key, text) in [("name", &field.name)].into_iter().chain(file_name) {
            part.extend_from_slice(format!("; {key}=\"").as_bytes());
            for byte in self.bytes(text) {
                match byte {
                    b'"' | b'\r' | b'\n' => part.extend_from_slice(format!("%{byte:02X}").as_bytes()),
                    _ => part.push(byte),
                }
            }
            part.push(b'"');
        }
        let Some((media_type, content)) = &field.file else {
            return [&part, &b"\r\n\r\n"[..], &self.bytes(&field.value)].concat();
        };
        let is_valid = !media_type.is_empty() && media_type.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let media_type = if is_valid { media_type } else { OCTET_STREAM };
        [&part, format!("\r\nContent-Type: {media_type}\r\n\r\n").as_bytes(), content].concat()
    }
}

impl Default for FormData {
    fn default() -> Self {
        Self::new()
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for FormData {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        fields.into_iter().fold(Self::new(), |form, (name, value)| form.field(name, value))
    }
}

/// Shows the names alone, since a value may be a password.
impl std::fmt::Debug for FormData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
