#![doc = include_str!("selectors.md")]

mod content;
mod css;
mod data;
mod error;
mod form;
mod html;
mod links;
mod query;
mod refresh;
mod selection;
mod serialize;
mod sitemap;
mod tree;
mod xml;
mod xpath;

use std::borrow::Cow;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use bytestring::ByteString;
use encoding_rs::UTF_8;
use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, HeaderValue, Response, StatusCode};
use url::Url;

pub use encoding_rs::Encoding;

pub use self::content::Markup;
pub use self::data::{DataError, JsonPath, OpenGraph, parse_js};
pub use self::error::QueryError;
pub use self::form::{Encoded, Form, FormData, FormError, Submission};
pub use self::links::{Link, Links};
pub use self::query::{Bindings, Query, Scalar};
pub use self::refresh::MetaRefresh;
pub use self::selection::{Node, Selection, find_all};
pub use self::sitemap::{Sitemap, SitemapEntry, SitemapError};
use self::tree::{MAX_MARKUP, Tree};
#[cfg(feature = "spider-file")]
pub(crate) use self::{selection::extract, sitemap::parse_date, xpath::normalize_space};
use crate::middleware::urls;

/// A response with its URL. Its text is decoded, and its tree built, on first use.
///
/// Any bytes make a page. It is `Send` and `Sync`, and so is whatever is selected from it.
pub struct Page {
    url: Arc<Url>,
    response: Response<Bytes>,
    markup: OnceLock<Option<Markup>>,
    text: OnceLock<(ByteString, &'static Encoding)>,
    tree: OnceLock<Box<Tree>>,
    links: OnceLock<links::Found>,
    json: OnceLock<Box<Result<serde_json::Value, DataError>>>,
}

impl Page {
    /// Wraps a response whose body has been read and decompressed. `url` is where it came from in
    /// the end, after any redirects. Its fragment is dropped.
    pub fn new(url: Arc<Url>, response: Response<Bytes>) -> Self {
        Self {
            url: without_fragment(url),
            response,
            markup: OnceLock::new(),
            text: OnceLock::new(),
            tree: OnceLock::new(),
            links: OnceLock::new(),
            json: OnceLock::new(),
        }
    }

    /// A page of HTML text. Any charset that the text declares is ignored.
    pub fn from_html(url: Url, html: impl Into<String>) -> Self {
        Self::typed(url, html.into().into(), Some("text/html; charset=utf-8"))
    }

    /// A page of XML text. Any encoding that the text declares is ignored.
    pub fn from_xml(url: Url, xml: impl Into<String>) -> Self {
        Self::typed(url, xml.into().into(), Some("application/xml; charset=utf-8"))
    }

