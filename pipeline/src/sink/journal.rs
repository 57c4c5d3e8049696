//! An append-only file of JSON lines that can return to a checkpoint. JSON Lines feeds, spools and
//! the dead-letter file are all this.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{BufRead, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::disk;
use crate::error::Fallible;

/// The bytes that a job has written to a file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    start: u64,
    end: u64,
    crc: u32,
}

/// What to do about a last line that is not whole.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tail {
    Cut,
    Refuse,
}

#[derive(Debug)]
pub(crate) struct InUse(PathBuf);

impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another run is writing {}", self.0.display())
    }
}

impl std::error::Error for InUse {}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    /// Holds the length that the file may have reached, recorded before each write. It tells rows
    /// that we wrote after the last checkpoint from rows that someone else added.
    intent: Option<File>,
    position: Position,
    /// The file still has an earlier run's content, which goes when the first row comes.
    stale: bool,
    lacks_newline: bool,
    unsynced: bool,
    name_unsynced: bool,
}

impl Journal {
    /// Opens or makes the file, and changes nothing in it. The first write replaces its content,
    /// unless `append_after` or `return_to` is called.
    pub(crate) fn open(path: &Path, intent: Option<&Path>) -> Fallible<Self> {
        fs::create_dir_all(disk::folder_of(path))?;
        let open = |path| File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = open(path)?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(InUse(path.to_owned()).into());
        }
        let intent_file = intent.map(open).transpose()?;
        intent.map(disk::sync_folder_of).transpose()?;
        Ok(Self {
            path: path.to_owned(),
            file,
            intent: intent_file,
            position: Position::default(),
            stale: true,
            lacks_newline: false,
            unsynced: false,
            name_unsynced: true,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.position.end
    }

    /// Keeps the file's content, after checking that it starts and ends with a line of JSON.
    pub(crate) fn append_after(&mut self, tail: Tail) -> Fallible {
        let mut end = self.file.metadata()?.len();
        let (start, line) = self.last_line(end)?;
        let mut first = Vec::new();
        BufReader::new(self.read(0..start)?).read_until(b'\n', &mut first)?;
        if !is_json(&first) {
            return Err("cannot append to it: its first line is not JSON in UTF-8".into());
        }
        if !is_json(&line) {
            if tail == Tail::Refuse || line.ends_with(b"\n") {
                return Err("cannot append to it: its last line is not whole JSON in UTF-8".into());
            }
            end = start;
            self.file.set_len(end)?;
        }
        self.position = Position { start: end, end, crc: 0 };
        self.keep()
    }

    /// Cuts what was written after `position`, once the rest is found unchanged.
    pub(crate) fn return_to(&mut self, position: Position) -> Fallible {
        let len = self.file.metadata()?.len();
        if len < position.end {
            return Err(disk::changed(&format!("it has {len} bytes of {}", position.end)));
        }
        if len > position.end && self.intended()?.is_some_and(|intended| len > intended) {
            return Err(disk::changed("something was added"));
        }
        if disk::checksum(self.read(position.start..position.end)?)? != position.crc {
            return Err(disk::changed("its content differs"));
        }
        self.file.set_len(position.end)?;
        self.file.sync_data()?;
        self.position = position;
        self.keep()
    }

    /// Empties the file now, if it has an earlier run's content.
    pub(crate) fn drop_stale(&mut self) -> Fallible {
        if self.stale { self.clear() } else { Ok(()) }
    }

    pub(crate) fn clear(&mut self) -> Fallible {
        self.file.set_len(0)?;
        (self.position, self.stale, self.lacks_newline, self.unsynced) =
            (Position::default(), false, false, true);
        Ok(())
    }

    /// Appends whole lines. After an error, the file is as it was.
    pub(crate) fn write(&mut self, lines: &[u8]) -> Fallible {
        if lines.is_empty() {
            return Ok(());
        }
        self.drop_stale()?;
        if self.lacks_newline {
            self.append(b"\n")?;
            self.lacks_newline = false;
        }
        self.append(lines)
    }

    pub(crate) fn sync(&mut self) -> Fallible<Position> {
        if self.unsynced {
            self.file.sync_data()?;
            self.unsynced = false;
            if std::mem::take(&mut self.name_unsynced) {
                disk::sync_folder_of(&self.path)?;
            }
        }
        Ok(self.position)
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Fallible<impl Read + '_> {
        (&self.file).seek(SeekFrom::Start(range.start))?;
        Ok((&self.file).take(range.end.saturating_sub(range.start)))
    }

    pub(crate) fn remove_if_empty(self) -> Fallible {
        if self.file.metadata()?.len() == 0 { disk::remove(&self.path) } else { Ok(()) }
    }

    fn append(&mut self, bytes: &[u8]) -> Fallible {
        let end = self.position.end + bytes.len() as u64;
        self.intend(end)?;
        self.unsynced = true;
        self.file.seek(SeekFrom::Start(self.position.end))?;
        if let Err(error) = self.file.write_all(bytes) {
            self.file.set_len(self.position.end)?;
            return Err(error.into());
        }
        let mut crc = crc32fast::Hasher::new_with_initial(self.position.crc);
        crc.update(bytes);
        self.position = Position { start: self.position.start, end, crc: crc.finalize() };
        Ok(())
    }

    fn keep(&mut self) -> Fallible {
        let (end, mut last) = (self.position.end, Vec::new());
        self.read(end.saturating_sub(1)..end)?.read_to_end(&mut last)?;
        (self.stale, self.lacks_newline) = (false, end > 0 && last != b"\n");
        self.intend(end)
    }

    fn intend(&mut self, len: u64) -> Fallible {
        if let Some(intent) = &mut self.intent {
            intent.rewind()?;
            intent.write_all(&len.to_le_bytes())?;
            intent.sync_data()?;
        }
        Ok(())
    }

    fn intended(&mut self) -> Fallible<Option<u64>> {
        let Some(intent) = &mut self.intent else { return Ok(None) };
        let mut bytes = Vec::new();
        intent.rewind()?;
        intent.read_to_end(&mut bytes)?;
        Ok(Some(bytes.try_into().map_or(0, u64::from_le_bytes)))
    }

    /// The last line that is not blank, with all that follows it, and where it starts.
    fn last_line(&self, end: u64) -> Fallible<(u64, Vec<u8>)> {
        let mut window = 64 << 10;
        loop {
            let (from, mut bytes) = (end.saturating_sub(window), Vec::new());
            self.read(from..end)?.read_to_end(&mut bytes)?;
            match memchr::memrchr(b'\n', bytes.trim_ascii_end()) {
                Some(at) => return Ok((from + at as u64 + 1, bytes.split_off(at + 1))),
                None if from == 0 => return Ok((0, bytes)),
                None => window *= 4,
            }
        }
    }
}

/// Whether the line is one JSON value, or blank.
fn is_json(line: &[u8]) -> bool {
    let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    json.is_empty() || serde_json::from_slice::<IgnoredAny>(json).is_ok()
}

impl Drop for Journal {
    /// Closing is not enough while a child process that is starting shares the descriptor.
    fn drop(&mut self) {
        let _closing_unlocks_too = self.file.unlock();
    }
}

impl Position {
    pub(crate) fn is_empty(self) -> bool {
        self.end == 0
    }
}
