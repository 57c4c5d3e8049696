//! A list's file as numbered lines, read only as fast as a crawl takes them.

use std::{
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use futures_util::{Stream, stream};

use super::source::decoded;
use crate::Error;

const LONGEST_LINE: usize = 64 << 20;

/// A file or standard input, as numbered lines.
pub(super) struct Input {
    pub(super) name: String,
    pub(super) bytes: Box<dyn BufRead + Send>,
    pub(super) line: u64,
    after_cr: bool,
}

pub(super) fn at(name: &str, line: u64, cause: impl fmt::Display) -> Error {
    Error::config(format_args!("{name}:{line}"), cause)
}

impl Input {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let (name, bytes): (_, Box<dyn Read + Send>) = match path.to_str() {
            Some("-") => ("standard input".into(), Box::new(io::stdin())),
            _ => {
                let cannot = |cause| Error::config(format_args!("cannot read {}", path.display()), cause);
                (path.display().to_string(), Box::new(File::open(path).map_err(cannot)?))
            }
        };
        Ok(Self { name, bytes: Box::new(BufReader::new(decoded(bytes))), line: 0, after_cr: false })
    }

    /// The next line with its end, which is a CR or an LF. Of a CRLF, the LF is skipped.
    pub(super) fn next_line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let has_end = |line: &[u8]| matches!(line.last(), Some(b'\r' | b'\n'));
        let mut line = Vec::new();
        self.line += 1;
        while !has_end(&line) {
            let bytes = self.bytes.fill_buf().map_err(|cause| at(&self.name, self.line, cause))?;
            if bytes.is_empty() {
                break;
            }
            let start = usize::from(std::mem::take(&mut self.after_cr) && bytes[0] == b'\n');
            let end = memchr::memchr2(b'\r', b'\n', &bytes[start..]).map_or(bytes.len(), |at| start + at + 1);
            line.extend_from_slice(&bytes[start..end]);
            self.bytes.consume(end);
            if line.len() > LONGEST_LINE + usize::from(has_end(&line)) {
                return Err(self.error("the line is over 64 MiB"));
            }
        }
        self.after_cr = line.ends_with(b"\r");
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    pub(super) fn error(&self, cause: impl fmt::Display) -> Error {
        at(&self.name, self.line, cause)
    }
}

/// Runs a blocking iterator on a thread of its own, a bounded way ahead of its reader.
pub(super) fn in_background<T: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
) -> impl Stream<Item = T> + Send {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1024);
    std::thread::spawn(move || items.into_iter().try_for_each(|item| sender.blocking_send(item).ok()));
    stream::poll_fn(move |cx| receiver.poll_recv(cx))
}
