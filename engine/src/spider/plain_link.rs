//! Resolves the simplest links by joining text, so that one which was seen before needs no URL parser.

use std::sync::LazyLock;

use url::Position;

use crate::{Url, middleware::urls};

/// The links of one page.
pub(super) struct PlainLinks<'a> {
    /// The base up to its path, and up to its last slash. Empty where a link cannot simply be added.
    origin: &'a str,
    folder: &'a str,
    text: String,
}

/// A URL that is in canonical form as it stands.
pub(super) struct Plain<'a> {
    pub(super) text: &'a str,
    pub(super) path: &'a str,
}

/// Whether it has nothing to escape or decode, and no segment that might be `.` or `..`.
fn is_plain(path: &str) -> bool {
    static IS_PLAIN: LazyLock<[bool; 256]> = LazyLock::new(|| {
        std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric() || b"/-_~.".contains(&(byte as u8)))
    });
    let (table, mut last) = (&*IS_PLAIN, b'/');
    path.bytes().all(|byte| table[usize::from(byte)] && [std::mem::replace(&mut last, byte), byte] != *b"/.")
}

impl<'a> PlainLinks<'a> {
    pub(super) fn new(base: &'a Url) -> Self {
        let (origin, folder) = match base.path().rfind('/').filter(|_| urls::is_http(base)) {
            Some(at) => {
                let origin = &base[..Position::BeforePath];
                (origin, &base.as_str()[..=origin.len() + at])
            }
            None => ("", ""),
        };
        Self { origin, folder, text: String::new() }
    }

    pub(super) fn resolve(&mut self, href: &str) -> Option<Plain<'_>> {
        let (start, rest) = match href.as_bytes() {
            _ if self.origin.is_empty() => return None,
            [] | [b'/', b'/', ..] => return None,
            [b'/', ..] => (self.origin, href),
            _ => match href.strip_prefix(self.origin).filter(|path| path.starts_with('/')) {
                Some(path) => (self.origin, path),
                None => (self.folder, href),
            },
        };
        if !is_plain(rest) || !is_plain(&start[self.origin.len()..]) {
            return None;
        }
        self.text.clear();
        self.text.reserve(start.len() + rest.len());
        self.text.extend([start, rest]);
        Some(Plain { text: &self.text, path: &self.text[self.origin.len()..] })
    }
}

#[test]
fn a_plain_link_is_what_the_parser_makes_of_it() {
    let bases = [
        "http://a.test/",
        "https://u:p@a.test:8/b/c?d/e#f",
        "http://a.test/%7e/b",
        "http://a.test/b//",
        "ftp://a/b",
        "data:,/é",
    ];
    let parts = [
        "/",
        "/",
        "a",
        "B.c",
        ".",
        "..",
        "~",
        "%41",
        "?",
        ":",
        "\\",
        " ",
        "é",
        "@",
        "http://a.test",
        "http://a.test/",
    ];
    let (mut random, mut resolved) = (fastrand::Rng::with_seed(1), 0);
    for base in bases.map(|base| Url::parse(base).expect("a URL")) {
        let mut links = PlainLinks::new(&base);
        for _ in 0..5000 {
            let href: String = (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect();
            let Some(Plain { text, path }) = links.resolve(&href) else { continue };
            let url = urls::join(&base, &href).expect("a URL");
            assert_eq!(
                (text, text, path),
                (url.as_str(), &*urls::canonical(&url), url.path()),
                "{base} {href}"
            );
            resolved += 1;
        }
    }
    assert!(resolved > 1000, "{resolved}");
}
