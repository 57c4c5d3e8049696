//! httpbin's generated bodies.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE, Engine};

use super::{Answer, echo, param, seconds, valid_status};
use crate::{Reply, Request};

// Larger sizes are cut to these, as in httpbin.
const MAX_BYTES: u64 = 100 << 10;
const MAX_DRIP_BYTES: u64 = 10 << 20;
const MAX_LINES: u64 = 100;
const MAX_LINKS: u64 = 200;
/// The longest `duration` or `delay` parameter. httpbin has no limit; we refuse more.
const MAX_SECONDS: f64 = 600.0;

fn binary(body: impl Into<Vec<u8>>) -> Reply {
    Reply::ok().content_type("application/octet-stream").body(body)
}

fn time_param(request: &Request, name: &str, default: f64) -> Result<Duration, String> {
    seconds(name, param(request, name)?.unwrap_or(default), MAX_SECONDS)
}

/// Spreads a body over `duration`, in pieces no closer together than timers can manage.
fn spread(reply: Reply, size: u64, least_piece: u64, duration: Duration) -> Reply {
    let piece = size.div_ceil((duration.as_millis() as u64 / 20).max(1)).max(least_piece).min(size);
    // Timers round up to a millisecond, which over many pieces would add up.
    reply.trickle(piece as usize, Duration::from_millis(duration.as_millis() as u64 * piece / size))
}

fn chunk_size(request: &Request) -> Result<u64, String> {
    Ok(param::<i64>(request, "chunk_size")?.map_or(10 << 10, |size| size.max(1).unsigned_abs()))
}

pub(super) fn drip(request: &Request) -> Answer {
    let Ok(size @ 1..) = u64::try_from(param::<i64>(request, "numbytes")?.unwrap_or(10)) else {
        return Ok(Reply::text("number of bytes must be positive").with_status(400));
    };
    let size = size.min(MAX_DRIP_BYTES);
    let reply = binary("*").repeat(size).with_status(valid_status(param(request, "code")?.unwrap_or(200))?);
    Ok(spread(reply, size, 1, time_param(request, "duration", 2.0)?)
        .delay(time_param(request, "delay", 0.0)?))
}

/// With a seed, the very bytes that Python's `random.randint(0, 255)` gives.
pub(super) fn bytes(request: &Request, size: u64) -> Answer {
    let seed = param::<i64>(request, "seed")?.map_or_else(|| fastrand::u64(..), i64::unsigned_abs);
    let key = [seed as u32, (seed >> 32) as u32];
    let mut twister = rand_mt::Mt::new_with_key(key.into_iter().take(if key[1] == 0 { 1 } else { 2 }));
    let bytes =
        std::iter::repeat_with(|| twister.next_u32() >> 23).filter_map(|bits| u8::try_from(bits).ok());
    Ok(binary(bytes.take(size.min(MAX_BYTES) as usize).collect::<Vec<_>>()))
}

pub(super) fn stream_bytes(request: &Request, size: u64) -> Answer {
    Ok(bytes(request, size)?.chunked().trickle(chunk_size(request)? as usize, Duration::ZERO))
}

pub(super) fn stream(request: &Request, lines: u64) -> Reply {
    let mut fields = echo::basics(request);
    let mut line = |id: u64| {
        fields["id"] = id.into();
        echo::ascii(&format!("{fields}\n"))
    };
    let piece = line(0).len();
    Reply::json((0..lines.min(MAX_LINES)).map(line).collect::<String>())
        .chunked()
        .trickle(piece, Duration::ZERO)
}

pub(super) fn range(request: &Request, size: u64) -> Answer {
    let tagged = |reply: Reply| reply.header("ETag", format!("range{size}")).header("Accept-Ranges", "bytes");
    if !(1..=MAX_BYTES).contains(&size) {
        return Ok(tagged(
            Reply::text(format!("number of bytes must be in the range (0, {MAX_BYTES}]")).with_status(404),
        ));
    }
    let bounds = request.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let (first, last) = match bounds.map(|(first, last)| (first.trim().parse(), last.trim().parse())) {
        Some((Ok(first), last)) => (first, last.unwrap_or(size - 1)),
        Some((Err(_), Ok(suffix))) => (size.saturating_sub(suffix), size - 1),
        _ => (0, size - 1),
    };
    if first > last || last >= size {
        return Ok(
            tagged(Reply::text("").with_status(416)).header("Content-Range", format!("bytes */{size}"))
        );
    }
    let length = last - first + 1;
    let reply = tagged(binary((first..=last).map(|at| b'a' + (at % 26) as u8).collect::<Vec<_>>()))
        .with_status(if length == size { 200 } else { 206 })
        .header("Content-Range", format!("bytes {first}-{last}/{size}"));
    let duration = time_param(request, "duration", 0.0)?.mul_f64(length as f64 / size as f64);
    Ok(spread(reply, length, chunk_size(request)?, duration))
}

pub(super) fn base64(text: &str) -> Reply {
    let decoded = BASE64_URL_SAFE.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    // httpbin calls this HTML, which would let a link run a script on the server's origin.
    Reply::text(decoded.as_deref().unwrap_or("Incorrect Base64 data try: SFRUUEJJTiBpcyBhd2Vzb21l"))
}

/// A random UUID, version 4.
pub(super) fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub(super) fn links(count: u64, this: u64) -> Reply {
    let count = count.clamp(1, MAX_LINKS);
    let link =
        |to| if to == this { format!("{to} ") } else { format!("<a href='/links/{count}/{to}'>{to}</a> ") };
    let links: String = (0..count).map(link).collect();
    Reply::html(format!("<html><head><title>Links</title></head><body>{links}</body></html>"))
}
