//! Which links of a page are wanted.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

use crate::{
    Error, Page, Url,
    middleware::{offsite::OffsiteLayer, urls},
    page::{Links, Query},
};

/// Files that hold no links or fields, much as Scrapy lists them.
const SKIPPED_EXTENSIONS: &[&str] = &[
    "3gp", "7z", "7zip", "aac", "ai", "aiff", "apk", "asf", "asx", "au", "avi", "avif", "bat", "bin", "bmp",
    "bz2", "cdr", "cpl", "css", "dmg", "doc", "docb", "docm", "docx", "dotm", "dotx", "drw", "dxf", "eps",
    "exe", "flac", "flv", "gif", "gz", "hta", "ico", "iso", "jar", "jpeg", "jpg", "js", "m4a", "m4v", "mid",
    "mkv", "mng", "mov", "mp3", "mp4", "mpg", "msi", "msp", "odg", "odp", "ods", "odt", "ogg", "pct", "pdf",
    "png", "potm", "potx", "pps", "ppt", "pptm", "pptx", "ps", "psp", "pst", "py", "qt", "ra", "rar", "rb",
    "rm", "rss", "sh", "svg", "swf", "tar", "tgz", "tif", "tiff", "wav", "webm", "webp", "wma", "wmv",
    "woff", "woff2", "xls", "xlsm", "xlsx", "xltm", "xltx", "xz", "zip",
];

/// Filters the links of a page. By default it takes all but those to images, archives, documents and the like.
///
/// Patterns are regular expressions, searched for in the absolute URL without its fragment. They run in
/// linear time, so they have no look-around or back-references.
#[derive(Clone, Debug, Default)]
pub struct LinkExtractor {
    allow: Vec<Regex>,
    deny: Vec<Regex>,
    allow_domains: Option<OffsiteLayer>,
    deny_domains: Option<OffsiteLayer>,
    deny_extensions: Option<Vec<String>>,
    regions: Vec<Query>,
    ignored_params: Vec<String>,
    pub(super) obey_nofollow: bool,
}

pub(crate) fn pattern(text: &str) -> Result<Regex, Error> {
    Regex::new(text).map_err(|cause| Error::config(format_args!("the pattern {text:?}"), cause))
}

/// Up to eight letters as one number, in lower case.
fn pack(letters: &[u8]) -> u64 {
    letters.iter().fold(0, |word, letter| word << 8 | u64::from(letter.to_ascii_lowercase()))
}

/// Whether a link on `page` is of a kind that a crawl follows.
pub(crate) fn is_followable(page: &Url, link: &Url) -> bool {
    urls::is_http(link) || link.scheme() == page.scheme()
}

impl LinkExtractor {
    /// Takes every link to a page.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes only URLs that match this pattern, or another that was allowed.
    ///
    /// # Errors
    /// If it is not a regular expression.
    pub fn allow(mut self, regex: &str) -> Result<Self, Error> {
        self.allow.push(pattern(regex)?);
        Ok(self)
    }

    /// Leaves URLs that match this pattern, even allowed ones.
    ///
    /// # Errors
    /// If it is not a regular expression.
    pub fn deny(mut self, regex: &str) -> Result<Self, Error> {
        self.deny.push(pattern(regex)?);
        Ok(self)
    }

    /// Takes only URLs in these domains and their subdomains.
    ///
    /// # Errors
    /// If one is not a bare host name.
    pub fn allow_domains(mut self, domains: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        self.allow_domains =
            Some(OffsiteLayer::new(domains).map_err(|cause| Error::config("allow_domains", cause))?);
        Ok(self)
    }

    /// Leaves URLs in these domains and their subdomains.
    ///
    /// # Errors
    /// If one is not a bare host name.
    pub fn deny_domains(mut self, domains: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        self.deny_domains =
            Some(OffsiteLayer::new(domains).map_err(|cause| Error::config("deny_domains", cause))?);
        Ok(self)
    }

    /// Leaves paths with these extensions, in place of the default list.
    #[must_use]
    pub fn deny_extensions(mut self, extensions: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let dotted = |extension: &str| format!(".{}", extension.trim_start_matches('.').to_ascii_lowercase());
        self.deny_extensions =
            Some(extensions.into_iter().map(|extension| dotted(extension.as_ref())).collect());
        self
    }

    /// Takes only links in or under what this CSS selector matches, or another region that was given.
    ///
    /// # Errors
    /// If it is not a selector.
    pub fn restrict_css(mut self, selector: &str) -> Result<Self, Error> {
        self.regions.push(Query::css(selector).map_err(|cause| Error::config("restrict_css", cause))?);
        Ok(self)
    }

