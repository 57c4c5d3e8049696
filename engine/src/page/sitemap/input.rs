//! A sitemap's bytes as UTF-8: unpacked, decoded and held to the limits, a block at a time.

use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Decoder, UTF_8};
use flate2::read::MultiGzDecoder;

use super::SitemapError;
use crate::page::content::in_xml_declaration;

const BLOCK: usize = 32 << 10;
/// The longest tag, text or line, each of which has to be held whole.
const MAX_PIECE: usize = 8 << 20;

pub(super) type Source<'a> = Box<dyn Read + Send + 'a>;

pub(super) struct Input<'a> {
    source: Source<'a>,
    /// `None` once the source has ended.
    decoder: Option<Decoder>,
    text: Cursor<Vec<u8>>,
    size: u64,
    max_size: u64,
    /// The bytes consumed since the reader last finished a piece.
    pub(super) piece: usize,
}

/// The first bytes, and a source that still starts with them. An error is met again when it is read.
fn peek(mut source: Source<'_>) -> (Vec<u8>, Source<'_>) {
    struct Failed(Option<io::Error>);
    impl Read for Failed {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            self.0.take().map_or(Ok(0), Err)
        }
    }
    let mut start = Vec::new();
    let failed = Failed(source.by_ref().take(1024).read_to_end(&mut start).err());
    (start.clone(), Box::new(Cursor::new(start).chain(failed).chain(source)))
}

impl<'a> Input<'a> {
    pub(super) fn new(source: Source<'a>, max_size: u64) -> Self {
        let (mut start, mut source) = peek(source);
        // Some servers compress a `.gz` file again without saying so.
        for _ in 0..2 {
            if start.starts_with(&[0x1F, 0x8B]) {
                (start, source) =
                    peek(Box::new(MultiGzDecoder::new(source.take(max_size.saturating_add(1024)))));
            }
        }
        let decoder = Some(in_xml_declaration(&start).unwrap_or(UTF_8).new_decoder());
        Self { source, decoder, text: Cursor::default(), size: 0, max_size, piece: 0 }
    }

    fn decode_block(&mut self) -> io::Result<()> {
        let mut block = [0; BLOCK];
        let length = self.source.read(&mut block)?;
        self.size += length as u64;
        if self.size > self.max_size {
            return Err(io::Error::other(SitemapError::TooLarge(self.max_size)));
        }
        let mut text = std::mem::take(&mut self.text).into_inner();
        if let Some(decoder) = &mut self.decoder {
            text.resize(decoder.max_utf8_buffer_length(length).unwrap_or_default(), 0);
            let written = decoder.decode_to_utf8(&block[..length], &mut text, length == 0).2;
            text.truncate(written);
        }
        self.text = Cursor::new(text);
        self.decoder.take_if(|_| length == 0);
        Ok(())
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.piece > MAX_PIECE {
            return Err(io::Error::other(SitemapError::Malformed(
                "a tag, a text or a line is over 8 MiB long".into(),
            )));
        }
        while self.text.fill_buf()?.is_empty() && self.decoder.is_some() {
            self.decode_block()?;
        }
        self.text.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.piece += amount;
        self.text.consume(amount);
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
