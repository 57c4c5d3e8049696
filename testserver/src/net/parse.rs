//! Reading one HTTP/1 request, and keeping whatever came of one that cannot be read.

use std::{io, mem::MaybeUninit, ops::Range};

use bytes::Buf;
use httparse::Status;

use super::wire::Wire;
use crate::record::request::Message;

pub(super) const MAX_HEAD: usize = 256 << 10;
const MAX_HEADERS: usize = 512;
/// The largest body, chunk headers included.
pub(super) const MAX_BODY: usize = 64 << 20;
/// The longest line of a chunk's header or of a trailer.
const MAX_LINE: usize = 8 << 10;

/// Why a request is turned away, and with which status.
pub(super) struct Refusal(pub(super) u16, pub(super) String);

impl Refusal {
    fn malformed(cause: impl std::fmt::Display) -> Self {
        Self(400, format!("malformed request: {cause}"))
    }

    pub(super) fn body_too_large() -> Self {
        Self(413, format!("the request's body is over {} MiB", MAX_BODY >> 20))
    }

    fn head_too_large() -> Self {
        Self(431, format!("the request's head is over {} KiB or {MAX_HEADERS} headers", MAX_HEAD >> 10))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self(
            if error.kind() == io::ErrorKind::TimedOut { 408 } else { 400 },
            format!("half-sent request: {error}"),
        )
    }
}

/// Reads the next request, with the status to refuse it with if it has a problem. `None` if the client
/// closes the connection instead.
pub(super) async fn read(wire: &mut Wire) -> Option<(Message, Option<u16>)> {
    // Empty lines between requests belong to neither.
    loop {
        let blank = wire.buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        wire.buffer.advance(blank);
        if !wire.buffer.is_empty() {
            break;
        }
        wire.fill().await.ok().filter(|more| *more)?;
    }
    let mut message = Message::default();
    let (length, refusal) = match read_into(wire, &mut message).await {
        Ok(length) => (length, None),
        Err(Refusal(status, problem)) => {
            message.problem = Some(problem);
            (wire.buffer.len(), Some(status))
        }
    };
    message.raw.extend_from_slice(&wire.buffer[message.raw.len()..length]);
    wire.buffer.advance(length);
    if length > MAX_HEAD {
        // Do not hold a large upload's buffer for the life of the connection.
        wire.buffer = wire.buffer[..].into();
    }
    Some((message, refusal))
}

/// Parses the bytes of a request that has been read once already, and was sound and not chunked.
pub(crate) fn again(raw: Vec<u8>) -> Message {
    let mut message = Message::default();
    let _ = parse_head(&raw, &mut message);
    Message { raw, ..message }
}

/// Leaves the request in the wire's buffer and only its head in `message.raw`. Returns its length.
async fn read_into(wire: &mut Wire, message: &mut Message) -> Result<usize, Refusal> {
    let mut seen = 0usize;
    loop {
        // A long head is parsed again only once it may be whole, so the time stays linear.
        let fresh = &wire.buffer[seen.saturating_sub(2)..];
        let may_be_whole =
            || [&b"\n\r\n"[..], b"\n\n"].iter().any(|end| memchr::memmem::find(fresh, end).is_some());
        if (seen < 4096 || may_be_whole()) && parse_head(&wire.buffer, message)? {
            break;
        }
        seen = wire.buffer.len();
        if seen > MAX_HEAD {
            return Err(Refusal::head_too_large());
        }
        wire.fill_more().await?;
    }
    let length = body_length(message)?;
    if length != Some(0)
        && wire.buffer.len() == message.head_len
        && message.has_token("expect", "100-continue")
    {
        wire.send(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
    }
    match length {
        Some(length) => {
            wire.fill_to(message.head_len + length).await?;
            Ok(message.head_len + length)
        }
        None => read_chunks(wire, message.head_len, message.decoded.insert(Vec::new())).await,
    }
}

/// Returns false if the head is not whole yet.
fn parse_head(bytes: &[u8], message: &mut Message) -> Result<bool, Refusal> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut []);
    let status = head.parse_with_uninit_headers(bytes, &mut headers);
    head.method.unwrap_or_default().clone_into(&mut message.method);
    head.path.unwrap_or_default().clone_into(&mut message.target);
    let length = match status {
        Ok(Status::Partial) => return Ok(false),
        Ok(Status::Complete(length)) if length <= MAX_HEAD => length,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(Refusal::head_too_large()),
        Err(error) => return Err(Refusal::malformed(error)),
    };
    let place = |part: &[u8]| -> Range<usize> {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - bytes.as_ptr().addr() };
        start..start + part.len()
    };
    message.version = if head.version == Some(0) { "HTTP/1.0" } else { "HTTP/1.1" };
    message.headers =
        head.headers.iter().map(|header| (place(header.name.as_bytes()), place(header.value))).collect();
    message.raw = bytes[..length].to_vec();
    message.head_len = length;
    Ok(true)
}

/// The declared length, or `None` for a chunked body.
fn body_length(message: &Message) -> Result<Option<usize>, Refusal> {
    if message.header_values("transfer-encoding").next().is_some() {
        return match message.has_token("transfer-encoding", "chunked") {
            true => Ok(None),
            false => Err(Refusal::malformed("Transfer-Encoding is not chunked")),
        };
    }
    let mut values = message.header_values("content-length");
    let Some(first) = values.next() else { return Ok(Some(0)) };
    if first.is_empty() || !first.iter().all(u8::is_ascii_digit) || values.any(|other| other != first) {
        return Err(Refusal::malformed("Content-Length is not one number"));
    }
    let length = str::from_utf8(first).ok().and_then(|digits| digits.parse().ok());
    length.filter(|length| *length <= MAX_BODY).map(Some).ok_or_else(Refusal::body_too_large)
}

/// Returns where the chunks that begin at `start` end.
async fn read_chunks(wire: &mut Wire, start: usize, body: &mut Vec<u8>) -> Result<usize, Refusal> {
    let mut at = start;
    let within_limit = |end: u64| match end.saturating_sub(start as u64) <= MAX_BODY as u64 {
        true => Ok(end as usize),
        false => Err(Refusal::body_too_large()),
    };
    loop {
        let data = read_line(wire, at).await?;
        let Ok(Status::Complete((_, size))) = httparse::parse_chunk_size(&wire.buffer[at..data]) else {
            return Err(Refusal::malformed("invalid chunk size"));
        };
        at = within_limit(size.saturating_add(data as u64))?;
        if size == 0 {
            break;
        }
        wire.fill_to(at + 2).await?;
        if wire.buffer[at..at + 2] != *b"\r\n" {
            return Err(Refusal::malformed("a chunk is longer than its size"));
        }
        body.extend_from_slice(&wire.buffer[data..at]);
        at += 2;
    }
    // Trailers, up to an empty line.
    loop {
        let end = within_limit(read_line(wire, at).await? as u64)?;
        if wire.buffer[at..end].trim_ascii().is_empty() {
            return Ok(end);
        }
        at = end;
    }
}

/// Returns where the line that begins at `start` ends.
async fn read_line(wire: &mut Wire, start: usize) -> Result<usize, Refusal> {
    loop {
        let line = &wire.buffer[start..wire.buffer.len().min(start + MAX_LINE)];
        if let Some(found) = memchr::memchr(b'\n', line) {
            return Ok(start + found + 1);
        }
        if line.len() == MAX_LINE {
            return Err(Refusal::malformed(format_args!(
                "a chunk's header or a trailer is over {} KiB",
                MAX_LINE >> 10
            )));
        }
        wire.fill_more().await?;
    }
}