    /// As [`restrict_css`](Self::restrict_css), with XPath.
    ///
    /// # Errors
    /// If it is not an expression.
    pub fn restrict_xpath(mut self, expression: &str) -> Result<Self, Error> {
        self.regions.push(Query::xpath(expression).map_err(|cause| Error::config("restrict_xpath", cause))?);
        Ok(self)
    }

    /// Removes these query parameters from each link, such as session ids and sort orders, which make one
    /// page look like many. A name that ends in `*` is a prefix.
    #[must_use]
    pub fn ignore_params(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.ignored_params.extend(names.into_iter().map(Into::into));
        self
    }

    /// Whether links marked `rel="nofollow"` are left. By default they are taken, as in Scrapy.
    #[must_use]
    pub fn obey_nofollow(self, obey_nofollow: bool) -> Self {
        Self { obey_nofollow, ..self }
    }

    /// The URLs that it takes from a page, each once, in order.
    pub fn extract(&self, page: &Page) -> Vec<Url> {
        let mut seen = foldhash::HashSet::default();
        let links = self.links(page).flatten().filter(|link| !(self.obey_nofollow && link.nofollow()));
        let urls = links.filter_map(|link| resolve(page, link.href()).ok()?);
        urls.filter_map(|url| self.take(&url).map(Cow::into_owned))
            .filter(|url| seen.insert(url.clone()))
            .collect()
    }

    /// Whether the URL passes the patterns, domains and extensions.
    pub fn matches(&self, url: &Url) -> bool {
        self.matches_on(url, &url[..url::Position::AfterQuery], url.path())
    }

    /// The same for a URL that is known only as `text`, with this `path`, on the host of `site`.
    pub(super) fn matches_on(&self, site: &Url, text: &str, path: &str) -> bool {
        (self.allow.is_empty() || self.allow.iter().any(|regex| regex.is_match(text)))
            && !self.deny.iter().any(|regex| regex.is_match(text))
            && self.allow_domains.as_ref().is_none_or(|domains| domains.allows(site))
            && self
                .deny_domains
                .as_ref()
                .is_none_or(|domains| !domains.lists(site.host_str().unwrap_or_default()))
            && !self.skips_extension(path)
    }

    fn skips_extension(&self, path: &str) -> bool {
        if let Some(own) = &self.deny_extensions {
            let path = path.to_ascii_lowercase();
            return own.iter().any(|extension| path.ends_with(extension));
        }
        static PACKED: LazyLock<foldhash::HashSet<u64>> =
            LazyLock::new(|| SKIPPED_EXTENSIONS.iter().map(|known| pack(known.as_bytes())).collect());
        let tail = &path.as_bytes()[path.len().saturating_sub(6)..];
        tail.iter()
            .rposition(|byte| *byte == b'.')
            .is_some_and(|dot| PACKED.contains(&pack(&tail[dot + 1..])))
    }

    /// The URL to request for a link, if it is wanted.
    pub(crate) fn take<'a>(&self, url: &'a Url) -> Option<Cow<'a, Url>> {
        let mut url = Cow::Borrowed(url);
        if let Some(query) = url.query().filter(|_| !self.ignored_params.is_empty()) {
            let is_ignored = |name: &str| {
                self.ignored_params
                    .iter()
                    .any(|it| it.strip_suffix('*').map_or(it == name, |prefix| name.starts_with(prefix)))
            };
            let is_kept = |pair: &&str| {
                url::form_urlencoded::parse(pair.as_bytes()).all(|(name, _)| !is_ignored(&name))
            };
            let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
            url.to_mut().set_query(Some(&*kept).filter(|kept| !kept.is_empty()));
        }
        self.matches(&url).then_some(url)
    }

    pub(super) fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    pub(super) fn links<'a>(&'a self, page: &'a Page) -> impl Iterator<Item = Links<'a>> {
        let whole = (!self.has_regions()).then(|| page.links());
        whole.into_iter().chain(self.regions.iter().map(|region| page.select(region).links()))
    }
}

/// The URL of a link, without its fragment; `None` if it is not of a kind that a crawl follows.
pub(super) fn resolve(page: &Page, href: &str) -> Result<Option<Url>, crate::middleware::Error> {
    let mut url = page.join(href).map_err(|cause| urls::invalid(href, cause))?;
    url.set_fragment(None);
    Ok(is_followable(page.url(), &url).then(|| urls::escape(url)))
}

#[test]
fn every_skipped_extension_is_found() {
    let links = LinkExtractor::new();
    assert!(
        SKIPPED_EXTENSIONS
            .iter()
            .all(|extension| links.skips_extension(&format!("/a.b/c.{}", extension.to_uppercase())))
    );
    assert!(
        !["/a.html", "/a.pdf/", "/pdf", "/a.", "/", "/a.pdfx"].iter().any(|path| links.skips_extension(path))
    );
}
