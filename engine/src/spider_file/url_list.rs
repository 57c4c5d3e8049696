//! A list of URLs: one on each line, or a column of a spreadsheet's export.

use std::{
    io::{Cursor, Read},
    path::Path,
};

use futures_util::Stream;

use super::{
    lines::{Input, at, in_background},
    source::NOT_UTF8,
};
use crate::{Error, Url};

/// How many lines of titles and headers may come before the first URL.
const MOST_TITLE_LINES: usize = 100;
const URL_HEADERS: [&str; 7] = ["url", "urls", "start_url", "link", "address", "loc", "website"];

/// The URLs of a file, or of standard input for `-`. It waits for the first.
pub(super) fn url_list(
    path: &Path,
) -> Result<impl Stream<Item = Result<String, Error>> + Send + use<>, Error> {
    let is_table = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"));
    let mut input = Input::open(path)?;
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
            Ok(url) if url.contains(['\r', '\n']) => {
                wrong("a quote is not closed, or a cell has several lines")
            }
            Ok(url) => Some(Ok(url.to_owned())),
        }
    })))
}

/// The first line with a URL, and the header above it.
fn find_first_url(input: &mut Input) -> Result<(Option<String>, Vec<u8>), Error> {
    let is_header = |line: &str| words(line).any(|word| URL_HEADERS.contains(&&*word.to_lowercase()));
    let (mut header, mut titles) = (None::<String>, 0);
    while let Some(line) = input.next_line()? {
        let text = String::from_utf8_lossy(&line).into_owned();
        let is_comment = text.trim_start().starts_with('#') && !is_header(&text);
        // Under a header, `#` may begin any cell, as in `#1001` or `#N/A`.
        let has_columns = header.as_deref().is_some_and(|it| is_header(it) && words(it).count() > 1);
        if words(&text).any(is_url) && (has_columns || !is_comment) {
            return Ok((header, line));
        }
        if is_comment || words(&text).next().is_none() {
            continue;
        }
        if let Some(bare) = words(&text).find(|word| lacks_scheme(word)).filter(|_| !is_header(&text)) {
            return Err(input.error(format_args!("{bare:?} is not a URL; start it with https:// or http://")));
        }
        titles += 1;
        if titles > MOST_TITLE_LINES {
            return Err(input.error(format_args!("over {MOST_TITLE_LINES} lines come before any URL")));
        }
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
