//! A job in a directory.

mod database;
mod folder;
mod queue;

use std::{path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::{
    database::{Changes, Database},
    folder::Folder,
    queue::State,
};
use super::{Job, Name, Opened, Parts, Status, blocking};
use crate::{
    BoxError, Error,
    crawl::Crawl,
    frontier::Policy,
    pipeline::{Checkpoint, Durability, Resume},
    spider::Visit,
};

const PIPELINE_STATE: &str = "pipeline";

struct DirJob {
    crawl: Arc<Crawl>,
    state: Mutex<State>,
    database: Database,
    /// Last, so that the lock outlives the database.
    folder: Folder,
}

pub(super) async fn status(path: PathBuf, name: Name) -> Result<Status, Error> {
    blocking(move || folder::status(&path, &name).map_err(|cause| folder::blame(&path, cause))).await
}

pub(super) async fn open<V: Visit>(
    path: PathBuf,
    name: Name,
    crawl: Arc<Crawl>,
    policy: Policy,
) -> Result<Option<Opened<V>>, Error> {
    // The paused clock of a test is not seen from another thread.
    let clock = queue::Clock::new();
    let open = move |path: &_| -> Result<_, BoxError> {
        let folder = Folder::open(path, &name)?;
        let database = Database::open(&folder.database())?;
        if database.progress()?.1.retries_failed(&crawl.settings) {
            let count = database.requeue_failed()?;
            tracing::info!("queued {count} failed requests again");
        }
        let (progress, status) = database.progress()?;
        folder.publish(status)?;
        if status.finished {
            return Ok(None);
        }
        let mut state = State::new(policy, progress, clock);
        database.each_lane(|slot, count, best| state.scheduler.shelved_earlier(slot, count, best))?;
        database.each_seen(|fingerprint| _ = crawl.seen.insert(fingerprint))?;
        let mut carried = database.carried()?;
        let resume = match carried.remove(PIPELINE_STATE) {
            Some(state) => Some(Resume { state, increments: database.increments()? }),
            None => None,
        };
        if resume.is_some() {
            tracing::info!(
                "resuming the job: {} requests are done and {} queued",
                status.done,
                status.queued
            );
        }
        let durability = Durability::ExactlyOnce { dir: folder.pipeline(), resume };
        let job = Arc::new(DirJob { crawl, state: Mutex::new(state), database, folder });
        let (frontier, starts_read) = (Arc::clone(&job), progress.starts_read);
        Ok(Some(Opened { frontier, job, durability, carried: Some(carried), starts_read }))
    };
    blocking(move || open(&path).map_err(|cause| folder::blame(&path, cause))).await
}

impl DirJob {
    fn store(
        &self,
        changes: &Changes,
        leased: u64,
        carried: &Parts,
        increment: &[u8],
    ) -> Result<(), BoxError> {
        let status = self.database.commit(changes, carried, increment)?;
        self.state.lock().stored(changes);
        self.crawl.changed.notify_one();
        self.folder.publish(Status { queued: status.queued.saturating_sub(leased), leased, ..status })
    }

    fn finish_job(&self) -> Result<(), BoxError> {
        let status = self.database.mark_finished()?;
        self.folder.publish(status)?;
        // Retrying the failed requests would go on with the same feeds.
        if status.failed == 0 {
            std::fs::remove_dir_all(self.folder.pipeline())?;
        }
        Ok(())
    }
}

impl Job for DirJob {
    fn take_news(&self) -> bool {
        std::mem::take(&mut self.state.lock().news)
    }

    fn commit(
        self: Arc<Self>,
        checkpoint: Checkpoint,
        carried: &mut dyn FnMut() -> Parts,
    ) -> BoxFuture<'static, Result<(), Error>> {
        let (changes, leased) = self.state.lock().cut(&checkpoint.tickets);
        let mut carried = carried();
        carried.push((PIPELINE_STATE, checkpoint.state));
        Box::pin(blocking(move || {
            self.store(&changes, leased, &carried, &checkpoint.increment)
                .map_err(|cause| self.folder.blame(cause))
        }))
    }

    fn close(self: Arc<Self>, finished: bool) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(blocking(move || match finished {
            true => self.finish_job().map_err(|cause| self.folder.blame(cause)),
            false => Ok(()),
        }))
    }
}
