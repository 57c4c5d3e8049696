//! The file of items that could not be stored.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use crate::{
    error::Fallible,
    sink::{Journal, Position, Tail},
};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Origin {
    Stage,
    Sink,
}

#[derive(Deserialize)]
pub(super) struct Letter {
    pub(super) version: u32,
    pub(super) origin: Origin,
    pub(super) at: String,
    pub(super) item: Box<RawValue>,
}

/// Adds one line to `file`. `item` is JSON text.
pub(super) fn encode(origin: Origin, at: &str, error: &str, item: &str, file: &mut Vec<u8>) {
    let (origin, at, error) = (json!(origin), json!(at), json!(error));
    let line =
        format!(r#"{{"version":{VERSION},"origin":{origin},"at":{at},"error":{error},"item":{item}}}"#);
    file.extend_from_slice(line.as_bytes());
    file.push(b'\n');
}

/// The file is made when the first letter comes.
pub(super) struct DeadLetters {
    pub(super) path: PathBuf,
    journal: Option<Journal>,
    /// Set when the file must be able to return to a checkpoint.
    intent: Option<PathBuf>,
}

impl DeadLetters {
    pub(super) fn open(path: PathBuf, intent: Option<PathBuf>, stored: Option<Position>) -> Fallible<Self> {
        let mut letters = Self { path, journal: None, intent };
        if letters.intent.is_some() && letters.path.exists() {
            let mut journal = Journal::open(&letters.path, letters.intent.as_deref())?;
            // Users replay and remove this file between runs, so a change is no reason to stop.
            if stored.is_none_or(|position| journal.return_to(position).is_err()) {
                journal.append_after(Tail::Cut)?;
            }
            letters.journal = Some(journal);
        }
        Ok(letters)
    }

    pub(super) fn write(&mut self, letters: &[u8]) -> Fallible {
        if self.journal.is_none() && !letters.is_empty() {
            let mut journal = Journal::open(&self.path, self.intent.as_deref())?;
            journal.append_after(Tail::Cut)?;
            self.journal = Some(journal);
        }
        self.journal.as_mut().map_or(Ok(()), |journal| journal.write(letters))
    }

    pub(super) fn sync(&mut self) -> Fallible<Position> {
        self.journal.as_mut().map_or(Ok(Position::default()), Journal::sync)
    }

    pub(super) fn close(&mut self) -> Fallible {
        self.sync()?;
        self.journal.take().map_or(Ok(()), Journal::remove_if_empty)
    }
}
