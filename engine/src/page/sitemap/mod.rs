//! Reads sitemaps and feeds as a stream, in constant memory.

mod input;
mod records;

use std::io::{self, BufRead, Read};
use std::time::SystemTime;
use std::{fmt, mem};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use quick_xml::Reader;
use quick_xml::events::Event;

use self::input::{Input, Source};
use self::records::Records;

/// The longest URL that makes an entry.
const MAX_URL: usize = 64 << 10;
/// About five times what the protocol allows.
const MAX_SIZE: u64 = 256 << 20;

/// One URL of a sitemap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SitemapEntry {
    /// The URL as written, trimmed. It may be relative to the sitemap's own, or not valid.
    pub loc: String,
    /// When it last changed, as written.
    pub lastmod: Option<String>,
    /// Whether it is a further sitemap rather than a page.
    pub is_sitemap: bool,
    /// The same page in other languages.
    pub alternates: Vec<String>,
}

impl SitemapEntry {
    /// [`lastmod`](Self::lastmod) as a time, if it is a W3C or an RFC 2822 date. One with no zone is
    /// taken as UTC, and one with no time as the start of its day, month or year.
    pub fn modified(&self) -> Option<SystemTime> {
        parse_date(self.lastmod.as_deref()?)
    }
}

pub(crate) fn parse_date(text: &str) -> Option<SystemTime> {
    let civil =
        || ["", "-01", "-01-01"].iter().find_map(|rest| format!("{text}{rest}").parse::<DateTime>().ok());
    let mail = || jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text).ok();
    let time = text.parse::<Timestamp>().ok().or_else(|| TimeZone::UTC.to_timestamp(civil()?).ok());
    time.or_else(mail)?.try_into().ok()
}

/// Why a sitemap could not be read to its end. The entries before the error are good.
#[derive(Debug)]
#[non_exhaustive]
pub enum SitemapError {
    /// There is nothing in it.
    Empty,
    /// It is something else, such as an HTML error page.
    NotASitemap(String),
    /// It is cut short or broken.
    Malformed(String),
    /// Unpacked, it is larger than this many bytes.
    TooLarge(u64),
    /// The source failed, or the gzip data is corrupt.
    Io(io::Error),
}

/// The entries of a URL set, a sitemap index, RSS, Atom or a list of URLs, gzipped or not.
///
/// The format is told from the content. After an error there are no more entries.
///
/// ```
/// use tower_crawl::page::Sitemap;
///
/// let xml = "<urlset><url><loc> https://shop.example/a </loc></url></urlset>";
/// let entries = Sitemap::new(xml.as_bytes()).collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(entries[0].loc, "https://shop.example/a");
/// # Ok::<(), tower_crawl::page::SitemapError>(())
/// ```
pub struct Sitemap<'a> {
    state: State<'a>,
    max_size: u64,
    buffer: Vec<u8>,
}

enum State<'a> {
    Unread(Source<'a>),
    Xml(Box<(Reader<Input<'a>>, Records)>),
    /// With the error to give if no line turns out to be a URL.
    Lines(Box<Input<'a>>, Option<SitemapError>),
    Done,
}

impl<'a> Sitemap<'a> {
    /// Reads from `source` as entries are asked for. For a body, pass `std::io::Cursor::new(bytes)`.
    pub fn new(source: impl Read + Send + 'a) -> Self {
        Self { state: State::Unread(Box::new(source)), max_size: MAX_SIZE, buffer: Vec::new() }
    }

    /// Sets the most bytes that it may unpack to, in place of 256 MiB. Call it before taking an entry.
    #[must_use]
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.max_size = bytes;
        self
    }

    fn open(&mut self, source: Source<'a>) -> io::Result<State<'a>> {
        let mut input = Input::new(source, self.max_size);
        while let blank @ 1.. = input.fill_buf().map(|text| text.len() - text.trim_ascii_start().len())? {
            input.consume(blank);
        }
        // A server's warning may come before the XML.
        let start = input.fill_buf()?;
        let has = |marker: &str| memchr::memmem::find(start, marker.as_bytes()).is_some();
        Ok(if start.starts_with(b"<") || ["<?xml", "<urlset", "<sitemapindex"].into_iter().any(has) {
            State::Xml(Box::new((super::xml::lenient(Reader::from_reader(input)), Records::default())))
        } else if start.is_empty() {
            State::Lines(Box::new(input), Some(SitemapError::Empty))
        } else {
            State::Lines(Box::new(input), Some(SitemapError::NotASitemap("no line of it is a URL".into())))
        })
    }

    fn read(&mut self) -> Result<Option<SitemapEntry>, SitemapError> {
        loop {
            self.buffer.clear();
            match &mut self.state {
                State::Unread(source) => {
                    let source = mem::replace(source, Box::new(io::empty()));
                    self.state = self.open(source)?;
                }
                State::Xml(xml) => {
                    let (reader, records) = &mut **xml;
                    reader.get_mut().piece = 0;
                    match reader.read_event_into(&mut self.buffer) {
                        Ok(Event::Eof) => return records.finish().map(|()| None),
                        Ok(event) => match records.read(&event)? {
                            None => {}
                            entry => return Ok(entry),
                        },
                        Err(quick_xml::Error::Io(error)) => {
                            let error = std::sync::Arc::try_unwrap(error).unwrap_or_else(io::Error::other);
                            return Err(error.into());
                        }
                        Err(error) => return Err(records.broken(error.to_string())),
                    }
                }
                State::Lines(input, otherwise) => {
                    input.piece = 0;
                    if read_line(input, &mut self.buffer)? == 0 {
                        return otherwise.take().map_or(Ok(None), Err);
                    }
                    let line = String::from_utf8_lossy(self.buffer.trim_ascii());
                    if is_web_url(&line) && line.len() <= MAX_URL {
                        *otherwise = None;
                        let loc = line.into();
                        return Ok(Some(SitemapEntry {
                            loc,
                            lastmod: None,
                            is_sitemap: false,
                            alternates: Vec::new(),
                        }));
                    }
                }
                State::Done => return Ok(None),
            }
        }
    }
}

/// Reads through the next line feed or carriage return.
fn read_line(input: &mut Input<'_>, line: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        let text = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', text);
        let length = end.map_or(text.len(), |end| end + 1);
        line.extend_from_slice(&text[..length]);
        input.consume(length);
        if end.is_some() || length == 0 {
            return Ok(line.len());
        }
    }
}

fn is_web_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)))
}

impl Iterator for Sitemap<'_> {
    type Item = Result<SitemapEntry, SitemapError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.read().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.state = State::Done;
        }
        next
    }
}

impl fmt::Debug for Sitemap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sitemap").field("max_size", &self.max_size).finish_non_exhaustive()
    }
}

impl From<io::Error> for SitemapError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl fmt::Display for SitemapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the sitemap is empty"),
            Self::NotASitemap(cause) => write!(f, "not a sitemap or a feed: {cause}"),
            Self::Malformed(cause) => write!(f, "the sitemap is broken: {cause}"),
            Self::TooLarge(limit) => write!(f, "the sitemap unpacks to more than {limit} bytes"),
            Self::Io(error) => write!(f, "cannot read or unpack the sitemap: {error}"),
        }
    }
}

impl std::error::Error for SitemapError {}
