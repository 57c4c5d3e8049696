//! Sinks: the trait, and those that write files.

mod compression;
mod destination;
pub(crate) mod disk;
mod journal;
mod lines;
mod spooled;
mod stdout;

use std::path::PathBuf;

pub(crate) use compression::{Buffered, Compression};
pub(crate) use destination::Destination;
pub(crate) use journal::{InUse, Journal, Position, Tail};
pub(crate) use lines::{Lines, Streamed};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
pub(crate) use spooled::{FileFeed, Spooled};

use crate::{BoxError, Context, Durability, Mode, Outcome};

/// A place where rows end. Give your own to [`Feed::custom`](crate::Feed::custom).
///
/// Methods run one at a time on a blocking thread of the tokio runtime, so they may block. An
/// error is fatal to the run; a single bad row belongs in [`Rejects`].
pub trait Sink: Send + 'static {
    /// Takes rows, each a line of JSON that ends with `\n`. An error must leave none of them stored.
    fn write(&mut self, rows: &str, rejects: &mut Rejects) -> Result<(), BoxError>;

    /// Makes every row so far durable, and gives the state that [`Opening::state`] has on a resume.
    fn checkpoint(&mut self, rejects: &mut Rejects) -> Result<Value, BoxError>;

    /// Finishes the output. It is called after a failure too.
    fn close(&mut self, outcome: Outcome, rejects: &mut Rejects) -> Result<(), BoxError>;
}

/// Rows that a sink cannot store. They become dead letters.
#[derive(Debug, Default)]
pub struct Rejects {
    /// Each row with its cause.
    pub(crate) rows: Vec<(String, String)>,
    /// After a failed write that did store its first rows, the length of the rest.
    pub(crate) unwritten: Option<usize>,
}

impl Rejects {
    /// Adds a row, as it was given to [`Sink::write`], with the cause.
    pub fn push(&mut self, row: &str, cause: impl ToString) {
        self.rows.push((row.trim_end().to_owned(), cause.to_string()));
    }
}

/// What a [`Sink`] is told when it opens.
#[derive(Debug)]
pub struct Opening<'a> {
    context: &'a Context,
    pub(crate) durability: &'a Durability,
    name: &'a str,
    state: Option<&'a Value>,
}

impl<'a> Opening<'a> {
    pub(crate) fn new(
        context: &'a Context,
        durability: &'a Durability,
        name: &'a str,
        state: Option<&'a Value>,
    ) -> Self {
        Self { context, durability, name, state }
    }

    /// The run's context.
    pub fn context(&self) -> &Context {
        self.context
    }

    /// What the sink gave at the checkpoint to which it must return, if this is a resume.
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>, BoxError> {
        Ok(Option::deserialize(self.state.unwrap_or(&Value::Null))?)
    }

    /// The stem of this sink's files in the job's folder, if it must return to checkpoints.
    pub(crate) fn recovery(&self) -> Option<PathBuf> {
        let Durability::ExactlyOnce { dir, .. } = self.durability else { return None };
        Some(dir.join(format!("{:016x}", siphasher::sip::SipHasher13::new().hash(self.name.as_bytes()))))
    }

    pub(crate) fn rejoins(&self) -> bool {
        matches!(self.durability, Durability::AtLeastOnce { rejoin: true })
    }

    pub(crate) fn replaces(&self, mode: Mode) -> bool {
        mode == Mode::Replace && !self.rejoins()
    }

    /// Whether earlier output must go at the first checkpoint, lest a rejoin take it for its own.
    pub(crate) fn clears_early(&self, mode: Mode) -> bool {
        self.replaces(mode) && matches!(self.durability, Durability::AtLeastOnce { .. })
    }
}

/// Waits for network I/O on a sink's blocking thread.
#[cfg(any(feature = "postgres", feature = "s3"))]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

pub(crate) fn is_broken_pipe(cause: &BoxError) -> bool {
    cause.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}
