//! A job that many workers share through Redis or Valkey.

mod exchange;
mod link;
mod marker;
mod queue;
mod server;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::{TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use self::{
    exchange::{Entry, Push, Worker},
    link::Link,
    marker::{Mark, Markers},
    queue::{Change, State},
    server::{Keys, Server},
};
use super::{Job, Name, Opened, Parts, Status, blocking, record};
use crate::{
    Error, Feed,
    crawl::Crawl,
    frontier::Policy,
    pipeline::{Checkpoint, Durability},
    spider::Visit,
};

const SHORTEST_LEASE: Duration = Duration::from_millis(500);
/// Redis has the whole duplicate filter. A worker remembers so many, to spare it the commonest links.
const CACHED_FINGERPRINTS: usize = 3_500_000;

/// What the crawl and the link share.
struct RedisJob {
    crawl: Arc<Crawl>,
    state: Mutex<State>,
    /// Tells the link that there is something to send or room for more.
    wake: Notify,
}

/// This worker's part in the job. Dropping it stops the link, so that the leases run out.
struct Membership {
    job: Arc<RedisJob>,
    markers: Markers,
    /// The link, until it is started by the first checkpoint.
    link: Mutex<Option<Link>>,
    task: Mutex<JoinSet<Result<(), Error>>>,
}

pub(super) async fn status(url: &str, name: &Name) -> Result<Status, Error> {
    let server = Server::connect(url).await?;
    let keys = find(&server, name).await?;
    keys.status(&server).await.map_err(|cause| server.blame(cause))
}

async fn find(server: &Server, name: &Name) -> Result<Keys, Error> {
    let keys = Keys::find(server, name).await.map_err(|cause| server.blame(cause))?;
    keys.ok_or_else(|| server.blame(format_args!("it has no job for {name}")))
}

pub(super) async fn open<V: Visit>(
    url: &str,
    name: &Name,
    crawl: Arc<Crawl>,
    policy: Policy,
    feeds: &[Feed],
) -> Result<Option<Opened<V>>, Error> {
    let lease = crawl.settings.duration("REDIS_LEASE_SECS");
    if lease < SHORTEST_LEASE {
        return Err(Error::config("REDIS_LEASE_SECS", "it must be at least 0.5"));
    }
    let server = Server::connect(url).await?;
    let blame = |cause| server.blame(cause);
    let is_new = Keys::make(&server, name).await.map_err(blame)?;
    let keys = find(&server, name).await?;
    let (status, markers) = (keys.status(&server).await.map_err(blame)?, Markers::new(feeds, &keys.token));
    let mark = markers.read().map_err(marker_failed)?;
    let retries_failed = status.retries_failed(&crawl.settings);
    // A worker that died in a job that others finished still has its feeds to mend.
    if status.finished && !retries_failed && mark != Some(Mark::InUse) {
        return Ok(None);
    }
    if !server.is_append_only {
        tracing::warn!("this Redis is not append-only, so a restart of it would lose the crawl's progress");
    }
    let durability = Durability::AtLeastOnce { rejoin: mark.is_some() || markers.is_partial && !is_new };
    let starts_read = keys.starts_read(&server).await.map_err(blame)?;

    let job = Arc::new(RedisJob { crawl, state: Mutex::new(State::new(policy)), wake: Notify::new() });
    let mut link = Link::new(
        Arc::clone(&job),
        server.clone(),
        Worker { keys: keys.clone(), name: random_name(), lease },
    );
    link.flush().await?;
    if retries_failed {
        requeue_failed(&job, &mut link, &server, &keys).await?;
        tracing::info!("queued {} failed requests again", status.failed);
    }
    let membership =
        Membership { job: Arc::clone(&job), markers, link: Mutex::new(Some(link)), task: Mutex::default() };
    Ok(Some(Opened { frontier: job, job: Arc::new(membership), durability, carried: None, starts_read }))
}

async fn requeue_failed(job: &RedisJob, link: &mut Link, server: &Server, keys: &Keys) -> Result<(), Error> {
    for shard in 0..keys.shards {
        let mut cursor = Some(0);
        while let Some(from) = cursor {
            let mut scan = redis::cmd("HSCAN");
            scan.arg(keys.of(shard, "failed")).arg(from).arg("COUNT").arg(1000);
            let (next, failed): (u64, HashMap<Vec<u8>, Vec<u8>>) =
                server.query(&scan).await.map_err(|cause| server.blame(cause))?;
            for Entry { rank, id, slot, record, .. } in
                failed.values().filter_map(|entry| Entry::decode(entry))
            {
                let entry =
                    Entry::encode(rank, id.and("failed"), &slot, &record::with_fresh_retries(&record));
                job.state.lock().changes.push_back(Change::Requeue(
                    id,
                    slot,
                    Push { entry, not_before: None },
                ));
            }
            link.flush().await?;
            cursor = (next != 0).then_some(next);
        }
    }
    Ok(())
}

/// Drawn from the system's randomness, so that machines which start together differ.
fn random_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(0))
}

fn marker_failed(cause: impl std::fmt::Display) -> Error {
    Error::job("cannot keep the job's marker beside its feed", cause)
}

impl Membership {
    async fn mark(self: &Arc<Self>, mark: Mark) -> Result<(), Error> {
        let membership = Arc::clone(self);
        blocking(move || membership.markers.write(mark).map_err(marker_failed)).await
    }
}

impl Job for Membership {
    fn take_news(&self) -> bool {
        std::mem::take(&mut self.job.state.lock().news)
    }

    fn commit(
        self: Arc<Self>,
        checkpoint: Checkpoint,
        _: &mut dyn FnMut() -> Parts,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            // The first checkpoint has cleared what was in the feeds, and from now on they are this job's.
            let link = self.link.lock().take();
            if let Some(link) = link {
                self.mark(Mark::InUse).await?;
                let crawl = Arc::clone(&self.job.crawl);
                self.task
                    .lock()
                    .spawn(link.run().inspect_err(move |error| crawl.fail(Error::Job(error.to_string()))));
            }
            let state = &mut *self.job.state.lock();
            checkpoint.tickets.iter().for_each(|ticket| state.acknowledge(*ticket));
            self.job.crawl.seen.trim(CACHED_FINGERPRINTS);
            self.job.wake.notify_one();
            Ok(())
        })
    }

    fn close(self: Arc<Self>, finished: bool) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            self.job.state.lock().is_leaving = true;
            self.job.wake.notify_one();
            let mut task = std::mem::take(&mut *self.task.lock());
            if let Some(left) = task.join_next().await {
                left.map_err(|cause| Error::job("the link to Redis", cause))??;
            }
            if finished { self.mark(Mark::Complete).await } else { Ok(()) }
        })
    }
}
