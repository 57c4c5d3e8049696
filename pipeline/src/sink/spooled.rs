//! Feeds that cannot grow in place. Rows go to a spool, which is the durable point, and each file
//! is rendered from it and renamed. Rendering changes nothing else, so it can be done again.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Destination, Journal, Opening, Position, Rejects, Sink, Tail, disk};
use crate::{
    Durability, Mode, Outcome,
    error::{Fallible, describe},
    feed::{Template, file_name_from},
    format::{LateField, Renderer, Rows, Survey},
};

/// A file feed, with its options settled.
pub(crate) struct FileFeed {
    pub(crate) template: Template,
    pub(crate) renderer: Renderer,
    pub(crate) mode: Mode,
    pub(crate) batch_size: Option<u64>,
    pub(crate) store_empty: bool,
    #[cfg(feature = "s3")]
    pub(crate) bucket: Option<crate::s3::Bucket>,
}

impl FileFeed {
    pub(crate) fn destination(&self, target: &str) -> Fallible<Destination> {
        #[cfg(feature = "s3")]
        if let Some(bucket) = &self.bucket {
            return Ok(Destination::Object(bucket.clone(), target.to_owned()));
        }
        Destination::local(target)
    }
}

/// One file of the feed, and where its rows start in the spool.
#[derive(Serialize, Deserialize)]
struct Part {
    target: String,
    start: u64,
    rows: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    time: String,
    /// The last batch number that was used.
    batch: u64,
    /// The parts that may still have to be rendered.
    parts: VecDeque<Part>,
    position: Position,
}

pub(crate) struct Spooled {
    feed: FileFeed,
    spool: Option<Journal>,
    state: State,
    replaces: bool,
    clears_early: bool,
    /// The stem of our files in the job's folder. With it, the spool is never shortened.
    recovery: Option<PathBuf>,
    /// How many parts the last checkpoint lists, and how many of them were full.
    recorded: (usize, usize),
}

impl Spooled {
    pub(crate) fn open(feed: FileFeed, time: String, opening: &Opening<'_>) -> Fallible<Self> {
        let (recovery, stored) = (opening.recovery(), opening.state::<State>()?);
        let first = feed.destination(&feed.template.expand(&time, 1))?;
        first.check()?;
        // A run that rejoins must find the spool, at whatever time it starts.
        let found_again = matches!(opening.durability, Durability::AtLeastOnce { .. });
        let spool = match &recovery {
            Some(stem) => stem.with_extension("spool"),
            None if first.file().is_some() => feed.template.spool(if found_again { "time" } else { &time }),
            None if found_again => format!("{}.spool.jsonl", file_name_from(opening.name)).into(),
            None => {
                tempfile::Builder::new().prefix("tower-crawl-").suffix(".spool.jsonl").tempfile()?.keep()?.1
            }
        };
        let mut sink = Self {
            spool: Some(Journal::open(&spool, None)?),
            state: State { time, ..State::default() },
            replaces: opening.replaces(feed.mode),
            clears_early: opening.clears_early(feed.mode),
            feed,
            recovery,
            recorded: (0, 0),
        };
        let placed = match stored {
            Some(state) => sink.resume(state, &first),
            None => sink.start(&first),
        };
        if let Err(error) = placed {
            sink.spool.take().map(Journal::remove_if_empty).transpose()?;
            return Err(error);
        }
        Ok(sink)
    }

    fn start(&mut self, first: &Destination) -> Fallible {
        let whole = self.feed.batch_size.is_none();
        let earlier = match (whole && !self.replaces && first.exists()?, first.file()) {
            (true, None) => return Err("it exists, and an object cannot be appended to".into()),
            (appends, file) => file.filter(|_| appends),
        };
        self.feed.renderer.render(earlier, &Rows::none(), &mut io::sink()).map_err(|cause| {
            if earlier.is_some() {
                format!("cannot append to it: {}", describe(&*cause)).into()
            } else {
                cause
            }
        })?;
        if let Some(stem) = &self.recovery {
            let copy = stem.with_extension("earlier");
            disk::remove(&copy)?;
            if let Some(earlier) = earlier {
                fs::copy(earlier, &copy)?;
                File::options().write(true).open(copy)?.sync_data()?;
            }
            if let Some(file) = first.file().filter(|file| whole && file.exists()) {
                add_receipt(stem, file)?;
            }
        }
        let mut rows = 0;
        if self.recovery.is_none() && !self.replaces {
            // A run that was killed leaves its rows here.
            let spool = self.spool()?;
            spool.append_after(Tail::Cut)?;
            disk::read_pieces(spool.read(0..spool.len())?, |piece| {
                rows += memchr::memchr_iter(b'\n', piece).count() as u64
            })?;
        }
        if whole || rows > 0 {
            self.add_part(0, rows)?;
        }
        Ok(())
    }

