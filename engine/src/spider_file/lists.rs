//! Lists of URLs and of requests, read only as fast as a crawl takes them.

use std::{
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use futures_util::{Stream, stream};
use serde::de::DeserializeOwned;

use super::source::{NOT_UTF8, decoded};
use crate::{Error, Url};

const LONGEST_LINE: usize = 64 << 20;
/// How many lines of titles and headers may come before the first URL.
const MOST_TITLE_LINES: usize = 100;
const URL_HEADERS: [&str; 7] = ["url", "urls", "start_url", "link", "address", "loc", "website"];

/// A file or standard input, as numbered lines.
struct Input {
    name: String,
    bytes: Box<dyn BufRead + Send>,
    line: u64,
    after_cr: bool,
}

fn at(name: &str, line: u64, cause: impl fmt::Display) -> Error {
    Error::config(format_args!("{name}:{line}"), cause)
}

impl Input {
    fn open(path: &Path) -> Result<Self, Error> {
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
    fn next_line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut line = Vec::new();
        self.line += 1;
        while !matches!(line.last(), Some(b'\r' | b'\n')) {
            let bytes = self.bytes.fill_buf().map_err(|cause| at(&self.name, self.line, cause))?;
            if bytes.is_empty() {
                break;
            }
            let start = usize::from(std::mem::take(&mut self.after_cr) && bytes[0] == b'\n');
            let end = memchr::memchr2(b'\r', b'\n', &bytes[start..]).map_or(bytes.len(), |at| start + at + 1);
            line.extend_from_slice(&bytes[start..end]);
            self.bytes.consume(end);
            if line.len() > LONGEST_LINE {
                return Err(self.error("the line is over 64 MiB"));
            }
        }
        self.after_cr = line.ends_with(b"\r");
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        at(&self.name, self.line, cause)
    }
}

/// Runs a blocking iterator on a thread of its own, a bounded way ahead of its reader.
fn in_background<T: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
) -> impl Stream<Item = T> + Send {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1024);
    std::thread::spawn(move || items.into_iter().try_for_each(|item| sender.blocking_send(item).ok()));
    stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

/// The values of a JSON Lines file, or of standard input for `-`. Blank lines are skipped. A regular file is
/// checked to its end first, so that a bad line stops nothing halfway.
///
/// # Errors
/// If it cannot be read. An error names the line.
pub fn json_lines<T: DeserializeOwned + Send + 'static>(
    path: impl AsRef<Path>,
) -> Result<impl Stream<Item = Result<T, Error>> + Send + 'static, Error> {
    let path = path.as_ref();
    if path.is_file() {
        values::<T>(Input::open(path)?).try_for_each(|value| value.map(drop))?;
    }
    Ok(in_background(values(Input::open(path)?)))
}

