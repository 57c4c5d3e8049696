//! Small file operations that survive a crash.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use crate::error::Fallible;

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn read(path: &Path) -> Fallible<Option<Vec<u8>>> {
    Ok(optional(fs::read(path))?)
}

pub(crate) fn remove(path: &Path) -> Fallible {
    optional(fs::remove_file(path))?;
    Ok(())
}

/// Replaces a small file, wholly or not at all.
pub(crate) fn store(path: &Path, bytes: &[u8]) -> Fallible {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    sync_folder_of(path)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name of a new or renamed file durable, where the platform can.
pub(crate) fn sync_folder_of(path: &Path) -> Fallible {
    if cfg!(unix) {
        File::open(folder_of(path))?.sync_all()?;
    }
    Ok(())
}

/// Calls `each` with all that `reader` gives, piece by piece.
pub(crate) fn read_pieces(mut reader: impl Read, mut each: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 128 << 10];
    while let count @ 1.. = reader.read(&mut buffer)? {
        each(&buffer[..count]);
    }
    Ok(())
}

pub(crate) fn checksum(reader: impl Read) -> io::Result<u32> {
    let mut crc = crc32fast::Hasher::new();
    read_pieces(reader, |piece| crc.update(piece))?;
    Ok(crc.finalize())
}

pub(crate) fn changed(how: &str) -> crate::BoxError {
    format!("it was changed since this job last wrote it ({how}); put it back, or start a new job").into()
}
