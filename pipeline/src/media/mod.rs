//! A stage that downloads the files or images that an item names.

#[cfg(feature = "images")]
mod images;
mod stage;
mod store;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
#[cfg(feature = "images")]
pub use images::Images;
use serde::{Deserialize, Serialize};

use crate::BoxError;

/// Downloads a URL for the files stage.
///
/// The stage looks for an `Arc<dyn Fetcher>` among the [`Context`](crate::Context)'s extensions,
/// unless it was given one.
pub trait Fetcher: Send + Sync + 'static {
    /// Streams the body of `url` into `file`, which exists and is empty. Any answer but the whole
    /// body of a successful response is an error. The URL is scraped text, so refuse `file:`.
    ///
    /// The future is polled inside [`Running::process`](crate::Running::process), and so sees the
    /// task-local values of whoever sent the item.
    fn fetch<'a>(&'a self, url: &'a str, file: &'a Path) -> BoxFuture<'a, Result<(), BoxError>>;
}

/// What the files stage records about one file. It serialises as Scrapy's entry does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredFile {
    /// Where it came from.
    pub url: String,
    /// Where it is, relative to the store.
    pub path: String,
    /// The MD5 of the stored bytes, in hex.
    pub checksum: String,
    /// Whether it was downloaded this time.
    pub status: FileStatus,
}

/// Whether a file was downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileStatus {
    /// It was.
    Downloaded,
    /// The store had a fresh copy.
    UpToDate,
}

/// The options of the files stage. Add it with [`Pipeline::files`](crate::Pipeline::files).
#[derive(Clone)]
#[must_use]
pub struct Files {
    store: String,
    expires: Duration,
    fetcher: Option<Arc<dyn Fetcher>>,
    #[cfg(feature = "images")]
    images: Option<Images>,
}

impl Files {
    /// Stores files in a folder, or under an `s3://` URL.
    pub fn new(store: impl Into<String>) -> Self {
        Self {
            store: store.into(),
            expires: Duration::from_secs(90 * 24 * 60 * 60),
            fetcher: None,
            #[cfg(feature = "images")]
            images: None,
        }
    }

    /// How long a stored file is fresh. The default is 90 days.
    pub fn expires(mut self, after: Duration) -> Self {
        self.expires = after;
        self
    }

    /// Downloads through `fetcher`, rather than the one in the context.
    pub fn fetcher(mut self, fetcher: impl Fetcher) -> Self {
        self.fetcher = Some(Arc::new(fetcher));
        self
    }

    /// Takes only images, and stores them as JPEG.
    #[cfg(feature = "images")]
    pub fn images(mut self, images: Images) -> Self {
        self.images = Some(images);
        self
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").field("store", &crate::feed::redact(&self.store)).finish_non_exhaustive()
    }
}
