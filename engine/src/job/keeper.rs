//! Takes the checkpoints of a running job.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::Job;
use crate::{BoxError, Error, crawl::Crawl, pipeline::Running};

const INTERVAL: Duration = Duration::from_millis(200);
/// A part of the carried state that is too large for every checkpoint is stored at this rate.
const CARRIED_BYTES_A_SECOND: f64 = 2e6;

type Save = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;
type Restore = Box<dyn FnOnce(&[u8]) -> Result<(), BoxError> + Send>;

/// State beside the queue that a job keeps between runs.
pub(crate) struct Carried {
    name: &'static str,
    save: Save,
    restore: Option<Restore>,
    not_before: Instant,
}

impl Carried {
    /// `save` gives `None` if it has nothing new.
    pub(crate) fn new(
        name: &'static str,
        save: impl FnMut() -> Option<Vec<u8>> + Send + 'static,
        restore: impl FnOnce(&[u8]) -> Result<(), BoxError> + Send + 'static,
    ) -> Self {
        Self { name, save: Box::new(save), restore: Some(Box::new(restore)), not_before: Instant::now() }
    }

    fn take(&mut self, last: bool) -> Option<(&'static str, Vec<u8>)> {
        let now = Instant::now();
        let bytes = (last || self.not_before <= now).then(&mut self.save)??;
        let pause = Duration::from_secs_f64(bytes.len() as f64 / CARRIED_BYTES_A_SECOND);
        self.not_before = now + pause.saturating_sub(INTERVAL);
        Some((self.name, bytes))
    }
}

pub(crate) struct Keeper {
    job: Arc<dyn Job>,
    carried: Vec<Carried>,
}

impl Keeper {
    /// Gives each part of `carried` what was `stored` for it.
    pub(crate) fn new(
        job: Arc<dyn Job>,
        mut carried: Vec<Carried>,
        stored: Option<HashMap<String, Vec<u8>>>,
    ) -> Result<Self, Error> {
        let Some(stored) = stored else { return Ok(Self { job, carried: Vec::new() }) };
        for Carried { name, restore, .. } in &mut carried {
            if let Some((restore, bytes)) = restore.take().zip(stored.get(*name)) {
                restore(bytes)
                    .map_err(|cause| Error::job(format_args!("cannot restore the job's {name}"), cause))?;
            }
        }
        Ok(Self { job, carried })
    }

    /// Takes checkpoints while `work` runs, and a last one after it. A failure ends the crawl.
    pub(crate) async fn keep<I: Send + 'static>(
        &mut self,
        crawl: &Crawl,
        pipeline: &Running<I>,
        work: impl Future<Output = ()>,
    ) {
        // The first one clears replaced feeds, and shows that the job can be written before any request is made.
        if let Err(error) = self.checkpoint(pipeline, false).await {
            return crawl.fail(error);
        }
        let over = tokio::sync::Notify::new();
        let checkpoints = async {
            let mut last = false;
            let mut due = Instant::now() + INTERVAL;
            while !last {
                tokio::select! {
                    biased;
                    () = over.notified() => last = true,
                    () = crawl.checkpoint_wanted.notified() => {}
                    () = sleep_until(due) => {}
                }
                due = Instant::now() + INTERVAL;
                if (self.job.take_news() || last)
                    && let Err(error) = self.checkpoint(pipeline, last).await
                {
                    return crawl.fail(error);
                }
            }
        };
        let work = async {
            work.await;
            over.notify_one();
        };
        tokio::join!(work, checkpoints);
    }

    async fn checkpoint<I: Send + 'static>(
        &mut self,
        pipeline: &Running<I>,
        last: bool,
    ) -> Result<(), Error> {
        let checkpoint = pipeline.checkpoint().await?;
        let mut carried = || self.carried.iter_mut().filter_map(|part| part.take(last)).collect();
        let committed = Arc::clone(&self.job).commit(checkpoint, &mut carried);
        committed.await
    }

    pub(crate) async fn close(self, finished: bool) -> Result<(), Error> {
        self.job.close(finished).await
    }
}
