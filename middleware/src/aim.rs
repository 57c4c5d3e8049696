//! A request's full URL, and telling whether its `Uri` still agrees with it.

use std::sync::Arc;

use http::Uri;
use url::Url;

/// The full URL, with the `Uri` that it stood for, which shows when another layer has changed that.
#[derive(Clone)]
pub(crate) struct Aim {
    pub(crate) url: Arc<Url>,
    pub(crate) uri: Uri,
    spot: Option<Spot>,
}

/// Where the bytes of an HTTP `Uri` are. Its clones share them, and an [`Aim`] keeps them from being
/// reused, so the same spot means the same text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spot {
    is_https: bool,
    authority: (usize, usize),
    target: (usize, usize),
}

impl Spot {
    #[inline]
    pub(crate) fn of(uri: &Uri) -> Option<Self> {
        let is_https = match uri.scheme_str()? {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let span = |text: &str| (text.as_ptr().addr(), text.len());
        Some(Self {
            is_https,
            authority: span(uri.authority()?.as_str()),
            target: span(uri.path_and_query()?.as_str()),
        })
    }
}

impl Aim {
    pub(crate) fn new(url: Arc<Url>, uri: Uri) -> Self {
        Self { spot: Spot::of(&uri), url, uri }
    }

    #[inline]
    pub(crate) fn is_at(&self, spot: Option<Spot>) -> bool {
        spot.is_some() && spot == self.spot
    }

    #[cold]
    pub(crate) fn is_spelled(&self, now: &Uri) -> bool {
        fn parts(uri: &Uri) -> [Option<&str>; 3] {
            [
                uri.scheme_str(),
                uri.authority().map(|it| it.as_str()),
                uri.path_and_query().map(|it| it.as_str()),
            ]
        }
        parts(&self.uri) == parts(now)
    }
}
