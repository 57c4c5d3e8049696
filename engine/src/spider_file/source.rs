//! A TOML file, and errors that point into it.

use std::{
    fmt,
    fs::File,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::Error;

const MOST_BYTES: u64 = 64 << 20;

/// The UTF-8 of what a byte order mark says. With no mark, the bytes are left as they are.
pub(super) fn decoded<R: Read>(bytes: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub(super) const NOT_UTF8: &str = "this line is not UTF-8; save the file as UTF-8";

pub(super) struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    pub(super) fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.replace("\r\n", "\n").replace('\r', "\n") }
    }

    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let length = File::open(path)
            .and_then(|file| decoded(file).take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::config(format_args!("cannot read {}", path.display()), cause))?;
        if length as u64 > MOST_BYTES {
            return Err(Error::config(path.display(), "it is over 64 MiB; put URLs in a `start_urls_file`"));
        }
        let source = Self::new(path, &String::from_utf8_lossy(&bytes));
        match str::from_utf8(&bytes)
            .err()
            .and_then(|_| source.text.find('\u{fffd}'))
            .or(source.text.find('\0'))
        {
            Some(at) => Err(source.error(Some(at..at), NOT_UTF8)),
            None => Ok(source),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // The parser's own message quotes the line, which may hold a password.
        toml::from_str(&self.text).map_err(|error| {
            let line = error.span().and_then(|span| self.text.lines().nth(self.line(span.start) - 1));
            let has = |marks: &[char]| line.is_some_and(|line| line.contains(marks));
            let hint = match error.message() {
                message if message.contains("escape") => {
                    "; write a pattern or a Windows path in 'single quotes'"
                }
                _ if has(&['\u{a0}']) => "; this line has a no-break space",
                _ if has(&['“', '”', '‘', '’']) => "; this line has curly quotes",
                _ => "",
            };
            self.error(error.span(), format_args!("{}{hint}", error.message().trim_end()))
        })
    }

    pub(super) fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    pub(super) fn error(&self, span: Option<Range<usize>>, cause: impl fmt::Display) -> Error {
        match span {
            Some(span) => {
                Error::config(format_args!("{}:{}", self.path.display(), self.line(span.start)), cause)
            }
            None => Error::config(self.path.display(), cause),
        }
    }

    /// Gives an error the place of the value that it is about.
    pub(super) fn check<T>(
        &self,
        value: &Spanned<impl Sized>,
        result: Result<T, impl fmt::Display>,
    ) -> Result<T, Error> {
        result.map_err(|cause| self.error(Some(value.span()), cause))
    }
}
