//! An open pipeline.

use std::{
    cell::Cell,
    fmt,
    future::poll_fn,
    mem,
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex, Weak},
    task::{self, Poll},
    time::Duration,
};

use futures_util::{Stream, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::Mutex as AsyncMutex;

use super::{
    Checkpoint, Output,
    ledger::{Ledger, Tally},
    writer::Writer,
};
use crate::{
    Counter, Error, ErrorKind, Stats, lock,
    stage::{Hooks, Next, Work},
};

/// The writer is started once this many bytes wait for it.
const WRITE_AT: usize = 256 << 10;
/// Callers wait for the writer once this many do.
const WAIT_AT: usize = 2 << 20;
/// How long a row waits at most when no checkpoint drives the writer.
const WRITE_EVERY: Duration = Duration::from_secs(1);

thread_local! {
    static SPARE: Cell<Option<Box<Work>>> = const { Cell::new(None) };
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// All the work is done.
    Succeeded,
    /// It was stopped in good order, and may be resumed.
    Interrupted,
    /// Something went wrong. The last checkpoint need not have been stored.
    Failed,
}

/// What became of a job's items, over all its runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Items that passed every stage.
    pub scraped: u64,
    /// Items that a stage dropped.
    pub dropped: u64,
    /// Items that could not be stored. One that two sinks refused counts twice.
    pub failed: u64,
    /// The file that holds the failed items, if there are any.
    pub dead_letters: Option<PathBuf>,
}

/// An open pipeline. Clones share it, and any number of tasks may call it at once.
///
/// Rows are buffered, so the run must end with [`close`](Self::close).
pub struct Running<In>(Arc<Shared<In>>);

struct Shared<In> {
    chain: Next<In>,
    ledger: Arc<Mutex<Ledger>>,
    writer: Arc<AsyncMutex<Writer>>,
    hooks: Mutex<Option<Hooks>>,
    counters: [Counter; 3],
    sinks: usize,
    limit: usize,
    checkpoints: bool,
}

pub(super) async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(call)
        .await
        .map_err(|cause| Error::about(ErrorKind::Sink, "the writer", cause))?
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the pipeline is closed")
}

