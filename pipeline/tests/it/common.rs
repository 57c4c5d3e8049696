use std::{
    fs, io,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
};

use serde_json::Value;
use tower_crawl_pipeline::{
    BoxPipeline, Checkpoint, Context, Durability, Error, Feed, Outcome, Report, Resume, Running,
};
use tracing::{Dispatch, subscriber::NoSubscriber};

/// A list that closures can share.
#[derive(Clone)]
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Log<T> {
    pub(crate) fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl io::Write for Log<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn capture_logs() -> (Log<u8>, tracing::subscriber::DefaultGuard) {
    // With one subscriber in the process, tracing lets a thread that has none turn an event off for all.
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    (log, tracing::subscriber::set_default(subscriber))
}

pub(crate) fn logged(log: &Log<u8>, level: &str) -> Vec<String> {
    String::from_utf8(log.all())
        .unwrap()
        .lines()
        .filter(|line| line.contains(level))
        .map(Into::into)
        .collect()
}

pub(crate) fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub(crate) fn lines(path: impl AsRef<Path>) -> Vec<Value> {
    text(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn names(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub(crate) async fn run<T: Send + 'static>(
    pipeline: BoxPipeline<T>,
    items: impl IntoIterator<Item = T>,
) -> Result<Report, Error> {
    let running = pipeline.open(Context::new("test")).await?;
    running.process(items, None).await?;
    running.close(Outcome::Succeeded).await
}

/// Items given as JSON text, which keeps the order of fields and the digits of numbers.
pub(crate) type Raw = Box<serde_json::value::RawValue>;

pub(crate) fn raw(items: &[&str]) -> Vec<Raw> {
    items.iter().map(|item| serde_json::from_str(item).unwrap()).collect()
}

pub(crate) async fn export(feed: Feed, items: &[&str]) -> Result<Report, Error> {
    run(BoxPipeline::default().sink(feed), raw(items)).await
}

/// The JSON text of an item with this many fields.
pub(crate) fn wide(fields: usize) -> String {
    Value::from_iter((0..fields).map(|at| (format!("f{at}"), 1))).to_string()
}

/// What an engine would keep in its job directory.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) resume: Option<Resume>,
    pub(crate) done: Vec<u64>,
}

impl Job {
    pub(crate) fn context(&self, dir: &Path) -> Context {
        Context::new("test")
            .with_durability(Durability::ExactlyOnce { dir: dir.join("job"), resume: self.resume.clone() })
    }

    pub(crate) fn store(&mut self, checkpoint: Checkpoint) {
        let resume = self.resume.get_or_insert_default();
        resume.state = checkpoint.state;
        resume.increments.extend(checkpoint.increment);
        self.done.extend(checkpoint.tickets);
    }

    pub(crate) async fn checkpoint<T: Send + 'static>(&mut self, running: &Running<T>) {
        self.store(running.checkpoint().await.unwrap());
    }
}
