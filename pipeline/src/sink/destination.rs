//! Where a rendered feed goes.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{disk, stdout::Stdout};
use crate::error::Fallible;

pub(crate) enum Destination {
    /// A regular file, or a name that is free. Links are resolved.
    File(PathBuf),
    /// A pipe or a device, or standard output if there is no path.
    Stream(Option<PathBuf>),
    #[cfg(feature = "s3")]
    Object(crate::s3::Bucket, String),
}

impl Destination {
    pub(crate) fn is_stdout(target: &str) -> bool {
        matches!(target, "-" | "/dev/stdout")
    }

    pub(crate) fn local(target: &str) -> Fallible<Self> {
        // A shell may have pointed standard output at a regular file, which is not ours to replace.
        if Self::is_stdout(target) {
            return Ok(Self::Stream(None));
        }
        Ok(match disk::optional(fs::metadata(target))? {
            None => Self::File(target.into()),
            Some(found) if found.is_file() => Self::File(fs::canonicalize(target)?),
            Some(found) if found.is_dir() => return Err("it is a folder".into()),
            Some(_) => Self::Stream(Some(target.into())),
        })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub(crate) fn exists(&self) -> Fallible<bool> {
        match self {
            Self::File(path) => Ok(disk::optional(fs::metadata(path))?.is_some_and(|found| found.len() > 0)),
            Self::Stream(_) => Ok(false),
            #[cfg(feature = "s3")]
            Self::Object(bucket, key) => Ok(super::block_on(bucket.modified(key))?.is_some()),
        }
    }

    /// Finds out, as far as one can without touching it, whether it can be written.
    pub(crate) fn check(&self) -> Fallible {
        if let Self::File(path) = self {
            disk::optional(File::options().write(true).open(path))?;
            fs::remove_file(draft(path)?.0)?;
        }
        self.exists().map(drop)
    }

    pub(crate) fn stream(path: Option<&Path>) -> Fallible<Box<dyn Write + Send>> {
        Ok(match path {
            Some(path) => Box::new(File::options().write(true).open(path)?),
            None => Box::new(Stdout::new()),
        })
    }

    /// Replaces the content with what `fill` writes. A file changes wholly or not at all, and
    /// `ready` sees the new one just before.
    pub(crate) fn publish(
        &self,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> Fallible,
        ready: impl FnOnce(&Path) -> Fallible,
    ) -> Fallible {
        match self {
            Self::File(path) => {
                let (draft, mut file) = draft(path)?;
                let finish = || -> Fallible {
                    if let Some(earlier) = disk::optional(fs::metadata(path))? {
                        file.set_permissions(earlier.permissions())?;
                    }
                    fill(&mut file)?;
                    file.sync_data()?;
                    ready(&draft)?;
                    Ok(fs::rename(&draft, path)?)
                };
                finish().inspect_err(|_| drop(fs::remove_file(&draft)))?;
                disk::sync_folder_of(path)
            }
            Self::Stream(None) => {
                // A renderer may have wrapped the error, whose kind matters here.
                let mut out = Stdout::new();
                let filled = fill(&mut out);
                if out.is_gone { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) } else { filled }
            }
            Self::Stream(path) => fill(&mut Self::stream(path.as_deref())?),
            #[cfg(feature = "s3")]
            Self::Object(bucket, key) => {
                let mut file = tempfile::NamedTempFile::new()?;
                fill(file.as_file_mut())?;
                super::block_on(bucket.upload(key, file.path()))
            }
        }
    }
}

/// A new file beside `path`. Its name is fixed, so that kills do not pile them up.
fn draft(path: &Path) -> Fallible<(PathBuf, File)> {
    fs::create_dir_all(disk::folder_of(path))?;
    let draft = path.with_added_extension("tower-crawl-draft");
    disk::remove(&draft)?;
    let file = File::create_new(&draft)?;
    Ok((draft, file))
}