fn values<T: DeserializeOwned>(mut input: Input) -> impl Iterator<Item = Result<T, Error>> {
    let mut next = move || {
        while let Some(line) = input.next_line()? {
            let text = str::from_utf8(&line).map_err(|_| input.error(NOT_UTF8))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if !text.is_empty() {
                return serde_json::from_str(text).map(Some).map_err(|cause| {
                    input.error(cause.to_string().replace(" at line 1 column", " at column"))
                });
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

/// The URLs of a file, or of standard input for `-`: one on each line, or a column of a spreadsheet's export.
/// Blank lines and lines that start with `#` are skipped. It waits for the first URL.
///
/// # Errors
/// If it cannot be read, has no URL, or has several columns of them and no header to choose by.
pub fn url_list(
    path: impl AsRef<Path>,
) -> Result<impl Stream<Item = Result<String, Error>> + Send + 'static, Error> {
    let is_table = path.as_ref().extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"));
    let mut input = Input::open(path.as_ref())?;
    let (header, first) = find_first_url(&mut input)?;
    let shown = String::from_utf8_lossy(&first).into_owned();
    // A URL may hold a comma, so a plain list is never split at one.
    let splits = |delimiter: &u8| {
        let row = cells(&shown, *delimiter).len();
        header
            .as_ref()
            .map_or(if is_table { row } else { 1 }, |header| cells(header, *delimiter).len().min(row))
    };
    let delimiter = b"|,;\t".iter().copied().max_by_key(splits).unwrap_or(b'\t');
    let column = url_column(header.as_deref(), &shown, delimiter).map_err(|cause| input.error(cause))?;

    let Input { name, bytes, line, .. } = input;
    let rows = reader(Cursor::new(first).chain(bytes), delimiter).into_byte_records();
    Ok(in_background(rows.filter_map(move |row| {
        let row = match row {
            Ok(row) => row,
            Err(cause) => return Some(Err(Error::config(&name, cause))),
        };
        let wrong =
            |cause| Some(Err(at(&name, line - 1 + row.position().map_or(1, csv::Position::line), cause)));
        match str::from_utf8(row.get(column)?).map(str::trim) {
            Err(_) => wrong(NOT_UTF8),
            Ok(url) if url.is_empty() || url.starts_with('#') => None,
            Ok(url) if url.contains('\n') => wrong("a quote is not closed, or a cell has several lines"),
            Ok(url) => Some(Ok(url.to_owned())),
        }
    })))
}

/// The first line with a URL, and the header above it.
fn find_first_url(input: &mut Input) -> Result<(Option<String>, Vec<u8>), Error> {
    let is_header = |line: &str| words(line).any(|word| URL_HEADERS.contains(&&*word.to_lowercase()));
    let (mut header, mut titles) = (None::<String>, 0);
    while let Some(line) = input.next_line()?.filter(|_| titles <= MOST_TITLE_LINES) {
        let text = String::from_utf8_lossy(&line).into_owned();
        if words(&text).next().is_none() || text.trim_start().starts_with('#') && !is_header(&text) {
            continue;
        }
        if words(&text).any(is_url) {
            return Ok((header, line));
        }
        if let Some(bare) = words(&text).find(|word| lacks_scheme(word)).filter(|_| !is_header(&text)) {
            return Err(input.error(format_args!("{bare:?} is not a URL; start it with https:// or http://")));
        }
        titles += 1;
        // A row with no URL may stand between the header and the first that has one.
        if is_header(&text) || !header.as_deref().is_some_and(is_header) {
            header = Some(text);
        }
    }
    Err(Error::config(&input.name, "it has no URL that starts with a scheme, such as https://"))
}

/// What may be the cells of a line whose delimiter is not known yet.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([',', ';', '\t', '|', '"']).map(str::trim).filter(|word| !word.is_empty())
}

fn is_url(cell: &str) -> bool {
    cell.contains("://") && Url::parse(cell).is_ok()
}

/// Whether text looks like `shop.example/a`.
fn lacks_scheme(cell: &str) -> bool {
    let host = cell.split(['/', ':', '?']).next().unwrap_or_default();
    !cell.contains([' ', '@'])
        && host.rsplit_once('.').is_some_and(|(name, end)| {
            !name.is_empty()
                && (end.len() > 1 && end.chars().all(char::is_alphabetic)
                    || host.parse::<std::net::Ipv4Addr>().is_ok())
        })
}

fn reader<R: Read>(bytes: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let row =
        reader(line.trim_start_matches(' ').as_bytes(), delimiter).into_records().next().and_then(Result::ok);
    row.iter().flatten().map(|cell| cell.trim().to_owned()).collect()
}

fn url_column(header: Option<&str>, first: &str, delimiter: u8) -> Result<usize, &'static str> {
    let (names, row) = (cells(header.unwrap_or_default(), delimiter), cells(first, delimiter));
    let with_urls: Vec<_> = (0..row.len()).filter(|at| is_url(&row[*at])).collect();
    let named = |wanted: &str| names.iter().position(|name| name.eq_ignore_ascii_case(wanted));
    let by_name = || URL_HEADERS.iter().filter_map(|name| named(name)).find(|at| with_urls.contains(at));
    match (named("url").filter(|at| *at < row.len()).or_else(by_name), &*with_urls) {
        (Some(column), _) | (None, &[column]) => Ok(column),
        _ => Err("cannot tell which column has the URLs; give the file a header, and call that column `url`"),
    }
}
