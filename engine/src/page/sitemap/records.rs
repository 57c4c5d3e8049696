//! Turns the XML events of a URL set, an index, RSS or Atom into entries.

use quick_xml::events::{BytesStart, Event};

use super::{MAX_URL, SitemapEntry, SitemapError, is_web_url};
use crate::page::tree::{MAX_DEPTH, split_name};
use crate::page::xml;

const ROOTS: [&str; 5] = ["urlset", "sitemapindex", "rss", "RDF", "feed"];
const MAX_ALTERNATES: usize = 1000;

#[derive(Clone, Copy)]
enum Field {
    Location,
    Modified,
    /// Stands in for the date of the last change.
    Published,
    /// Stands in for the location, if it is a URL.
    Identifier,
}

/// The entry being read.
#[derive(Default)]
struct Record {
    depth: usize,
    prefix: String,
    name: &'static str,
    /// The first value of each [`Field`].
    fields: [Option<String>; 4],
    reading: Option<Field>,
    text: String,
    is_sitemap: bool,
    alternates: Vec<String>,
}

#[derive(Default)]
pub(super) struct Records {
    depth: usize,
    /// The depth of the sitemap's outermost element, while it is open.
    root: Option<usize>,
    is_index: bool,
    has_had_root: bool,
    /// The name of the document's first element, to say what it is if it is no sitemap.
    first: Option<String>,
    record: Option<Record>,
}

impl Records {
    pub(super) fn read(&mut self, event: &Event<'_>) -> Result<Option<SitemapEntry>, SitemapError> {
        match (event, &mut self.record) {
            (Event::Start(start), _) => self.start(start)?,
            (Event::End(end), _) => return Ok(self.end(end.name().0)),
            (_, Some(record)) if record.reading.is_some() || record.depth == self.depth => {
                if let Some(text) = xml::text(event).filter(|_| record.text.len() <= MAX_URL) {
                    record.text.push_str(if record.text.is_empty() { text.trim_start() } else { &text });
                }
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn finish(&mut self) -> Result<(), SitemapError> {
        match (self.root, self.first.take()) {
            (Some(_), _) => Err(SitemapError::Malformed("it ends before its closing tag".into())),
            _ if self.has_had_root => Ok(()),
            (_, Some(name)) => Err(SitemapError::NotASitemap(format!("it starts with <{name}>"))),
            (_, None) => Err(SitemapError::Empty),
        }
    }

    /// Bad XML before any sitemap has begun is most likely HTML.
    pub(super) fn broken(&mut self, cause: String) -> SitemapError {
        match self.finish() {
            Err(error @ SitemapError::NotASitemap(_)) => error,
            _ => SitemapError::Malformed(cause),
        }
    }

    fn start(&mut self, start: &BytesStart<'_>) -> Result<(), SitemapError> {
        let (prefix, name) = split_name(start.name().0);
        self.first.get_or_insert_with(|| name.chars().take(40).collect());
        self.depth += 1;
        if self.depth > MAX_DEPTH || start.name().0.len() > MAX_URL {
            return Err(self.broken(format!("it nests more than {MAX_DEPTH} deep, or has a huge name")));
        }
        match (name, &mut self.record) {
            (_, Some(record)) if self.depth == record.depth + 1 => record.child(prefix, name, start),
            (_, Some(_)) => {}
            _ if self.root.is_none() && ROOTS.contains(&name) => {
                (self.root, self.has_had_root, self.is_index) =
                    (Some(self.depth), true, name == "sitemapindex");
            }
            // An RSS channel's image has a `<url>` too, further down.
            ("url" | "sitemap", _) if self.root != Some(self.depth - 1) => {}
            _ if self.root.is_some() => {
                let (depth, is_sitemap) = (self.depth, self.is_index || name == "sitemap");
                let name = ["url", "sitemap", "item", "entry"].into_iter().find(|known| *known == name);
                self.record = name.map(|name| Record {
                    depth,
                    prefix: prefix.into(),
                    name,
                    is_sitemap,
                    ..Record::default()
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, name: &str) -> Option<SitemapEntry> {
        let depth = self.depth;
        self.depth = depth.saturating_sub(1);
        self.root.take_if(|_| self.record.is_none() && ROOTS.contains(&split_name(name).1));
        let record = self.record.as_mut()?;
        if depth == record.depth + 1
            && let Some(field) = record.reading.take()
        {
            record.keep(field);
        }
        // An element left open inside an entry must not swallow the entries after it.
        if split_name(name) != (&*record.prefix, record.name) {
            return None;
        }
        self.depth = record.depth - 1;
        self.record.take()?.into_entry()
    }
}

impl Record {
    fn child(&mut self, prefix: &str, name: &str, start: &BytesStart<'_>) {
        self.keep(Field::Identifier);
        let attribute =
            |wanted: &str| xml::attributes(start).find(|(name, _)| *name == wanted).map(|(_, value)| value);
        // Extensions have a `loc` and a `link` of their own, under another prefix.
        let is_own = prefix == self.prefix || prefix.is_empty();
        self.reading = match name {
            "link" if attribute("href").is_some() => {
                let href =
                    attribute("href").map(|href| href.trim().to_owned()).filter(|href| href.len() <= MAX_URL);
                if attribute("rel").is_none_or(|rel| rel == "alternate") {
                    match &mut self.fields[Field::Location as usize] {
                        location @ None if self.name == "entry" => *location = href,
                        _ if self.alternates.len() < MAX_ALTERNATES => self.alternates.extend(href),
                        _ => {}
                    }
                }
                None
            }
            "loc" | "link" if is_own => Some(Field::Location),
            "lastmod" | "updated" | "modified" => Some(Field::Modified),
            "pubDate" | "published" | "date" => Some(Field::Published),
            "guid" => Some(Field::Identifier),
            _ => None,
        };
    }

    fn keep(&mut self, field: Field) {
        let text = self.text.trim();
        if !text.is_empty() && self.text.len() <= MAX_URL {
            self.fields[field as usize].get_or_insert_with(|| text.into());
        }
        self.text.clear();
    }

    fn into_entry(mut self) -> Option<SitemapEntry> {
        self.keep(Field::Identifier);
        let [location, modified, published, identifier] = self.fields;
        let loc = location.or(identifier.filter(|text| is_web_url(text)))?;
        Some(SitemapEntry {
            loc,
            lastmod: modified.or(published),
            is_sitemap: self.is_sitemap,
            alternates: self.alternates,
        })
    }
}
