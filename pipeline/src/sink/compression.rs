//! Compression of whole feeds.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
};

use crate::error::Fallible;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The compression that a name ends with, and the name without it.
    pub(crate) fn strip(name: &str) -> (Self, &str) {
        match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_ascii_lowercase())) {
            Some((stem, extension)) if extension == "gz" => (Self::Gzip, stem),
            Some((stem, extension)) if extension == "zst" || extension == "zstd" => (Self::Zstd, stem),
            _ => (Self::None, name),
        }
    }

    pub(crate) fn read(self, path: &Path) -> Fallible<impl BufRead + use<>> {
        let file = File::open(path)?;
        let reader: Box<dyn Read> = match self {
            Self::None => Box::new(file),
            #[cfg(feature = "gzip")]
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            #[cfg(feature = "zstd")]
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => return Err(self.missing()),
        };
        Ok(BufReader::with_capacity(64 << 10, reader))
    }

    /// Compresses what `fill` writes into `out`.
    pub(crate) fn write(
        self,
        out: &mut (dyn Write + Send),
        fill: impl FnOnce(&mut Buffered<'_>) -> Fallible,
    ) -> Fallible {
        let buffered = |out: &mut (dyn Write + Send)| -> Fallible {
            let mut out: Buffered<'_> = BufWriter::with_capacity(128 << 10, out);
            fill(&mut out)?;
            Ok(out.flush()?)
        };
        match self {
            Self::None => buffered(out)?,
            #[cfg(feature = "gzip")]
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(&mut *out, flate2::Compression::default());
                buffered(&mut encoder)?;
                encoder.finish()?;
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(&mut *out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                buffered(&mut encoder)?;
                encoder.finish()?;
            }
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => return Err(self.missing()),
        }
        Ok(out.flush()?)
    }

    fn missing(self) -> crate::BoxError {
        crate::error::needs_feature(if self == Self::Gzip { "gzip" } else { "zstd" })
    }
}

pub(crate) type Buffered<'a> = BufWriter<&'a mut (dyn Write + Send)>;