    fn resume(&mut self, state: State, first: &Destination) -> Fallible {
        if let (Some(stem), Some(file), None) = (&self.recovery, first.file(), self.feed.batch_size)
            && file.exists()
            && !receipts(stem)?.contains(&fingerprint(file)?)
        {
            return Err(disk::changed("its content differs"));
        }
        self.spool()?.return_to(state.position).map_err(|cause| format!("its spool is damaged: {cause}"))?;
        self.state = state;
        self.record();
        Ok(())
    }

    fn spool(&mut self) -> Fallible<&mut Journal> {
        Ok(self.spool.as_mut().ok_or("the feed is closed")?)
    }

    fn room(&self, part: &Part) -> u64 {
        self.feed.batch_size.map_or(u64::MAX, |size| size.saturating_sub(part.rows))
    }

    fn record(&mut self) {
        let parts = &self.state.parts;
        self.recorded = (parts.len(), parts.iter().filter(|part| self.room(part) == 0).count());
    }

    fn add_part(&mut self, start: u64, rows: u64) -> Fallible {
        loop {
            self.state.batch += 1;
            let target = self.feed.template.expand(&self.state.time, self.state.batch);
            // Appending to a split feed means going on after the files that are there.
            let taken = self.state.parts.iter().any(|part| part.target == target)
                || (self.feed.batch_size.is_some()
                    && !self.replaces
                    && self.feed.destination(&target)?.exists()?);
            if !taken {
                self.state.parts.push_back(Part { target, start, rows });
                return Ok(());
            }
        }
    }

    /// Renders the first part, and forgets it.
    fn publish(&mut self) -> Fallible {
        let (Some(part), Some(spool)) = (self.state.parts.front(), &self.spool) else { return Ok(()) };
        let end = self.state.parts.get(1).map_or(spool.len(), |next| next.start);
        let destination = self.feed.destination(&part.target)?;
        let whole = self.feed.batch_size.is_none();
        let earlier = match &self.recovery {
            Some(stem) => Some(stem.with_extension("earlier")).filter(|copy| copy.exists()),
            None if whole && !self.replaces && destination.exists()? => {
                destination.file().map(Path::to_owned)
            }
            None => None,
        };
        let receipt_stem = self.recovery.as_deref().filter(|_| whole);
        let publish = |survey| {
            destination.publish(
                |out| {
                    self.feed.renderer.render(
                        earlier.as_deref(),
                        &Rows::new(spool, part.start..end, survey),
                        out,
                    )
                },
                |draft| receipt_stem.map_or(Ok(()), |stem| add_receipt(stem, draft)),
            )
        };
        // Only a stream cannot be begun again.
        let survey = if let Destination::Stream(_) = destination { Survey::All } else { Survey::Start };
        let published = publish(survey).or_else(|error| {
            if error.is::<LateField>() && survey == Survey::Start { publish(Survey::All) } else { Err(error) }
        });
        let is_unread = matches!(destination, Destination::Stream(None))
            && published.as_ref().is_err_and(super::is_broken_pipe);
        if is_unread && self.recovery.is_none() {
            // Nobody wants the rest.
            self.state.parts.clear();
            self.spool()?.clear()?;
            return self.spool.take().map_or(Ok(()), Journal::remove_if_empty).and(published);
        }
        published.map_err(|cause| {
            format!("{}; its items are kept in {}", describe(&*cause), spool.path().display())
        })?;
        self.state.parts.pop_front();
        if self.recovery.is_none() {
            self.spool()?.clear()?;
        }
        Ok(())
    }

