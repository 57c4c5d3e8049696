#![doc = include_str!("../README.md")]

mod context;
mod error;
mod feed;
mod format;
#[cfg(feature = "files")]
mod media;
mod row;
mod run;
#[cfg(feature = "s3")]
mod s3;
mod sink;
mod stage;
mod stats;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod table;

pub use context::Context;
pub use error::{BoxError, Error, ErrorKind, from_panic};
pub use feed::{Feed, FeedDefaults, Mode};
pub use format::Format;
#[cfg(feature = "images")]
pub use media::Images;
#[cfg(feature = "files")]
pub use media::{Fetcher, FileStatus, Files, StoredFile};
pub use run::{BoxPipeline, Checkpoint, Durability, Event, Outcome, Report, Resume, Running};
pub use sink::{Opening, Rejects, Sink};
pub use stage::{DropReason, Flow, IntoFlow, Pipeline, Stage};
pub use stats::{Counter, Stats};

/// Locks a mutex whose data stays sound if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
