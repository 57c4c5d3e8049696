//! A stage that sees items in groups.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Hook, builder::caller};
use crate::{
    BoxError, Flow, Pipeline,
    error::{Fallible, describe, guarded_async},
};

type Entry<T, U> = (T, oneshot::Sender<Fallible<Flow<U>>>);

impl<In: Send + 'static, Out: Send + 'static> Pipeline<In, Out> {
    /// Adds a stage that takes up to `size` items at once, from any responses, and gives one
    /// verdict for each, in order. An error fails the whole batch.
    ///
    /// A batch starts when it is full or `wait` after its first item, and one runs at a time.
    #[track_caller]
    pub fn batch<F, U>(
        mut self,
        size: usize,
        wait: Duration,
        stage: impl FnMut(Vec<Out>) -> F + Send + 'static,
    ) -> Pipeline<In, U>
    where
        F: Future<Output = Result<Vec<Flow<U>>, BoxError>> + Send + 'static,
        U: Send + 'static,
    {
        let name = caller("batch");
        // Each entry has a caller waiting on it, and those are bounded.
        let (queue, entries) = mpsc::unbounded_channel();
        self.hooks.push(Hook::new(name.clone(), move |_| async move {
            tokio::spawn(serve(entries, size, wait, stage));
            Ok(|_| async { Ok(()) })
        }));
        self.deferred(name, move |item| {
            let queue = queue.clone();
            async move {
                let (reply, answer) = oneshot::channel();
                queue.send((item, reply)).map_err(|_| "the batch task has ended")?;
                answer.await?
            }
        })
    }
}

async fn serve<T, U, F>(
    mut entries: mpsc::UnboundedReceiver<Entry<T, U>>,
    size: usize,
    wait: Duration,
    mut stage: impl FnMut(Vec<T>) -> F,
) where
    F: Future<Output = Fallible<Vec<Flow<U>>>>,
{
    while let Some(first) = entries.recv().await {
        let mut batch = vec![first];
        let fill = async {
            while let room @ 1.. = size.saturating_sub(batch.len())
                && entries.recv_many(&mut batch, room).await > 0
            {}
        };
        let _full_or_late = timeout(wait, fill).await;
        let (items, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let error = match guarded_async(async { stage(items).await }).await {
            Ok(verdicts) if verdicts.len() == replies.len() => {
                replies.into_iter().zip(verdicts).for_each(|(reply, verdict)| drop(reply.send(Ok(verdict))));
                continue;
            }
            Ok(verdicts) => format!("{} verdicts for a batch of {} items", verdicts.len(), replies.len()),
            Err(error) => describe(&*error),
        };
        replies.into_iter().for_each(|reply| drop(reply.send(Err(error.as_str().into()))));
    }
}