    /// A saved page, with a `file:` URL that [`with_url`](Self::with_url) can replace.
    ///
    /// The extension, or else the content, tells HTML from XML.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
        };
        let body = std::fs::read(path).map_err(named)?;
        let url = Url::from_file_path(std::path::absolute(path).map_err(named)?);
        let url = url.map_err(|()| named(io::Error::other("the path has no URL")))?;
        let media_type = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("html" | "htm" | "xhtml") => Some("text/html"),
            Some("xml" | "rss" | "atom" | "svg") => Some("application/xml"),
            Some("json") => Some("application/json"),
            _ => None,
        };
        Ok(Self::typed(url, body.into(), media_type))
    }

    fn typed(url: Url, body: Bytes, media_type: Option<&'static str>) -> Self {
        let mut response = Response::new(body);
        response
            .headers_mut()
            .extend(media_type.map(|value| (CONTENT_TYPE, HeaderValue::from_static(value))));
        Self::new(Arc::new(url), response)
    }

    /// The same page at another URL.
    #[must_use]
    pub fn with_url(self, url: Url) -> Self {
        Self { url: without_fragment(Arc::new(url)), links: OnceLock::new(), ..self }
    }

    /// The same page parsed as `markup`, whatever its `Content-Type` says.
    #[must_use]
    pub fn with_markup(self, markup: Markup) -> Self {
        Self { markup: Some(markup).into(), ..Self::new(self.url, self.response) }
    }

    /// Drops the namespaces and prefixes of an XML page, so that plain names match.
    pub fn remove_namespaces(&mut self) {
        self.tree();
        if let Some(xml) = self.tree.get_mut().and_then(|tree| tree.xml.as_mut()) {
            xml.removed = true;
        }
    }

    /// Where the page came from.
    pub fn url(&self) -> &Arc<Url> {
        &self.url
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// The response's headers.
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The response's extensions.
    pub fn extensions(&self) -> &Extensions {
        self.response.extensions()
    }

    /// The response's extensions, to change. A test can put the request's [`Meta`](crate::Meta) there.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        self.response.extensions_mut()
    }

    /// The body's bytes.
    pub fn body(&self) -> &Bytes {
        self.response.body()
    }

    /// The body as text, without a byte-order mark. Valid UTF-8 is not copied.
    ///
    /// The encoding is the one that the byte-order mark, the `Content-Type` header or the document
    /// names, in that order. If none does, it is UTF-8 if the bytes are valid, else windows-1252.
    pub fn text(&self) -> &str {
        &self.decoded().0
    }

    /// The encoding that [`text`](Self::text) was decoded from.
    pub fn encoding(&self) -> &'static Encoding {
        self.decoded().1
    }

    /// Whether the `Content-Type` says HTML or, if it says nothing, the body starts like HTML.
    pub fn is_html(&self) -> bool {
        self.markup() == Some(Markup::Html)
    }

    /// Whether the page is XML other than XHTML. Selectors parse any other page as HTML.
    pub fn is_xml(&self) -> bool {
        self.markup() == Some(Markup::Xml)
    }

    /// What links are relative to: the first `<base href>`, or else the page's URL.
    pub fn base_url(&self) -> &Arc<Url> {
        self.found().base.as_ref().unwrap_or(&self.url)
    }

    /// Resolves a link as a browser does: against the base URL, with its query in the page's encoding.
    pub fn join(&self, href: &str) -> Result<Url, url::ParseError> {
        self.resolve(self.base_url(), href)
    }

    /// The links of an HTML page; any other page has none. No tree is built for them.
    pub fn links(&self) -> Links<'_> {
        Links::all(self)
    }

    fn resolve(&self, base: &Url, href: &str) -> Result<Url, url::ParseError> {
        let encoding = self.encoding().output_encoding();
        let encode: &dyn Fn(&str) -> Cow<'_, [u8]> = &|query| encoding.encode(query).0;
        Url::options()
            .base_url(Some(base))
            .encoding_override((encoding != UTF_8).then_some(encode))
            .parse(href)
    }

    fn markup(&self) -> Option<Markup> {
        *self.markup.get_or_init(|| content::markup(self.headers(), self.body()))
    }

    fn decoded(&self) -> &(ByteString, &'static Encoding) {
        self.text.get_or_init(|| content::decode(self.headers(), self.body(), self.markup()))
    }

    /// The part of the text that is parsed.
    fn source(&self) -> &str {
        &self.text()[..self.text().floor_char_boundary(MAX_MARKUP)]
    }

    fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| {
            Box::new(match self.markup() {
                Some(Markup::Xml) => xml::parse(self.source()),
                _ => html::parse(&self.decoded().0.slice(..self.source().len())),
            })
        })
    }

    fn found(&self) -> &links::Found {
        self.links.get_or_init(|| links::Found::on(self))
    }
}

fn without_fragment(mut url: Arc<Url>) -> Arc<Url> {
    if url.fragment().is_some() {
        Arc::make_mut(&mut url).set_fragment(None);
    }
    url
}

impl Clone for Page {
    /// Shares the body and the text. The tree is built again if the clone needs it.
    fn clone(&self) -> Self {
        let mut page = Self::new(Arc::clone(&self.url), self.response.clone());
        (page.markup, page.text) = (self.markup.clone(), self.text.clone());
        if self.tree.get().and_then(|tree| tree.xml.as_ref()).is_some_and(|xml| xml.removed) {
            page.remove_namespaces();
        }
        page
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("url", &urls::printable(&self.url))
            .field("status", &self.status())
            .field("bytes", &self.body().len())
            .finish()
    }
}
