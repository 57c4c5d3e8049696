//! The folder or bucket that holds downloaded files.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use md5::{Digest, Md5};
use tempfile::TempPath;

use crate::{Context, error::Fallible, sink::disk};

#[derive(Clone)]
pub(super) enum Store {
    Folder(PathBuf),
    #[cfg(feature = "s3")]
    Bucket(crate::s3::Bucket, String),
}

pub(super) async fn off_thread<T: Send + 'static>(
    call: impl FnOnce() -> Fallible<T> + Send + 'static,
) -> Fallible<T> {
    tokio::task::spawn_blocking(call).await?
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn checksum(file: &Path) -> Fallible<String> {
    let file = file.to_owned();
    off_thread(move || {
        let mut md5 = Md5::new();
        disk::read_pieces(File::open(file)?, |piece| md5.update(piece))?;
        Ok(hex(&md5.finalize()))
    })
    .await
}

impl Store {
    #[cfg_attr(not(feature = "s3"), expect(unused_variables, reason = "only S3 has settings"))]
    pub(super) async fn open(target: &str, context: &Context) -> Fallible<Self> {
        let folder = match target.split_once("://") {
            #[cfg(feature = "s3")]
            Some(("s3", _)) => {
                let (bucket, prefix) = crate::s3::Bucket::open(target, context).await?;
                return Ok(Self::Bucket(bucket, prefix.trim_end_matches('/').to_owned()));
            }
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => return Err(crate::error::needs_feature("s3")),
            Some(("file", path)) => crate::feed::decode(path)?,
            None if !target.is_empty() => target.to_owned(),
            _ => return Err("a store is a folder, or a file:// or s3:// URL".into()),
        };
        fs::create_dir_all(&folder)?;
        let store = Self::Folder(folder.into());
        store.draft()?;
        Ok(store)
    }

    /// An empty file that [`put`](Self::put) can take, and that is removed otherwise.
    pub(super) fn draft(&self) -> Fallible<TempPath> {
        let folder = match self {
            Self::Folder(folder) => folder.clone(),
            #[cfg(feature = "s3")]
            Self::Bucket(..) => return Ok(tempfile::NamedTempFile::new()?.into_temp_path()),
        };
        // Unlike a temporary file's, its permissions are those of any new file.
        Ok(tempfile::Builder::new()
            .prefix(".draft-")
            .make_in(folder, |path| File::create_new(path))?
            .into_temp_path())
    }

    /// The checksum of the stored file, if it is younger than `expires`.
    pub(super) async fn fresh(&self, name: &str, expires: Duration) -> Fallible<Option<String>> {
        let is_fresh = |written: Option<SystemTime>| {
            written.is_some_and(|at| at.elapsed().unwrap_or_default() < expires)
        };
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                let written = disk::optional(path.metadata().and_then(|file| file.modified()))?;
                Ok(if is_fresh(written) { Some(checksum(&path).await?) } else { None })
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket, prefix) => {
                let key = format!("{prefix}/{name}");
                if !is_fresh(bucket.modified(&key).await?) {
                    return Ok(None);
                }
                // An ETag is no MD5 once the object is encrypted or was sent in parts.
                let copy = self.draft()?;
                bucket.download(&key, &copy).await?;
                checksum(&copy).await.map(Some)
            }
        }
    }

    /// Stores the draft under `name`, wholly or not at all, and gives its checksum.
    pub(super) async fn put(&self, name: &str, draft: TempPath, durable: bool) -> Fallible<String> {
        let checksum = checksum(&draft).await?;
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                off_thread(move || {
                    fs::create_dir_all(disk::folder_of(&path))?;
                    if durable {
                        File::options().write(true).open(&draft)?.sync_data()?;
                    }
                    draft.persist(&path)?;
                    if durable { disk::sync_folder_of(&path) } else { Ok(()) }
                })
                .await?;
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket, prefix) => bucket.upload(&format!("{prefix}/{name}"), &draft).await?,
        }
        Ok(checksum)
    }
}
