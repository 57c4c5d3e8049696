//! The blocking side of a pipeline: it owns the sinks and empties the ledger into them.

use std::{
    collections::HashSet,
    fs, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    Checkpoint, Durability, Outcome, Output, Reporter, Resume,
    checkpoint::State,
    dead_letters::{self, DeadLetters, Origin},
    ledger::{Ledger, Tally},
};
use crate::{
    Context, Error, ErrorKind, Feed, Opening, Rejects, Sink,
    error::{Fallible, guarded},
    lock,
    sink::{disk, is_broken_pipe},
};

struct Slot {
    name: String,
    is_stdout: bool,
    sink: Box<dyn Sink>,
    failure: Option<Error>,
}

pub(super) struct Writer {
    slots: Vec<Slot>,
    dead_letters: DeadLetters,
    /// Swapped with the ledger's buffers.
    taken: Output,
    key_bytes: u64,
    /// Whether the caller does again whatever no checkpoint covers.
    redone: bool,
    pub(super) ledger: Arc<Mutex<Ledger>>,
    reporter: Arc<Reporter>,
}

/// The state that the job started with, for a kill before the caller stored any.
const START: &str = "start.json";

fn stored(dir: &Path, resume: Option<Resume>) -> Fallible<Option<(State, HashSet<u128>)>> {
    fs::create_dir_all(dir)?;
    let start = disk::read(&dir.join(START))?.map(|state| Resume { state, increments: Vec::new() });
    if resume.is_some() && start.is_none() {
        return Err(format!("{} has been emptied", dir.display()).into());
    }
    resume.or(start).as_ref().map(State::decode).transpose()
}

impl Writer {
    /// Opens every sink, and gives the keys that duplicate filters had seen.
    pub(super) fn open(
        feeds: Vec<Feed>,
        dead_letters: PathBuf,
        context: &Context,
        mut durability: Durability,
        reporter: Arc<Reporter>,
    ) -> Result<(Self, HashSet<u128>), Error> {
        let unfit = |cause| Error::about(ErrorKind::Resume, "cannot use the pipeline's stored state", cause);
        let (dir, stored) = match &mut durability {
            Durability::ExactlyOnce { dir, resume } => {
                (Some(dir.clone()), stored(dir, resume.take()).map_err(unfit)?)
            }
            _ => (None, None),
        };
        let (state, seen) = stored.unzip();
        let names: Vec<_> = feeds.iter().map(Feed::name).collect();
        check_names(&names, state.as_ref())?;

        let intent = dir.as_ref().map(|dir| dir.join("dead-letters.intent"));
        let dead_letters =
            DeadLetters::open(dead_letters, intent, state.as_ref().map(|state| state.dead_letters.clone()));
        let mut output = Output::for_sinks(feeds.len());
        if let Some(state) = &state {
            output.tally = state.tally;
            state.tally.restore(context.stats());
        }
        let mut writer = Self {
            slots: Vec::new(),
            taken: Output::for_sinks(feeds.len()),
            key_bytes: state.as_ref().map_or(0, |state| state.key_bytes),
            redone: context.checkpoints,
            ledger: Arc::new(Mutex::new(Ledger {
                output,
                dead_letters: dead_letters.path.clone(),
                ..Ledger::default()
            })),
            dead_letters,
            reporter,
        };
        let open_all = || {
            for (feed, name) in feeds.into_iter().zip(names) {
                let state = state.iter().flat_map(|state| &state.sinks).find(|sink| sink.0 == name);
                let opening = Opening::new(context, &durability, &name, state.map(|sink| &sink.1));
                let is_stdout = feed.is_stdout();
                let sink = guarded(|| feed.open(&opening)).map_err(|cause| {
                    Error::about(ErrorKind::Sink, format_args!("cannot open {name}"), cause)
                })?;
                writer.slots.push(Slot { name, is_stdout, sink, failure: None });
            }
            if let (Some(dir), None) = (dir, &state) {
                disk::store(&dir.join(START), &writer.checkpoint()?.state).map_err(unfit)?;
            }
            Ok(())
        };
        match open_all() {
            Ok(()) => Ok((writer, seen.unwrap_or_default())),
            Err(error) => {
                let _the_first_error_matters = writer.close(Outcome::Failed);
                Err(error)
            }
        }
    }

    /// Hands the sinks all that the ledger holds. A failure is left in the ledger.
    pub(super) fn flush(&mut self) {
        self.take(|_| ());
        self.write_dead_letters();
    }

    pub(super) fn checkpoint(&mut self) -> Result<Checkpoint, Error> {
        let (tickets, increment, mut tally) = self.take(|ledger| {
            (mem::take(&mut ledger.tickets), mem::take(&mut ledger.output.keys), ledger.output.tally)
        });
        self.fatal()?;
        let mut sinks = Vec::new();
        for index in 0..self.slots.len() {
            let state = self.call(index, |sink, rejects| sink.checkpoint(rejects))?;
            sinks.push((self.slots[index].name.clone(), state));
        }
        // Rows refused since the cut was taken are rows from before it.
        tally.failed += self.write_dead_letters();
        let dead_letters = self.dead_letters.sync().map_err(|cause| self.dead_letters_failed(cause))?;
        self.fatal()?;
        self.key_bytes += increment.len() as u64;
        let state = State { tally, key_bytes: self.key_bytes, dead_letters, sinks };
        let state = state.encode().map_err(|cause| Error::about(ErrorKind::Sink, "checkpoint", cause))?;
        Ok(Checkpoint { tickets, state, increment })
    }

