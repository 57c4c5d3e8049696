//! What survives a crash, and the state that is stored for it.

use std::{collections::HashSet, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{dead_letters::Mark, ledger::Tally};
use crate::error::{Fallible, check_version};

const VERSION: u32 = 1;

/// What a pipeline promises if its process is killed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Durability {
    /// Nothing: there are no checkpoints, and files are synced at the close.
    #[default]
    AtClose,
    /// Items of the tickets that a checkpoint returned are kept, and others may be. The caller
    /// stores no state.
    AtLeastOnce {
        /// Whether the feeds belong to an earlier run of this job. They are then appended to,
        /// after a torn last row is cut, even if they were given as [`Mode::Replace`](crate::Mode).
        rejoin: bool,
    },
    /// Feeds return to the last checkpoint that the caller stored.
    ExactlyOnce {
        /// A folder for this job alone, made if missing. Remove it once the job is recorded as
        /// finished, and never before.
        dir: PathBuf,
        /// What the caller stored, or `None` if it has stored no checkpoint yet.
        resume: Option<Resume>,
    },
}

/// A consistent cut through a running pipeline. Store all three parts in one transaction.
#[derive(Clone, Debug, Default)]
#[must_use = "the next checkpoint or close assumes that this one was stored"]
pub struct Checkpoint {
    /// The tickets that became durable since the last checkpoint.
    pub tickets: Vec<u64>,
    /// Replaces the state stored before. It is a few hundred bytes of JSON.
    pub state: Vec<u8>,
    /// Adds to the increments stored before. It is often empty.
    pub increment: Vec<u8>,
}

/// The stored checkpoints of an earlier run.
#[derive(Clone, Default)]
pub struct Resume {
    /// The [`Checkpoint::state`] stored last.
    pub state: Vec<u8>,
    /// Every stored [`Checkpoint::increment`], joined in any order.
    pub increments: Vec<u8>,
}

impl fmt::Debug for Resume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resume").field("state", &String::from_utf8_lossy(&self.state)).finish_non_exhaustive()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub(super) tally: Tally,
    /// The length of all increments so far.
    pub(super) key_bytes: u64,
    pub(super) dead_letters: Mark,
    pub(super) sinks: Vec<(String, Value)>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

impl State {
    pub(super) fn encode(&self) -> Fallible<Vec<u8>> {
        Ok(serde_json::to_vec(&Versioned { version: VERSION, state: self })?)
    }

    pub(super) fn decode(resume: &Resume) -> Fallible<(Self, HashSet<u128>)> {
        let Versioned::<Value> { version, state } = serde_json::from_slice(&resume.state)?;
        check_version(version, VERSION)?;
        let state: Self = serde_json::from_value(state)?;
        let given = resume.increments.len() as u64;
        if given != state.key_bytes {
            return Err(
                format!("it has {} bytes of increments, but {given} were given", state.key_bytes).into()
            );
        }
        Ok((state, resume.increments.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect()))
    }
}
