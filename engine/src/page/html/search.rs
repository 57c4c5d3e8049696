//! Searches for the end of a short run of bytes. They are inlined, unlike `memchr`, whose dispatch
//! costs more than the search when the answer is in the first sixteen bytes.

use wide::u8x16;

const LANES: usize = 16;

/// The first position from `at` whose lane `hits` sets, or the end of `bytes`.
#[inline(always)]
fn first(bytes: &[u8], mut at: usize, hits: impl Fn(u8x16) -> u8x16) -> usize {
    while let Some(chunk) = bytes.get(at..at + LANES).and_then(<[u8]>::first_chunk) {
        let mask = hits(u8x16::from_array(*chunk)).to_bitmask();
        if mask != 0 {
            return at + mask.trailing_zeros() as usize;
        }
        at += LANES;
    }
    bytes.len().min(at + hits(tail(bytes, at)).to_bitmask().trailing_zeros() as usize)
}

#[cold]
fn tail(bytes: &[u8], at: usize) -> u8x16 {
    let rest = bytes.get(at..).unwrap_or_default();
    let mut chunk = [0; LANES];
    chunk[..rest.len()].copy_from_slice(rest);
    u8x16::from_array(chunk)
}

#[inline(always)]
fn equal(chunk: u8x16, byte: u8) -> u8x16 {
    chunk.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
pub(super) fn byte(bytes: &[u8], mut at: usize, wanted: u8) -> usize {
    // Texts and values vary in length, and a wider step mispredicts the loop's end less often.
    while let Some(block) = bytes.get(at..at + 2 * LANES) {
        let mask = |at| equal(load(block, at), wanted).to_bitmask();
        match mask(0) | mask(LANES) << LANES {
            0 => at += 2 * LANES,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    first(bytes, at, |chunk| equal(chunk, wanted))
}

/// The first of `stops`, or of the bytes up to the space, which include all whitespace.
#[inline(always)]
pub(super) fn blank_or<const N: usize>(bytes: &[u8], at: usize, stops: [u8; N]) -> usize {
    first(bytes, at, |chunk| {
        let blank = chunk.min(u8x16::splat(b' ')).simd_eq(chunk);
        stops.iter().fold(blank, |hits, &stop| hits | equal(chunk, stop))
    })
}

/// The first of `stops` or whitespace.
#[inline(always)]
pub(super) fn space_or<const N: usize>(bytes: &[u8], mut at: usize, stops: [u8; N]) -> usize {
    loop {
        at = blank_or(bytes, at, stops);
        match bytes.get(at) {
            Some(&found) if found < b' ' && !found.is_ascii_whitespace() => at += 1,
            _ => return at,
        }
    }
}

#[inline(always)]
pub(super) fn past_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(u8::is_ascii_whitespace) {
        at += 1;
    }
    at
}

/// Whether `bytes[start..end]` holds an `&`, a carriage return or a NUL.
#[inline(always)]
pub(super) fn any_escape(bytes: &[u8], start: usize, end: usize) -> bool {
    let mut at = start;
    while at < end {
        let chunk = load(bytes, at);
        let mask = (equal(chunk, b'&') | equal(chunk, b'\r') | equal(chunk, 0)).to_bitmask();
        if mask != 0 {
            return at + (mask.trailing_zeros() as usize) < end;
        }
        at += LANES;
    }
    false
}

#[inline(always)]
fn load(bytes: &[u8], at: usize) -> u8x16 {
    let chunk = bytes.get(at..at + LANES).and_then(<[u8]>::first_chunk);
    chunk.map_or_else(|| tail(bytes, at), |chunk| u8x16::from_array(*chunk))
}
