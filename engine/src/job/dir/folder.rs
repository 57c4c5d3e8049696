//! The files of a job directory, and who may use them.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    BoxError, Error, Fingerprint,
    job::{Name, Status, durable},
};

/// It covers every file in the directory.
const VERSION: u32 = 1;
const LABEL: &str = "job.json";
const LOCK: &str = "lock";
const STATUS: &str = "status.json";

#[derive(Serialize, Deserialize)]
struct Label {
    version: u32,
    #[serde(default)]
    spider: String,
}

/// A job directory that this process has locked, and the folder of one run in it.
pub(super) struct Folder {
    root: PathBuf,
    run: PathBuf,
    _lock: File,
}

impl Folder {
    pub(super) fn open(root: &Path, name: &Name) -> Result<Self, BoxError> {
        if root.join("requests.queue").exists() || root.join("requests.seen").exists() {
            return Err("it holds a job of Scrapy's, which cannot be resumed here; name another".into());
        }
        fs::create_dir_all(root)?;
        // A folder that has other uses keeps its mode. All that is secret is in the run's own.
        if fs::read_dir(root)?.next().is_none() {
            make_private(root)?;
        }
        let lock = lock(&root.join(LOCK))?;
        if !check_label(root, name)? {
            let label = Label { version: VERSION, spider: name.spider.clone() };
            durable::write(&root.join(LABEL), &serde_json::to_vec(&label)?)?;
        }
        let run = run_folder(root, name);
        fs::create_dir_all(&run)?;
        make_private(&run)?;
        durable::sync_folder(root)?;
        let folder = Self { root: root.to_owned(), run, _lock: lock };
        if folder.run.join(STATUS).exists() && !folder.database().exists() {
            return Err(format!("{} has been removed", folder.database().display()).into());
        }
        Ok(folder)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.run.join("queue.redb")
    }

    pub(super) fn pipeline(&self) -> PathBuf {
        self.run.join("pipeline")
    }

    /// Leaves the counts where another process can read them. They are only a copy, so they are not synced.
    pub(super) fn publish(&self, status: Status) -> Result<(), BoxError> {
        let draft = self.run.join("status.draft");
        fs::write(&draft, serde_json::to_vec(&status)?)?;
        Ok(fs::rename(draft, self.run.join(STATUS))?)
    }

    pub(super) fn blame(&self, cause: BoxError) -> Error {
        blame(&self.root, cause)
    }
}

pub(super) fn blame(root: &Path, cause: BoxError) -> Error {
    Error::job(format_args!("cannot use the job directory {}", root.display()), cause)
}

pub(super) fn status(root: &Path, name: &Name) -> Result<Status, BoxError> {
    check_label(root, name)?;
    let Some(bytes) = read(&run_folder(root, name).join(STATUS))? else {
        return Err(format!("it has no job for {name}").into());
    };
    let status: Status = serde_json::from_slice(&bytes)?;
    Ok(match File::open(root.join(LOCK))?.try_lock_shared() {
        Ok(()) => Status { queued: status.queued + status.leased, leased: 0, ..status },
        Err(_) => status,
    })
}

/// Waits a little, for a process that is exiting or only reading the status.
fn lock(path: &Path) -> Result<File, BoxError> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    for _ in 0..50 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(cause)) => return Err(format!("it cannot be locked: {cause}").into()),
        }
    }
    Err("another process is running a job in it".into())
}

/// Whether the directory has a label. One that does not fit is an error.
fn check_label(root: &Path, name: &Name) -> Result<bool, BoxError> {
    let Some(bytes) = read(&root.join(LABEL))? else { return Ok(false) };
    match serde_json::from_slice(&bytes).map_err(|cause| format!("its {LABEL} is not a job's: {cause}"))? {
        Label { version: VERSION, spider } if spider == name.spider => Ok(true),
        Label { version: VERSION, spider } => {
            Err(format!("it belongs to the spider {spider:?}, not to {:?}", name.spider).into())
        }
        Label { version, .. } => {
            Err(format!("its format is version {version}, and this release reads {VERSION}").into())
        }
    }
}

/// An id is any text, so only its plain characters are shown, and a hash tells it from others.
fn run_folder(root: &Path, name: &Name) -> PathBuf {
    root.join(name.run.as_ref().map_or("run".into(), |id| {
        let plain: String = id.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
        format!("run-{plain}-{:016x}", Fingerprint::of(id).0 as u64)
    }))
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn make_private(_folder: &Path) -> io::Result<()> {
    #[cfg(unix)]
    fs::set_permissions(_folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}
