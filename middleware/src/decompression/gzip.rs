//! gzip's framing around deflate. The libraries report a bad trailer and a cut stream as one error, and
//! we must tell them apart.

use std::{cell::RefCell, io};

use bytes::Bytes;
use flate2::{Crc, Decompress};

use super::decoder::{Step, inflate};

/// Inflates a body that is exactly one sound gzip member of modest size.
pub(super) fn inflate_whole(input: &[u8]) -> Option<Bytes> {
    thread_local!(static INFLATER: RefCell<libdeflater::Decompressor> = RefCell::default());
    let trailer = input.last_chunk::<8>()?;
    let size = u32::from_le_bytes(*trailer.last_chunk()?) as usize;
    // The library stops after one member, so a body that may hold a second takes the other way.
    if size > 8 << 20 || memchr::memmem::find(&input[1..], &[Gzip::MAGIC[0], Gzip::MAGIC[1], 8]).is_some() {
        return None;
    }
    let mut output = vec![0; size];
    let written = INFLATER.with_borrow_mut(|inflater| inflater.gzip_decompress(input, &mut output)).ok()?;
    (written == size).then(|| output.into())
}

#[derive(Default)]
pub(super) struct Gzip {
    member: Option<(Decompress, Crc)>,
    /// The trailer so far, once the member's data has ended.
    trailer: Option<Vec<u8>>,
    earlier_bad_trailer: bool,
}

impl Gzip {
    pub(super) const MAGIC: [u8; 2] = [0x1f, 0x8b];

    pub(super) fn step(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<Step> {
        match (&mut self.member, &mut self.trailer) {
            (None, _) => {
                let read = header_length(input)?;
                self.member = read.map(|_| (Decompress::new(false), Crc::new()));
                Ok(Step { read: read.unwrap_or(0), ..Step::default() })
            }
            (Some((inflater, crc)), None) => {
                let step = inflate(inflater, input, output)?;
                crc.update(&output[..step.written]);
                self.trailer = step.whole.then(Vec::new);
                Ok(step)
            }
            (Some(_), Some(trailer)) => {
                let read = input.len().min(8 - trailer.len());
                trailer.extend_from_slice(&input[..read]);
                Ok(Step { read, written: 0, whole: true })
            }
        }
    }

    /// Whether `rest` holds more of the trailer, or starts another member.
    pub(super) fn continues(&mut self, rest: &[u8]) -> bool {
        if self.trailer.as_ref().is_some_and(|trailer| trailer.len() < 8) {
            return true;
        }
        if rest.starts_with(&Self::MAGIC) {
            *self = Self { earlier_bad_trailer: self.has_bad_trailer(), ..Self::default() };
        }
        self.member.is_none()
    }

    pub(super) fn has_bad_trailer(&self) -> bool {
        let expected =
            self.member.as_ref().map(|(_, crc)| [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat());
        self.earlier_bad_trailer || self.trailer != expected
    }
}

/// The length of the member header at the start of `input`, or `None` if it is not all there yet.
fn header_length(input: &[u8]) -> io::Result<Option<usize>> {
    if !input.iter().zip(Gzip::MAGIC.iter().chain(&[8])).all(|(got, expected)| got == expected) {
        return Err(io::Error::other("it does not start with gzip's magic bytes"));
    }
    let measure = || {
        let (flags, mut end) = (*input.get(3)?, 10);
        if flags & 4 != 0 {
            end += 2 + usize::from(u16::from_le_bytes(*input.get(end..)?.first_chunk()?));
        }
        for text_field in [8, 16] {
            if flags & text_field != 0 {
                end += memchr::memchr(0, input.get(end..)?)? + 1;
            }
        }
        Some(end + usize::from(flags & 2)).filter(|end| *end <= input.len())
    };
    match measure() {
        None if input.len() > 128 << 10 => Err(io::Error::other("its header is over 128 KB")),
        length => Ok(length),
    }
}
