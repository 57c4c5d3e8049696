//! The error that stops a pipeline.

use std::{any::Any, fmt, sync::Arc};

/// Any error, as stages and hooks return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Fallible<T = ()> = Result<T, BoxError>;

/// Why a pipeline could not be built, opened or kept going. The message holds the whole cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A target, option or setting is wrong.
    Config,
    /// An open or close hook failed.
    Hook,
    /// A sink could not be opened or written.
    Sink,
    /// Whatever read standard output has closed it, as `head` does. Its rows make no dead letters.
    ReaderGone,
    /// Stored state does not fit this pipeline.
    Resume,
    /// The pipeline was used after its close.
    Closed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub(crate) fn about(kind: ErrorKind, subject: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::new(kind, format_args!("{subject}: {}", describe(&*cause.into())))
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An error, and then each of its sources.
pub(crate) fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source())
}

/// An error and its sources on one line.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in chain(error).skip(1) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A caught panic as an error. The crawler words its own the same way.
#[doc(hidden)]
pub fn from_panic(payload: Box<dyn Any + Send>) -> BoxError {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}

/// Runs users' code, turning a panic into an error.
#[inline]
pub(crate) fn guarded<T>(call: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call))
        .unwrap_or_else(|panic| Err(from_panic(panic)))
}

/// Like [`guarded`], for a future.
pub(crate) async fn guarded_async<T>(future: impl Future<Output = Fallible<T>>) -> Fallible<T> {
    let caught = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(future));
    caught.await.unwrap_or_else(|panic| Err(from_panic(panic)))
}

pub(crate) fn needs_feature(feature: &str) -> BoxError {
    format!("this build lacks the `{feature}` feature of tower-crawl-pipeline").into()
}

/// Refuses stored data that is in another version of its format.
pub(crate) fn check_version(found: u32, ours: u32) -> Fallible {
    if found != ours {
        return Err(format!("its format is version {found}, and this build reads {ours}").into());
    }
    Ok(())
}
