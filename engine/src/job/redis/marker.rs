//! How a worker knows that its feeds are from this job, and must be added to rather than replaced.
//!
//! A small file lies beside each feed. It goes wherever the feed's folder goes, which the name of a
//! machine or a container does not.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{BoxError, Feed, Fingerprint, job::durable};

pub(super) struct Markers {
    paths: Vec<PathBuf>,
    token: String,
    /// Whether there may be feeds that no marker can vouch for, such as a table that workers share.
    pub(super) is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    /// The feed was closed when the job had finished.
    Complete,
    /// It may have a torn tail, or be a spool still.
    InUse,
}

impl Markers {
    pub(super) fn new(feeds: &[Feed], token: &str) -> Self {
        let names = feeds.iter().filter(|feed| !feed.is_stdout()).map(Feed::name);
        let (remote, local): (Vec<_>, Vec<_>) = names.partition(|name| name.contains("://"));
        let paths: Vec<_> = local.iter().filter_map(|name| beside(name)).collect();
        Self { is_partial: paths.is_empty() || !remote.is_empty(), paths, token: token.to_owned() }
    }

    /// What an earlier run of this job left, if there was one here.
    pub(super) fn read(&self) -> io::Result<Option<Mark>> {
        let mut found = None;
        for path in self.paths.iter().filter(|path| path.exists()) {
            let text = fs::read(path)?;
            found = found.max(
                [Mark::Complete, Mark::InUse].into_iter().find(|mark| text == self.text(*mark).as_bytes()),
            );
        }
        Ok(found)
    }

    pub(super) fn write(&self, mark: Mark) -> Result<(), BoxError> {
        for path in &self.paths {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            durable::write(path, self.text(mark).as_bytes())?;
        }
        Ok(())
    }

    fn text(&self, mark: Mark) -> String {
        format!("{{\"version\":1,\"job\":\"{}\",\"complete\":{}}}\n", self.token, mark == Mark::Complete)
    }
}

/// In the deepest folder of the feed's path that has no placeholder. A device or a pipe has none.
fn beside(feed: &str) -> Option<PathBuf> {
    let path = std::path::absolute(feed).ok().filter(|path| path.is_file() || !path.exists())?;
    let is_fixed = |folder: &&Path| !folder.to_string_lossy().contains("%(");
    let folder = path.ancestors().skip(1).find(is_fixed)?;
    let rest = path.strip_prefix(folder).ok()?.to_string_lossy();
    Some(folder.join(format!(".tower-crawl-{:016x}.job", Fingerprint::of(&*rest).0 as u64)))
}