impl<In: Send + 'static> Running<In> {
    pub(super) fn start(
        chain: Next<In>,
        writer: Writer,
        hooks: Hooks,
        stats: &Stats,
        limit: usize,
        checkpoints: bool,
    ) -> Self {
        let ledger = writer.ledger.clone();
        let sinks = lock(&ledger).output.rows.len();
        let (writer, hooks) = (Arc::new(AsyncMutex::new(writer)), Mutex::new(Some(hooks)));
        let counters = Tally::STATS.map(|name| stats.counter(name));
        let shared = Shared { chain, ledger, writer, hooks, counters, sinks, limit, checkpoints };
        let shared = Arc::new(shared);
        if !checkpoints {
            tokio::spawn(Self::write_now_and_then(Arc::downgrade(&shared)));
        }
        Self(shared)
    }

    /// Runs the items of one response, up to `CONCURRENT_ITEMS` at a time, and resolves once the
    /// sinks' bounded buffer has them. A later checkpoint returns `ticket`, even for no items.
    ///
    /// An item that fails becomes a dead letter. `Err` means that a sink has failed for good, and
    /// the run must stop. Dropping the future forgets the ticket, but not the keys that duplicate
    /// filters saw, so do that only on the way out.
    pub async fn process<I>(&self, items: I, ticket: Option<u64>) -> Result<(), Error>
    where
        I: IntoIterator<Item = In>,
    {
        let shared = &*self.0;
        let mut work = SPARE.take().unwrap_or_default();
        work.output.rows.resize_with(shared.sinks, Vec::new);
        let mut items = items.into_iter().fuse();
        // Made on first use, because even an empty one allocates.
        let mut started: Option<FuturesUnordered<_>> = None;
        loop {
            if started.as_ref().map_or(0, FuturesUnordered::len) < shared.limit {
                if let Some(mut stage) = work.waiting.pop_front() {
                    match poll_fn(|cx| Poll::Ready(stage.as_mut().poll(cx))).await {
                        Poll::Ready(rest) => rest(&mut work),
                        Poll::Pending => started.get_or_insert_default().push(stage),
                    }
                    continue;
                }
                if let Some(item) = items.next() {
                    (shared.chain)(item, &mut work);
                    if ticket.is_none() && work.output.bytes() >= WRITE_AT {
                        self.commit(&mut work.output, None).await?;
                    }
                    continue;
                }
            }
            let Some(started) = &mut started else { break };
            let Some(rest) = started.next().await else { break };
            rest(&mut work);
        }
        let worth_keeping = work.output.bytes() + work.source.capacity() + work.scratch.capacity() < WAIT_AT;
        self.commit(&mut work.output, ticket).await?;
        SPARE.set(worth_keeping.then_some(work));
        Ok(())
    }

    /// Runs every item of a stream, with no tickets.
    pub async fn process_stream(&self, items: impl Stream<Item = In>) -> Result<(), Error> {
        let mut chunks = pin!(items.ready_chunks(self.0.limit.clamp(1024, 65_536)));
        while let Some(items) = chunks.next().await {
            self.process(items, None).await?;
        }
        Ok(())
    }

    /// Makes every finished ticket durable, without waiting for those still in a stage.
    ///
    /// With [`Durability::ExactlyOnce`](crate::Durability), store each checkpoint before asking
    /// for the next, and take a last one before the close. After failing to store one, close with
    /// [`Outcome::Failed`].
    pub async fn checkpoint(&self) -> Result<Checkpoint, Error> {
        if !self.0.checkpoints {
            return Err(Error::new(ErrorKind::Config, "checkpoints need a durability other than `AtClose`"));
        }
        let mut writer = self.0.writer.clone().lock_owned().await;
        if lock(&self.0.ledger).closed {
            return Err(closed());
        }
        blocking(move || writer.checkpoint()).await
    }

    /// Runs the close hooks, then finishes every feed. Call it once no `process` is under way.
    pub async fn close(&self, outcome: Outcome) -> Result<Report, Error> {
        let hooks = lock(&self.0.hooks).take().ok_or_else(closed)?;
        let outcome = if lock(&self.0.ledger).fatal.is_some() { Outcome::Failed } else { outcome };
        let hooks = hooks.close(outcome).await;
        let mut writer = self.0.writer.clone().lock_owned().await;
        blocking(move || writer.close(outcome)).await.and(hooks)?;
        Ok(self.report())
    }

    /// The counts so far. Unlike `close`, it answers after a failure too.
    pub fn report(&self) -> Report {
        let ledger = lock(&self.0.ledger);
        let Tally { scraped, dropped, failed } = ledger.output.tally;
        Report { scraped, dropped, failed, dead_letters: (failed > 0).then(|| ledger.dead_letters.clone()) }
    }

    #[inline]
    pub(super) async fn commit(&self, output: &mut Output, ticket: Option<u64>) -> Result<(), Error> {
        let shared = &*self.0;
        for (counter, count) in shared.counters.iter().zip(output.tally.counts()) {
            if count > 0 {
                counter.add(count);
            }
        }
        if !shared.checkpoints {
            output.keys.clear();
        }
        let (waiting, fatal) = {
            let mut ledger = lock(&shared.ledger);
            if ledger.closed {
                return Err(closed());
            }
            ledger.output.take_from(output);
            ledger.tickets.extend(ticket.filter(|_| shared.checkpoints));
            (ledger.output.bytes(), ledger.fatal.clone())
        };
        if waiting >= WAIT_AT {
            Box::pin(self.wait_for_room()).await?;
        } else if waiting >= WRITE_AT {
            self.start_writing();
        }
        fatal.map_or(Ok(()), Err)
    }

    async fn wait_for_room(&self) -> Result<(), Error> {
        let mut writer = self.0.writer.clone().lock_owned().await;
        if lock(&self.0.ledger).output.bytes() >= WRITE_AT {
            blocking(move || {
                writer.flush();
                Ok(())
            })
            .await?;
        }
        lock(&self.0.ledger).fatal.clone().map_or(Ok(()), Err)
    }

    fn start_writing(&self) {
        if let Ok(mut writer) = self.0.writer.clone().try_lock_owned() {
            mem::drop(tokio::task::spawn_blocking(move || writer.flush()));
        }
    }

    async fn write_now_and_then(shared: Weak<Shared<In>>) {
        loop {
            tokio::time::sleep(WRITE_EVERY).await;
            let Some(running) = shared.upgrade().map(Self) else { return };
            let ledger = lock(&running.0.ledger);
            if ledger.closed {
                return;
            }
            if ledger.output.bytes() > 0 {
                running.start_writing();
            }
        }
    }
}

/// Runs one item, with no ticket.
impl<In: Send + 'static> tower_service::Service<In> for Running<In> {
    type Response = ();
    type Error = Error;
    type Future = BoxFuture<'static, Result<(), Error>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, item: In) -> Self::Future {
        let running = self.clone();
        Box::pin(async move { running.process([item], None).await })
    }
}

impl<In> Clone for Running<In> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<In> fmt::Debug for Running<In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("sinks", &self.0.sinks).finish_non_exhaustive()
    }
}
