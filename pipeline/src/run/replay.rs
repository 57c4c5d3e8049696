//! Running dead letters again.

use std::{
    fs,
    io::{BufRead, BufReader},
    mem,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::{
    BoxPipeline, Durability, Outcome, Output, Report, Running,
    dead_letters::{self, Letter, Origin, VERSION},
    running::blocking,
};
use crate::{
    Context, Error, ErrorKind, Feed, Mode,
    error::{Fallible, check_version},
    sink::{Journal, disk},
};

const AT_A_TIME: usize = 1024;

impl<In: DeserializeOwned + Send + 'static> BoxPipeline<In> {
    /// Opens the pipeline, runs the dead letters in `path` through it, and closes it.
    ///
    /// An item that failed in a stage goes through every stage again. A row that a sink refused
    /// goes straight to that sink, or to all sinks if this pipeline has none of that name. Feeds
    /// are always appended to. Afterwards the file holds only what failed again, or is gone.
    pub async fn replay(mut self, context: Context, path: impl Into<PathBuf>) -> Result<Report, Error> {
        let path = path.into();
        let again = path.with_added_extension("again");
        let about = |cause| Error::about(ErrorKind::Config, path.display(), cause);
        if self.feeds.is_empty() && self.stages == 0 {
            return Err(about("a replay needs a sink or a stage to take the items".into()));
        }
        let checked = (path.clone(), again.clone());
        let file = blocking(move || Ok(check(&checked.0, &checked.1))).await?.map_err(about)?;

        self.feeds = mem::take(&mut self.feeds).into_iter().map(|feed| feed.mode(Mode::Append)).collect();
        let sinks: Vec<_> = self.feeds.iter().map(Feed::name).collect();
        let running = self.dead_letters(&again).open(context.with_durability(Durability::AtClose)).await?;
        let sent = send(&running, &sinks, &file).await;
        let closed = running.close(if sent.is_ok() { Outcome::Succeeded } else { Outcome::Failed }).await;
        let mut report = sent.map_err(about).and(closed)?;
        let settled = if report.failed > 0 { fs::rename(&again, &path) } else { fs::remove_file(&path) };
        settled.map_err(|cause| about(cause.into()))?;
        report.dead_letters = report.dead_letters.and(Some(path));
        Ok(report)
    }
}

fn letters(file: &Journal) -> Fallible<impl Iterator<Item = Fallible<Letter>>> {
    let parse = |line: std::io::Result<String>| -> Fallible<Option<Letter>> {
        let line = line?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let letter: Letter = serde_json::from_str(line)?;
        check_version(letter.version, VERSION)?;
        Ok(Some(letter))
    };
    Ok(BufReader::new(file.read(0..u64::MAX)?).lines().zip(1_u64..).filter_map(move |(line, number)| {
        parse(line).map_err(|cause| format!("line {number} is no dead letter: {cause}").into()).transpose()
    }))
}

/// Reads the whole file first, so that a bad line does not leave it half replayed.
/// While the result is held, no run adds letters that the replay would remove unread.
fn check(path: &Path, again: &Path) -> Fallible<Journal> {
    fs::metadata(path)?;
    let journal = Journal::open(path, None)?;
    letters(&journal)?.try_for_each(|letter| letter.map(drop))?;
    disk::remove(again)?;
    Ok(journal)
}

async fn send<In: DeserializeOwned + Send + 'static>(
    running: &Running<In>,
    sinks: &[String],
    file: &Journal,
) -> Fallible {
    let mut letters = letters(file)?.peekable();
    while letters.peek().is_some() {
        let (mut items, mut output) = (Vec::new(), Output::for_sinks(sinks.len()));
        for letter in letters.by_ref().take(AT_A_TIME) {
            let Letter { origin, at, item, .. } = letter?;
            let sent = match origin {
                Origin::Stage => {
                    serde_json::from_str(item.get()).map(|item| items.push(item)).map_err(Into::into)
                }
                Origin::Sink => add_row(item.get(), &at, sinks, &mut output),
            };
            if let Err(error) = sent {
                dead_letters::encode(origin, &at, &error.to_string(), item.get(), &mut output.dead_letters);
                output.tally.failed += 1;
            }
        }
        running.commit(&mut output, None).await?;
        running.process(items, None).await?;
    }
    Ok(())
}

fn add_row(row: &str, sink: &str, sinks: &[String], output: &mut Output) -> Fallible {
    if sinks.is_empty() {
        return Err("the replay has no sink".into());
    }
    let known = sinks.iter().any(|name| name == sink);
    for (_, rows) in sinks.iter().zip(&mut output.rows).filter(|(name, _)| !known || *name == sink) {
        rows.extend_from_slice(row.as_bytes());
        rows.push(b'\n');
    }
    output.tally.scraped += 1;
    Ok(())
}
