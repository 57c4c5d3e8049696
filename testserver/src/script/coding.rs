//! Content codings.

use std::io::{self, Write};

use crate::Reply;

/// A content coding.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Coding {
    /// `gzip`.
    #[cfg(feature = "gzip")]
    Gzip,
    /// `deflate`, in its zlib wrapper.
    #[cfg(feature = "gzip")]
    Deflate,
    /// `deflate` with no wrapper, as some servers wrongly send it.
    #[cfg(feature = "gzip")]
    RawDeflate,
    /// `br`.
    #[cfg(feature = "brotli")]
    Brotli,
    /// `zstd`.
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Coding {
    /// Compresses bytes, for a body with no `Content-Encoding`, such as a `.xml.gz` file.
    pub fn encode(self, bytes: impl AsRef<[u8]>) -> Vec<u8> {
        self.encode_copies(bytes.as_ref(), 1)
    }

    fn encode_copies(self, bytes: &[u8], copies: u64) -> Vec<u8> {
        let copies = if bytes.is_empty() { 1 } else { copies };
        // Small bodies are fed in batches: an encoder's cost is mostly per call.
        let per_batch = (65_536 / bytes.len().max(1) as u64).clamp(1, copies.max(1));
        let batch = bytes.repeat(per_batch as usize);
        let feed = |encoder: &mut dyn Write| -> io::Result<()> {
            (0..copies / per_batch).try_for_each(|_| encoder.write_all(&batch))?;
            encoder.write_all(&batch[..(copies % per_batch) as usize * bytes.len()])
        };
        let mut out = Vec::new();
        #[cfg(feature = "gzip")]
        let level = flate2::Compression::default();
        // Each encoder writes its trailer as it is dropped.
        match self {
            #[cfg(feature = "gzip")]
            Self::Gzip => feed(&mut flate2::write::GzEncoder::new(&mut out, level)),
            #[cfg(feature = "gzip")]
            Self::Deflate => feed(&mut flate2::write::ZlibEncoder::new(&mut out, level)),
            #[cfg(feature = "gzip")]
            Self::RawDeflate => feed(&mut flate2::write::DeflateEncoder::new(&mut out, level)),
            #[cfg(feature = "brotli")]
            Self::Brotli => feed(&mut brotli::CompressorWriter::new(&mut out, 4096, 2, 22)),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::Encoder::new(&mut out, 3).and_then(|zstd| feed(&mut zstd.auto_finish())),
        }
        .expect("compressing into memory does not fail");
        out
    }

    fn token(self) -> &'static str {
        match self {
            #[cfg(feature = "gzip")]
            Self::Gzip => "gzip",
            #[cfg(feature = "gzip")]
            Self::Deflate | Self::RawDeflate => "deflate",
            #[cfg(feature = "brotli")]
            Self::Brotli => "br",
            #[cfg(feature = "zstd")]
            Self::Zstd => "zstd",
        }
    }
}

/// Compression.
impl Reply {
    /// Compresses the body and declares it in `Content-Encoding`. A second call adds a second coding.
    ///
    /// After [`repeat`](Self::repeat), all the copies go into one compressed stream, which makes a
    /// decompression bomb. Before it, the compressed stream is what repeats.
    pub fn compress(mut self, coding: Coding) -> Self {
        self.body = coding.encode_copies(&self.body, self.copies.unwrap_or(1)).into();
        self.copies = self.copies.map(|_| 1);
        self.codings.push(coding);
        let tokens: Vec<_> = self.codings.iter().map(|coding| coding.token()).collect();
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(b"content-encoding"));
        self.header("Content-Encoding", tokens.join(", "))
    }
}
