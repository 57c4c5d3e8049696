//! Files that a crash leaves whole or as they were.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::BoxError;

/// Has `make` write a file under another name, which then takes the place of `path` in one step.
pub(super) fn replace(path: &Path, make: impl FnOnce(&Path) -> Result<(), BoxError>) -> Result<(), BoxError> {
    let draft = path.with_extension("draft");
    File::create(&draft)?;
    make(&draft)?;
    fs::rename(draft, path)?;
    Ok(path.parent().map_or(Ok(()), sync_folder)?)
}

pub(super) fn write(path: &Path, bytes: &[u8]) -> Result<(), BoxError> {
    replace(path, |draft| {
        let mut file = File::create(draft)?;
        file.write_all(bytes)?;
        Ok(file.sync_data()?)
    })
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
