//! The file of items that could not be stored.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use crate::{
    error::Fallible,
    sink::{InUse, Journal, Position, Tail},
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

/// The file is there only while it has letters, or while a job that can be resumed holds it.
pub(super) struct DeadLetters {
    pub(super) path: PathBuf,
    journal: Option<Journal>,
    /// Set when the file must be able to return to a checkpoint.
    intent: Option<PathBuf>,
}

/// The file that a job uses, and how far it has written it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    path: PathBuf,
    position: Option<Position>,
}

impl DeadLetters {
    pub(super) fn open(path: PathBuf, intent: Option<PathBuf>, stored: Option<Mark>) -> Self {
        let (path, position) = stored.map_or((path, None), |mark| (mark.path, mark.position));
        let mut letters = Self { path, journal: None, intent };
        if letters.intent.is_some() {
            let _it_matters_only_once_a_letter_comes = letters.claim(position);
        }
        letters
    }

    /// Opens the file, or one with a number in its name if another run has it.
    fn claim(&mut self, mut position: Option<Position>) -> Fallible {
        let mut path = std::path::absolute(&self.path)?;
        let mut number = 1;
        let mut journal = loop {
            match Journal::open(&path, self.intent.as_deref()) {
                Err(error) if error.is::<InUse>() => (number, position) = (number + 1, None),
                opened => break opened?,
            }
            path = std::path::absolute(self.path.with_extension(format!("{number}.jsonl")))?;
        };
        // Users replay and remove this file between runs, so a change is no reason to stop.
        if position.is_none_or(|position| journal.return_to(position).is_err()) {
            journal.append_after(Tail::Cut)?;
        }
        (self.path, self.journal) = (path, Some(journal));
        Ok(())
    }

    pub(super) fn write(&mut self, letters: &[u8]) -> Fallible {
        if self.journal.is_none() && !letters.is_empty() {
            self.claim(None)?;
        }
        self.journal.as_mut().map_or(Ok(()), |journal| journal.write(letters))
    }

    pub(super) fn sync(&mut self) -> Fallible<Mark> {
        Ok(Mark { path: self.path.clone(), position: self.journal.as_mut().map(Journal::sync).transpose()? })
    }

    pub(super) fn close(&mut self) -> Fallible {
        self.sync()?;
        self.journal.take().map_or(Ok(()), Journal::remove_if_empty)
    }
}
