//! Stacked decoders that give their output a bounded piece at a time.

use std::io;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, reader::StandardAlloc};
use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{DParameter, Operation};

use super::gzip::Gzip;
use crate::{Error, ErrorKind};

const PIECE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let names = [
            ("gzip", Self::Gzip),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
            ("deflate", Self::Deflate),
            ("x-gzip", Self::Gzip),
        ];
        names
            .into_iter()
            .find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()))
            .map(|(_, coding)| coding)
    }
}

/// What one call to a decoder did.
#[derive(Default)]
pub(super) struct Step {
    pub(super) read: usize,
    pub(super) written: usize,
    /// Whether the input could end here with nothing lost.
    pub(super) whole: bool,
}

enum Decoder {
    Gzip(Gzip),
    Deflate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(zstd::stream::raw::Decoder<'static>),
}

impl Decoder {
    /// `start` is the first two bytes, unless the input is shorter.
    fn new(coding: Coding, start: &[u8]) -> io::Result<Self> {
        let is_zlib = matches!(*start, [first, second, ..] if first & 0x8f == 8 && u16::from_be_bytes([first, second]) % 31 == 0);
        Ok(match coding {
            // Servers mix these two names up, and the first bytes tell them apart.
            Coding::Gzip | Coding::Deflate if is_zlib => Self::Deflate(Decompress::new(true)),
            Coding::Deflate if !start.starts_with(&Gzip::MAGIC) => Self::Deflate(Decompress::new(false)),
            Coding::Gzip | Coding::Deflate => Self::Gzip(Gzip::default()),
            Coding::Brotli => {
                let alloc = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            Coding::Zstd => {
                let mut decoder = zstd::stream::raw::Decoder::new()?;
                decoder.set_parameter(DParameter::WindowLogMax(27))?;
                Self::Zstd(decoder)
            }
        })
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<Step> {
        match self {
            Self::Gzip(gzip) => gzip.step(input, output),
            Self::Deflate(inflater) => inflate(inflater, input, output),
            Self::Brotli(state) => {
                let (mut step, mut available, mut room) = (Step::default(), input.len(), output.len());
                let result = BrotliDecompressStream(
                    &mut available,
                    &mut step.read,
                    input,
                    &mut room,
                    &mut step.written,
                    output,
                    &mut 0,
                    state,
                );
                match result {
                    BrotliResult::ResultFailure => Err(io::Error::other("invalid brotli data")),
                    result => Ok(Step { whole: matches!(result, BrotliResult::ResultSuccess), ..step }),
                }
            }
            Self::Zstd(decoder) => {
                let status = decoder.run_on_buffers(input, output)?;
                Ok(Step {
                    read: status.bytes_read,
                    written: status.bytes_written,
                    whole: status.remaining == 0,
                })
            }
        }
    }

    /// Whether `rest`, which follows a whole stream, starts another rather than being stray bytes.
    fn continues(&mut self, rest: &[u8]) -> bool {
        match self {
            Self::Gzip(gzip) => gzip.continues(rest),
            Self::Zstd(_) => matches!(rest, [0x28, 0xb5, ..] | [0x50..=0x5f, 0x2a, ..]),
            Self::Deflate(_) | Self::Brotli(_) => false,
        }
    }
}

pub(super) fn inflate(inflater: &mut Decompress, input: &[u8], output: &mut [u8]) -> io::Result<Step> {
    let before = (inflater.total_in(), inflater.total_out());
    let status = inflater.decompress(input, output, FlushDecompress::None)?;
    let (read, written) =
        ((inflater.total_in() - before.0) as usize, (inflater.total_out() - before.1) as usize);
    Ok(Step { read, written, whole: status == Status::StreamEnd })
}

struct Stage {
    coding: Coding,
    decoder: Option<Decoder>,
    input: Bytes,
    whole: bool,
    /// Whether the stream is over, and the rest of the input is to be thrown away.
    stray: bool,
}

impl Stage {
    fn feed(&mut self, more: Bytes) {
        if !self.stray {
            self.input =
                if self.input.is_empty() { more } else { [&self.input[..], &more[..]].concat().into() };
        }
    }

    /// The next piece of output, or `None` if that needs more input. `ended` says that none will come.
    fn pull(&mut self, ended: bool) -> Result<Option<Bytes>, Error> {
        let corrupt = |cause| {
            Error::new(ErrorKind::Decode, format!("the body is not valid {:?}", self.coding)).caused_by(cause)
        };
        let mut output = Vec::new();
        loop {
            let at_boundary = self.whole || self.decoder.is_none();
            if self.stray || at_boundary && self.input.len() < if ended { 1 } else { 2 } {
                return Ok(None);
            }
            let decoder = match &mut self.decoder {
                Some(decoder) => decoder,
                empty => empty.insert(Decoder::new(self.coding, &self.input).map_err(corrupt)?),
            };
            if self.whole && !decoder.continues(&self.input) {
                (self.stray, self.input) = (true, Bytes::new());
                return Ok(None);
            }
            output.resize(PIECE, 0);
            let step = decoder.step(&self.input, &mut output).map_err(corrupt)?;
            self.input.advance(step.read);
            self.whole = step.whole;
            if step.written > 0 {
                output.truncate(step.written);
                output.shrink_to_fit();
                return Ok(Some(output.into()));
            }
            if step.read == 0 && ended && !self.whole {
                return Err(Error::new(
                    ErrorKind::DataLoss,
                    format!("the {:?} stream ended early", self.coding),
                ));
            }
            if step.read == 0 {
                return Ok(None);
            }
        }
    }
}

/// The decoders of one body, outermost coding first.
pub(super) struct Chain {
    stages: Vec<Stage>,
    ended: bool,
}

impl Chain {
    pub(super) fn new(codings: &[Coding]) -> Self {
        let stage =
            |&coding| Stage { coding, decoder: None, input: Bytes::new(), whole: false, stray: false };
        Self { stages: codings.iter().map(stage).collect(), ended: false }
    }

    pub(super) fn feed(&mut self, input: Bytes, last: bool) {
        self.ended = last;
        if let Some(first) = self.stages.first_mut() {
            first.feed(input);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(super) fn has_bad_trailer(&self) -> bool {
        self.stages
            .iter()
            .any(|stage| matches!(&stage.decoder, Some(Decoder::Gzip(gzip)) if gzip.has_bad_trailer()))
    }

    /// The next piece of output, or `None` if the input so far holds no more.
    pub(super) fn pull(&mut self) -> Result<Option<Bytes>, Error> {
        /// Pieces that an inner coding may swallow without output. A bomb could otherwise spin unmeasured.
        const MOST_SILENT: usize = 256;
        fn pull(stages: &mut [Stage], ended: bool, silent: &mut usize) -> Result<Option<Bytes>, Error> {
            let Some((last, before)) = stages.split_last_mut() else { return Ok(None) };
            loop {
                if let Some(output) = last.pull(false)? {
                    return Ok(Some(output));
                }
                *silent += 1;
                match pull(before, ended, silent)? {
                    Some(_) if *silent > MOST_SILENT => {
                        return Err(Error::new(ErrorKind::Decode, "the body decodes to nothing but padding"));
                    }
                    Some(more) => last.feed(more),
                    None if ended => return last.pull(true),
                    None => return Ok(None),
                }
            }
        }
        pull(&mut self.stages, self.ended, &mut 0)
    }
}
