//! The linked form of a chain. Each step calls the next, so sync stages need no future.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
};

use futures_util::future::BoxFuture;

use crate::{
    Flow,
    error::{Fallible, describe, guarded_async},
    run::{Output, Reporter},
};

/// The rest of a chain, from some stage on.
pub(crate) type Next<T> = Arc<dyn Fn(T, &mut Work) + Send + Sync>;

/// Puts some stages in front of the rest of a chain.
pub(crate) type Link<In, Out> = Box<dyn FnOnce(Next<Out>, &mut Linker) -> Next<In> + Send>;

/// What is left to do for an item once an async stage has answered.
type Continuation = Box<dyn FnOnce(&mut Work) + Send>;

/// What steps share, handed out as they are linked.
pub(crate) struct Linker {
    pub(crate) reporter: Arc<Reporter>,
    /// The keys of all duplicate filters, each salted with its filter's number.
    pub(crate) seen: Arc<Mutex<HashSet<u128>>>,
    pub(crate) filters: u64,
}

/// The state of one `process` call. Its buffers are used again by later calls.
#[derive(Default)]
pub(crate) struct Work {
    /// The current item as it entered the pipeline, since a failing stage does not give it back.
    pub(crate) source: Vec<u8>,
    pub(crate) scratch: Vec<u8>,
    pub(crate) output: Output,
    /// Async stages that have not been started.
    pub(crate) waiting: VecDeque<BoxFuture<'static, Continuation>>,
}

/// A stage's place in the chain.
pub(super) struct Site<T> {
    pub(super) name: String,
    pub(super) next: Next<T>,
    pub(super) reporter: Arc<Reporter>,
}

impl<T: Send + 'static> Site<T> {
    /// Acts on the stage's answer.
    #[inline]
    pub(super) fn settle(&self, answer: Fallible<Flow<T>>, work: &mut Work) {
        match answer {
            Ok(Flow::Keep(item)) => (self.next)(item, work),
            Ok(Flow::Drop(reason)) => self.reporter.dropped(&reason, work),
            Err(error) => self.reporter.failed(&self.name, &describe(&*error), work),
        }
    }

    /// Acts on the stage's answer when it comes.
    pub(super) fn defer(
        self: &Arc<Self>,
        answer: impl Future<Output = Fallible<Flow<T>>> + Send + 'static,
        work: &mut Work,
    ) {
        let (site, source) = (self.clone(), work.source.clone());
        work.waiting.push_back(Box::pin(async move {
            let answer = guarded_async(answer).await;
            Box::new(move |work: &mut Work| {
                work.source = source;
                site.settle(answer, work);
            }) as Continuation
        }));
    }
}