    /// Without checkpoints to wait for, a batch goes out as soon as it is full.
    fn publish_if_full(&mut self) -> Fallible {
        let full = self.state.parts.front().is_some_and(|part| self.room(part) == 0);
        if full && self.recovery.is_none() { self.publish() } else { Ok(()) }
    }

    /// Spools as many of `rows` as fit in one part, and moves past them.
    fn write_part(&mut self, rows: &mut &str) -> Fallible {
        self.publish_if_full()?;
        if self.state.parts.back().is_none_or(|part| self.room(part) == 0) {
            let start = self.spool()?.len();
            self.add_part(start, 0)?;
        }
        let room = self.state.parts.back().map_or(0, |part| self.room(part));
        let ends = (1..=room).zip(memchr::memchr_iter(b'\n', rows.as_bytes()));
        let (count, end) = ends.last().ok_or("a row has no end")?;
        let (now, later) = rows.split_at(end + 1);
        self.spool()?.write(now.as_bytes())?;
        *rows = later;
        self.state.parts.back_mut().into_iter().for_each(|part| part.rows += count);
        self.publish_if_full()
    }
}

impl Sink for Spooled {
    fn write(&mut self, mut rows: &str, rejects: &mut Rejects) -> Fallible {
        while !rows.is_empty() {
            if let Err(error) = self.write_part(&mut rows) {
                rejects.unwritten = Some(rows.len());
                return Err(error);
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Fallible<Value> {
        if std::mem::take(&mut self.clears_early) {
            self.spool()?.drop_stale()?;
            if self.feed.batch_size.is_none()
                && let Some(part) = self.state.parts.front()
            {
                self.feed.destination(&part.target)?.file().map(disk::remove).transpose()?;
            }
        }
        // The last checkpoint is stored by now, so no resume can undo the batches that it filled.
        if self.recovery.is_some() {
            (0..self.recorded.1).try_for_each(|_| self.publish())?;
        }
        self.state.position = self.spool()?.sync()?;
        self.record();
        Ok(serde_json::to_value(&self.state)?)
    }

    fn close(&mut self, outcome: Outcome, _: &mut Rejects) -> Fallible {
        let empty = self.state.batch == 0
            || (self.state.batch == 1 && self.state.parts.iter().any(|part| part.rows == 0));
        let count = if empty {
            // Only a run that succeeded puts an empty feed in the place of an earlier one.
            let first = self.feed.destination(&self.feed.template.expand(&self.state.time, 1))?;
            let wanted = self.feed.store_empty
                && match outcome {
                    Outcome::Succeeded => self.replaces || !first.exists()?,
                    Outcome::Interrupted => self.recovery.is_none() && !first.exists()?,
                    Outcome::Failed => false,
                };
            if wanted && self.state.parts.is_empty() {
                self.add_part(0, 0)?;
            }
            wanted.into()
        } else {
            // A batch that no stored checkpoint lists would be left behind by a resume.
            match (self.recovery.is_some() && self.feed.batch_size.is_some(), outcome) {
                (true, Outcome::Failed) => 0,
                (true, Outcome::Interrupted) => self.recorded.0,
                _ => self.state.parts.len(),
            }
        };
        (0..count).try_for_each(|_| self.publish())?;
        self.spool.take().map_or(Ok(()), Journal::remove_if_empty)
    }
}

fn fingerprint(file: &Path) -> Fallible<(u64, u32)> {
    Ok((fs::metadata(file)?.len(), disk::checksum(File::open(file)?)?))
}

/// The contents that the feed's file may have: the one we found, and those we rendered.
fn receipts(stem: &Path) -> Fallible<Vec<(u64, u32)>> {
    let stored = disk::read(&stem.with_extension("receipts"))?;
    Ok(stored.map(|json| serde_json::from_slice(&json)).transpose()?.unwrap_or_default())
}

fn add_receipt(stem: &Path, file: &Path) -> Fallible {
    let mut receipts = receipts(stem)?;
    receipts.push(fingerprint(file)?);
    disk::store(&stem.with_extension("receipts"), &serde_json::to_vec(&receipts)?)
}
