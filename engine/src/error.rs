//! Why a crawl could not start or go on.

use std::fmt;

use crate::{BoxError, pipeline};

/// Why a crawl could not start, or had to stop. A failed request is not one.
#[non_exhaustive]
pub enum Error {
    /// A setting, pattern, file or start URL is wrong. No request was sent.
    Config(String),
    /// The pipeline could not open, or a sink failed for good.
    Pipeline(pipeline::Error),
    /// The source of the start requests failed.
    Start(BoxError),
    /// The job directory or Redis was refused, or could not be read or written.
    Job(String),
}

impl Error {
    pub(crate) fn config(about: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Config(format!("{about}: {cause:#}"))
    }

    pub(crate) fn job(about: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Job(format!("{about}: {cause:#}"))
    }
}

impl From<pipeline::Error> for Error {
    fn from(error: pipeline::Error) -> Self {
        Self::Pipeline(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config(message) | Self::Job(message) => f.write_str(message),
            Self::Pipeline(error) => error.fmt(f),
            Self::Start(error) => write!(f, "cannot read the start requests: {error}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
