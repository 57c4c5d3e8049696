//! A finished chain with its sinks, ready to open.

use std::{
    any::{Any, TypeId},
    fmt, mem,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use serde::Serialize;

use super::{Event, Outcome, Reporter, Running, reporter::Observer, running::blocking, writer::Writer};
use crate::{
    Context, Error, ErrorKind, Feed, Pipeline,
    error::{Fallible, describe},
    feed::{Selection, file_name_from},
    row,
    stage::{Hook, Hooks, Linker, Next, Work},
};

/// Links the chain to its sinks, given whether each item is kept as it came in.
type Finish<In> = Box<dyn FnOnce(Vec<Selection>, bool, &mut Linker) -> Next<In> + Send>;

/// A [`Pipeline`] whose type names only the item that goes in.
#[must_use = "a pipeline does nothing until it is opened"]
pub struct BoxPipeline<In> {
    finish: Finish<In>,
    keep_source: fn(Next<In>) -> Next<In>,
    out: (TypeId, &'static str),
    hooks: Vec<Hook>,
    pub(super) stages: usize,
    pub(super) feeds: Vec<Feed>,
    observers: Vec<Observer>,
    dead_letters: Option<PathBuf>,
}

impl<In, Out> From<Pipeline<In, Out>> for BoxPipeline<In>
where
    In: Serialize + Send + 'static,
    Out: Serialize + Send + 'static,
{
    fn from(Pipeline { link, hooks, stages }: Pipeline<In, Out>) -> Self {
        Self {
            finish: Box::new(move |selections, has_source, linker| {
                link(last_step(selections, linker.reporter.clone(), has_source), linker)
            }),
            keep_source,
            out: (TypeId::of::<Out>(), std::any::type_name::<Out>()),
            hooks,
            stages,
            feeds: Vec::new(),
            observers: Vec::new(),
            dead_letters: None,
        }
    }
}

/// Keeps each item as it came in, for the dead letters.
fn keep_source<T: Serialize + 'static>(chain: Next<T>) -> Next<T> {
    Arc::new(move |item, work| {
        // A stage may yet make something storable of an item that is not.
        let _ = row::encode(&item, &mut work.source);
        chain(item, work);
    })
}

/// Turns the item into a row for each sink that wants it.
fn last_step<T: Serialize + 'static>(
    sinks: Vec<Selection>,
    reporter: Arc<Reporter>,
    has_source: bool,
) -> Next<T> {
    let deliver = move |item: &T, work: &mut Work| -> Fallible {
        row::encode(item, &mut work.scratch)?;
        let mut sinks = sinks.iter().zip(&mut work.output.rows);
        sinks.try_for_each(|(sink, rows)| sink.add(item as &dyn Any, &work.scratch, rows))
    };
    Arc::new(move |item, work| match deliver(&item, work) {
        Ok(()) => reporter.scraped(work),
        Err(error) => {
            if !has_source {
                work.source.clone_from(&work.scratch);
            }
            reporter.failed("export", &describe(&*error), work);
        }
    })
}

impl<In: Serialize + Send + 'static> Default for BoxPipeline<In> {
    fn default() -> Self {
        Pipeline::new().into()
    }
}

impl<In: Send + 'static> BoxPipeline<In> {
    /// Puts the stages of `first` before its own.
    pub fn after(mut self, first: Pipeline<In>) -> Self {
        let (Pipeline { link, hooks, stages }, rest) = (first, self.finish);
        self.finish = Box::new(move |selections, has_source, linker| {
            link(rest(selections, has_source, linker), linker)
        });
        self.hooks.splice(..0, hooks);
        self.stages += stages;
        self
    }

    /// Adds a sink. Every sink receives what the last stage kept.
    pub fn sink(mut self, feed: Feed) -> Self {
        self.feeds.push(feed);
        self
    }

    /// Adds several sinks.
    pub fn sinks(mut self, feeds: impl IntoIterator<Item = Feed>) -> Self {
        self.feeds.extend(feeds);
        self
    }

    /// Calls `observer` for each item scraped, dropped or failed. It must not block.
    pub fn observe(mut self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Sets the dead-letter file. The default is `FEED.dead-letters.jsonl` beside the first feed
    /// that is one local file, or else `SPIDER.dead-letters.jsonl` in the current folder. If another
    /// run is writing it, a number is put in the name.
    pub fn dead_letters(mut self, path: impl Into<PathBuf>) -> Self {
        self.dead_letters = Some(path.into());
        self
    }

    /// Opens the sinks, then runs the open hooks. No earlier output is replaced yet.
    pub async fn open(self, mut context: Context) -> Result<Running<In>, Error> {
        let Self { finish, keep_source, stages, out, hooks, feeds, observers, dead_letters, .. } = self;
        let limit = context.setting::<usize>("CONCURRENT_ITEMS")?.unwrap_or(100);
        if limit == 0 {
            return Err(Error::new(ErrorKind::Config, "CONCURRENT_ITEMS must be at least 1"));
        }
        let selections = feeds.iter().map(|feed| feed.selection(out)).collect::<Result<Vec<_>, _>>()?;
        let dead_letters = dead_letters.unwrap_or_else(|| {
            let stem = feeds.iter().find_map(Feed::local_file);
            let stem = stem.unwrap_or_else(|| file_name_from(context.spider()).into());
            stem.with_added_extension("dead-letters.jsonl")
        });
        let reporter = Arc::new(Reporter { stats: context.stats().clone(), observers });
        let durability = mem::take(&mut context.durability);

        let (mut writer, seen) = {
            let (context, reporter) = (context.clone(), reporter.clone());
            blocking(move || Writer::open(feeds, dead_letters, &context, durability, reporter)).await?
        };
        let hooks = match Hooks::open(hooks, &context).await {
            Ok(hooks) => hooks,
            Err(error) => {
                let _the_first_error_matters = blocking(move || writer.close(Outcome::Failed)).await;
                return Err(error);
            }
        };
        let mut linker = Linker { reporter, seen: Arc::new(Mutex::new(seen)), filters: 0 };
        let chain = finish(selections, stages > 0, &mut linker);
        let chain = if stages > 0 { keep_source(chain) } else { chain };
        Ok(Running::start(chain, writer, hooks, context.stats(), limit, context.checkpoints))
    }
}

impl<In> fmt::Debug for BoxPipeline<In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxPipeline").field("feeds", &self.feeds).finish_non_exhaustive()
    }
}
