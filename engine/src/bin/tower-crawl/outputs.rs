//! Where a crawl's results go, checked before it starts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tower_crawl::{
    Feed, Result, Settings,
    pipeline::{FeedDefaults, Mode},
};

/// The feeds of `-O` and `-o`, and those of `FEEDS`.
pub(crate) fn feeds(
    settings: &Settings,
    replace: &[String],
    append: &[String],
) -> Result<(Vec<Feed>, Vec<Feed>)> {
    let defaults = FeedDefaults::from_settings(|name| settings.get(name).ok())?;
    let targets =
        replace.iter().map(|it| (it, Mode::Replace)).chain(append.iter().map(|it| (it, Mode::Append)));
    let given = targets.map(|(target, mode)| defaults.feed(target, mode)).collect::<Result<_, _>>()?;
    Ok((given, defaults.feeds(&settings.get("FEEDS")?)?))
}

/// Refuses an output that is also an input, or another output. `feeds` may share a database.
pub(crate) fn check_distinct(inputs: &[PathBuf], feeds: &[PathBuf], others: &[&Path]) -> Result {
    let place =
        |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or_default();
    let mut taken: Vec<_> = inputs.iter().map(|path| (place(path), "read")).collect();
    let outputs = feeds.iter().map(|path| (&**path, true)).chain(others.iter().map(|path| (*path, false)));
    for (path, is_feed) in outputs.filter(|(path, _)| path.is_file() || !path.exists()) {
        let here = place(path);
        match taken.iter().find(|(other, role)| *other == here && (*role == "read" || !is_feed)) {
            Some((_, role)) => {
                return Err(format!("cannot write {}: it is also to be {role}", path.display()).into());
            }
            None => taken.push((here, "written as another output")),
        }
    }
    Ok(())
}

/// Finds out now, and without changing it, whether a file can be written at the end.
pub(crate) fn check_writable(path: &Path) -> Result {
    let existed = path.symlink_metadata().is_ok();
    // Opening a pipe would wait for its reader, and closing it would end its input.
    if existed && !path.is_file() && !path.is_dir() {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::File::options().append(true).create(true).open(path))
        .and_then(|_| if existed { Ok(()) } else { fs::remove_file(path) })
        .map_err(|cause| cannot_write(path, &cause))
}

pub(crate) fn write(path: &Path, text: &str) -> Result {
    fs::write(path, text).map_err(|cause| cannot_write(path, &cause))
}

pub(crate) fn cannot_write(path: &Path, cause: &std::io::Error) -> tower_crawl::BoxError {
    format!("cannot write {}: {cause}", path.display()).into()
}
