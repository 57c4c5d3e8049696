//! JSON Lines, written in place as rows come.

use std::{io::Write, path::Path};

use serde_json::Value;

use super::{Journal, Opening, Position, Rejects, Sink, Tail};
use crate::{Mode, Outcome, error::Fallible};

/// A plain local file.
pub(crate) struct Lines {
    journal: Option<Journal>,
    existed: bool,
    store_empty: bool,
    clears_early: bool,
    /// What `%(time)s` stood for in the path.
    time: String,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct State {
    time: String,
    position: Position,
}

impl Lines {
    pub(crate) fn open(
        path: &Path,
        mode: Mode,
        store_empty: bool,
        time: String,
        opening: &Opening<'_>,
    ) -> Fallible<Self> {
        let existed = path.symlink_metadata().is_ok();
        let intent = opening.recovery().map(|stem| stem.with_extension("intent"));
        let mut journal = Journal::open(path, intent.as_deref())?;
        let replaces = opening.replaces(mode);
        let placed = match opening.state::<State>()? {
            Some(State { position, .. }) if !(replaces && position.is_empty()) => journal.return_to(position),
            _ if replaces => Ok(()),
            _ => journal.append_after(if opening.rejoins() { Tail::Cut } else { Tail::Refuse }),
        };
        if let Err(error) = placed {
            if !existed {
                journal.remove_if_empty()?;
            }
            return Err(error);
        }
        Ok(Self {
            journal: Some(journal),
            existed,
            store_empty,
            clears_early: opening.clears_early(mode),
            time,
        })
    }

    fn journal(&mut self) -> Fallible<&mut Journal> {
        Ok(self.journal.as_mut().ok_or("the feed is closed")?)
    }
}

impl Sink for Lines {
    fn write(&mut self, rows: &str, _: &mut Rejects) -> Fallible {
        self.journal()?.write(rows.as_bytes())
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Fallible<Value> {
        if self.clears_early {
            self.journal()?.drop_stale()?;
        }
        Ok(serde_json::to_value(State { position: self.journal()?.sync()?, time: self.time.clone() })?)
    }

    fn close(&mut self, outcome: Outcome, _: &mut Rejects) -> Fallible {
        let Some(mut journal) = self.journal.take() else { return Ok(()) };
        if outcome == Outcome::Succeeded && self.store_empty {
            journal.drop_stale()?;
        }
        journal.sync()?;
        let wanted = self.existed || (self.store_empty && outcome != Outcome::Failed);
        if wanted { Ok(()) } else { journal.remove_if_empty() }
    }
}

/// Standard output, a pipe or a device, which cannot take anything back.
pub(crate) struct Streamed(pub(crate) Box<dyn Write + Send>);

impl Sink for Streamed {
    fn write(&mut self, rows: &str, _: &mut Rejects) -> Fallible {
        self.0.write_all(rows.as_bytes())?;
        Ok(self.0.flush()?)
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Fallible<Value> {
        Ok(Value::Null)
    }

    fn close(&mut self, _: Outcome, _: &mut Rejects) -> Fallible {
        Ok(())
    }
}