    pub(super) fn close(&mut self, outcome: Outcome) -> Result<(), Error> {
        self.take(|ledger| ledger.closed = true);
        self.write_dead_letters();
        let outcome = if self.fatal().is_ok() { outcome } else { Outcome::Failed };
        for index in 0..self.slots.len() {
            if let Err(error) = self.call(index, |sink, rejects| sink.close(outcome, rejects))
                && self.fatal().is_err_and(|first| first.to_string() != error.to_string())
            {
                tracing::error!("{error}");
            }
        }
        self.slots.clear();
        self.write_dead_letters();
        self.dead_letters.close().map_err(|cause| self.dead_letters_failed(cause))?;
        self.fatal()
    }

    /// Takes the ledger's rows, with whatever `also` takes under the same lock, and writes them.
    fn take<T>(&mut self, also: impl FnOnce(&mut Ledger) -> T) -> T {
        let taken = {
            let mut ledger = lock(&self.ledger);
            mem::swap(&mut ledger.output.rows, &mut self.taken.rows);
            self.taken.dead_letters.append(&mut ledger.output.dead_letters);
            also(&mut ledger)
        };
        for index in 0..self.slots.len() {
            let mut rows = mem::take(&mut self.taken.rows[index]);
            if !rows.is_empty() {
                self.write(index, &rows);
            }
            rows.clear();
            self.taken.rows[index] = rows;
        }
        taken
    }

    fn write(&mut self, index: usize, rows: &[u8]) {
        let mut unwritten = rows.len();
        let result = match self.slots[index].failure.clone() {
            Some(failure) => Err(failure),
            None => self.call(index, |sink, rejects| {
                let result = sink.write(str::from_utf8(rows)?, rejects);
                unwritten = rejects.unwritten.unwrap_or(unwritten);
                result
            }),
        };
        if let Err(error) = result
            && !self.redone
            && error.kind() != ErrorKind::ReaderGone
        {
            let (name, error) = (&self.slots[index].name, error.to_string());
            for row in String::from_utf8_lossy(&rows[rows.len() - unwritten..]).lines() {
                dead_letters::encode(Origin::Sink, name, &error, row, &mut self.taken.dead_letters);
                self.taken.tally.failed += 1;
            }
        }
    }

    fn call<T>(
        &mut self,
        index: usize,
        call: impl FnOnce(&mut dyn Sink, &mut Rejects) -> Fallible<T>,
    ) -> Result<T, Error> {
        let (slot, mut rejects) = (&mut self.slots[index], Rejects::default());
        let value = guarded(|| call(&mut *slot.sink, &mut rejects)).map_err(|cause| {
            let kind = if slot.is_stdout && is_broken_pipe(&cause) {
                ErrorKind::ReaderGone
            } else {
                ErrorKind::Sink
            };
            let error = Error::about(kind, format_args!("cannot write {}", slot.name), cause);
            slot.failure.get_or_insert_with(|| error.clone());
            lock(&self.ledger).fatal.get_or_insert_with(|| error.clone());
            error
        })?;
        for (row, error) in rejects.rows {
            self.reporter.dead_letter(Origin::Sink, &slot.name, &error, &row, &mut self.taken.dead_letters);
            self.taken.tally.failed += 1;
        }
        Ok(value)
    }

    /// Gives the number of rows that sinks refused since the last call.
    fn write_dead_letters(&mut self) -> u64 {
        let refused = mem::take(&mut self.taken.tally.failed);
        if refused > 0 {
            lock(&self.ledger).output.tally.failed += refused;
            self.reporter.stats.add(Tally::STATS[2], refused);
        }
        if let Err(cause) = self.dead_letters.write(&mem::take(&mut self.taken.dead_letters)) {
            tracing::error!("{}", self.dead_letters_failed(cause));
        }
        lock(&self.ledger).dead_letters.clone_from(&self.dead_letters.path);
        refused
    }

    fn dead_letters_failed(&self, cause: crate::BoxError) -> Error {
        let path = self.dead_letters.path.display();
        let error = Error::about(ErrorKind::Sink, format_args!("cannot write dead letters to {path}"), cause);
        lock(&self.ledger).fatal.get_or_insert_with(|| error.clone());
        error
    }

    fn fatal(&self) -> Result<(), Error> {
        lock(&self.ledger).fatal.clone().map_or(Ok(()), Err)
    }
}

fn check_names(names: &[String], state: Option<&State>) -> Result<(), Error> {
    let mut now = std::collections::BTreeSet::new();
    if let Some(name) = names.iter().find(|name| !now.insert(*name)) {
        return Err(Error::new(ErrorKind::Config, format_args!("{name} is given as a feed twice")));
    }
    match state.map(|state| state.sinks.iter().map(|sink| &sink.0).collect()) {
        Some(before) if now != before => Err(Error::new(
            ErrorKind::Resume,
            format_args!("this job was started with the feeds {before:?}, and cannot go on with {now:?}"),
        )),
        _ => Ok(()),
    }
}
