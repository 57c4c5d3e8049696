//! Measuring a body against `download_maxsize` and `download_warnsize`, on the wire and once decoded.

use std::sync::Arc;

use url::Url;

use crate::{
    Error, ErrorKind, Meta,
    meta::shared::{DownloadMaxSize, DownloadWarnSize},
    urls,
};

/// Sizes in bytes, where 0 is none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) max: u64,
    pub(crate) warn: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max: 1 << 30, warn: 32 << 20 }
    }
}

impl Limits {
    /// These limits, under the request's own.
    pub(crate) fn for_request(self, meta: Option<&Meta>) -> Result<Self, Error> {
        let Some(meta) = meta else { return Ok(self) };
        Ok(Self {
            max: meta.get(DownloadMaxSize)?.unwrap_or(self.max),
            warn: meta.get(DownloadWarnSize)?.unwrap_or(self.warn),
        })
    }
}

pub(crate) struct Meter {
    pub(crate) limits: Limits,
    pub(crate) url: Arc<Url>,
    pub(crate) total: u64,
}

impl Meter {
    #[inline]
    pub(crate) fn add(&mut self, bytes: usize, stage: &str) -> Result<(), Error> {
        self.total += bytes as u64;
        self.check(self.total, stage)
    }

    #[inline]
    pub(crate) fn check(&mut self, size: u64, stage: &str) -> Result<(), Error> {
        let Limits { max, warn } = self.limits;
        if max != 0 && size > max {
            let message = format!("the {stage} size of {size} bytes is over the download_maxsize of {max}");
            return Err(Error::new(ErrorKind::TooLarge, message).at(&self.url));
        }
        if warn != 0 && size > warn {
            self.limits.warn = 0;
            let url = urls::printable(&self.url);
            tracing::warn!(
                "the {stage} size of {size} bytes is over the download_warnsize of {warn} for {url}"
            );
        }
        Ok(())
    }
}

impl std::fmt::Debug for Meter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Meter").field("limits", &self.limits).field("total", &self.total).finish()
    }
}
