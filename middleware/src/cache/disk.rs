//! Records in a redb file, which a thread commits in groups.

use std::{
    fs::{DirBuilder, File},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};

use super::identity::Digest;
use crate::{BoxError, Error, ErrorKind};

const FORMAT_VERSION: u32 = 1;
const FORMAT: TableDefinition<'_, (), u32> = TableDefinition::new("format");
const RECORDS: TableDefinition<'_, &Digest, &[u8]> = TableDefinition::new("records");

const COMMIT_EVERY: Duration = Duration::from_millis(500);
/// With this much unwritten, whoever adds more waits for the disk.
const MOST_WAITING: usize = 64 << 20;

pub(super) struct Disk {
    shared: Arc<Shared>,
    /// Dropping the sender stops the thread.
    writer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    database: Guarded,
    directory: PathBuf,
    changes: Mutex<Changes>,
    /// Held during a commit; it keeps the first failure for `flush`.
    failure: Mutex<Option<BoxError>>,
}

/// `None` is a removal.
type Group = HashMap<Digest, Option<Bytes>>;

#[derive(Default)]
struct Changes {
    waiting: Group,
    waiting_bytes: usize,
    committing: Arc<Group>,
}

impl Disk {
    pub(super) fn open(directory: &Path) -> Result<Self, Error> {
        let failed = |cause: BoxError| {
            Error::new(ErrorKind::Io, format!("cannot open the HTTP cache in {}", directory.display()))
                .caused_by(cause)
        };
        let shared = Arc::new(Shared {
            database: Guarded(Some(unless_damaged(|| open_database(directory)).map_err(failed)?)),
            directory: directory.to_owned(),
            changes: Mutex::default(),
            failure: Mutex::default(),
        });
        let ((stop, stopped), for_writer) = (mpsc::channel(), Arc::clone(&shared));
        let writer = std::thread::Builder::new().name("http-cache".to_owned()).spawn(move || {
            while stopped.recv_timeout(COMMIT_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                for_writer.commit();
            }
            for_writer.commit();
        });
        Ok(Self { shared, writer: Some((stop, writer.map_err(|cause| failed(cause.into()))?)) })
    }

    pub(super) fn get(&self, key: &Digest) -> Result<Option<Bytes>, BoxError> {
        let changes = self.shared.changes.lock();
        if let Some(change) = changes.waiting.get(key).or_else(|| changes.committing.get(key)) {
            return Ok(change.clone());
        }
        drop(changes);
        self.shared.database.with(|database| {
            let records = database.begin_read()?.open_table(RECORDS)?;
            Ok(records.get(key)?.map(|record| Bytes::copy_from_slice(record.value())))
        })
    }

    pub(super) fn put(&self, key: Digest, record: Option<Bytes>) {
        let mut changes = self.shared.changes.lock();
        changes.waiting_bytes += record.as_ref().map_or(0, Bytes::len);
        changes.waiting.insert(key, record);
        if changes.waiting_bytes > MOST_WAITING {
            drop(changes);
            self.shared.commit();
        }
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        self.shared.commit();
        let message = || format!("cannot write the HTTP cache in {}", self.shared.directory.display());
        let failure = self.shared.failure.lock().take();
        failure.map_or(Ok(()), |cause| Err(Error::new(ErrorKind::Io, message()).caused_by(cause)))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some((stop, writer)) = self.writer.take() {
            drop(stop);
            let _ = writer.join();
        }
    }
}

impl Shared {
    /// A group that cannot be written is lost, which costs only misses.
    fn commit(&self) {
        let mut failure = self.failure.lock();
        let group = {
            let mut changes = self.changes.lock();
            (changes.committing, changes.waiting_bytes) = (Arc::new(std::mem::take(&mut changes.waiting)), 0);
            Arc::clone(&changes.committing)
        };
        if !group.is_empty()
            && let Err(error) = self.database.with(|database| write(database, &group))
            && failure.is_none()
        {
            tracing::error!("cannot write the HTTP cache in {}: {error}", self.directory.display());
            *failure = Some(error);
        }
        self.changes.lock().committing = Arc::default();
    }
}

/// A database that is only ever used, and closed, through [`unless_damaged`].
struct Guarded(Option<Database>);

impl Guarded {
    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, BoxError>) -> Result<T, BoxError> {
        unless_damaged(|| work(self.0.as_ref().ok_or("it is closed")?))
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = unless_damaged(|| Ok(self.0.take().map(drop)));
    }
}

/// redb panics on a damaged page, and checking them all beforehand would read the whole file.
fn unless_damaged<T>(work: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("cache.redb is damaged; delete it".into()))
}

fn write(database: &Database, group: &Group) -> Result<(), BoxError> {
    let transaction = database.begin_write()?;
    let mut records = transaction.open_table(RECORDS)?;
    for (key, record) in group {
        match record {
            Some(record) => records.insert(key, &record[..])?,
            None => records.remove(key)?,
        };
    }
    drop(records);
    Ok(transaction.commit()?)
}

fn open_database(directory: &Path) -> Result<Database, BoxError> {
    let (path, mut folder, mut file) = (directory.join("cache.redb"), DirBuilder::new(), File::options());
    // Pages behind a login, and the cookies that they set, are kept here.
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    folder.recursive(true).create(directory)?;
    file.create(true).append(true).open(&path)?;
    let database = match Database::builder().set_cache_size(16 << 20).create(&path) {
        Err(DatabaseError::DatabaseAlreadyOpen) => {
            return Err("another crawl is using it; wait for that one, or choose another directory".into());
        }
        opened => opened?,
    };
    let transaction = database.begin_write()?;
    let mut format = transaction.open_table(FORMAT)?;
    let version = format.get(())?.map_or(FORMAT_VERSION, |version| version.value());
    if version != FORMAT_VERSION {
        return Err(format!("it is in format {version}, and this release reads {FORMAT_VERSION}").into());
    }
    format.insert((), FORMAT_VERSION)?;
    drop((format, transaction.open_table(RECORDS)?));
    transaction.commit()?;
    Ok(database)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_adds_past_64_mib_unwritten_commits_it() {
        let directory = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(directory.path()).unwrap();
        let (stop, writer) = disk.writer.take().unwrap();
        drop(stop);
        writer.join().unwrap();
        let mebibyte = Bytes::from(vec![0; 1 << 20]);
        (0..64).for_each(|_| disk.put([0; 32], Some(mebibyte.clone())));
        assert_eq!(disk.shared.changes.lock().waiting.len(), 1);
        disk.put([0; 32], Some("x".into()));
        assert!(disk.shared.changes.lock().waiting.is_empty());
        assert_eq!(disk.get(&[0; 32]).unwrap().unwrap(), "x");
    }

    #[test]
    fn another_format_is_refused_by_its_number() {
        let directory = tempfile::tempdir().unwrap();
        let database = open_database(directory.path()).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction.open_table(FORMAT).unwrap().insert((), 9).unwrap();
        transaction.commit().unwrap();
        drop(database);
        assert!(open_database(directory.path()).unwrap_err().to_string().contains("format 9"));
    }
}
