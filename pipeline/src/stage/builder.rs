//! The typed chain of stages.

use std::{fmt, future::poll_fn, panic::Location, sync::Arc};

use serde::Serialize;
use tower_service::Service;

use super::{Hook, Link, Linker, Next, Work, step::Site};
use crate::{
    BoxError, BoxPipeline, Feed, Flow, IntoFlow,
    error::{Fallible, guarded},
};

/// A chain of stages that takes items of type `In` and gives items of type `Out`.
///
/// [`sink`](Self::sink) or [`boxed`](Self::boxed) ends the chain and erases `Out`.
#[must_use = "a pipeline does nothing until it is opened"]
pub struct Pipeline<In, Out = In> {
    pub(crate) link: Link<In, Out>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) stages: usize,
}

/// Names a closure by where it was added, as it has no name of its own.
#[track_caller]
pub(super) fn caller(what: &str) -> String {
    let at = Location::caller();
    format!("{what} at {}:{}", at.file(), at.line())
}

impl<T: Send + 'static> Pipeline<T> {
    /// A chain with no stages.
    pub fn new() -> Self {
        Self { link: Box::new(|next, _| next), hooks: Vec::new(), stages: 0 }
    }

    /// Chains `parts` by ascending number, like Scrapy's `ITEM_PIPELINES`. Ties keep their order.
    pub fn ordered(parts: impl IntoIterator<Item = (i32, Self)>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|part| part.0);
        parts.into_iter().fold(Self::new(), |chain, part| chain.then(part.1))
    }
}

impl<T: Send + 'static> Default for Pipeline<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<In: Send + 'static, Out: Send + 'static> Pipeline<In, Out> {
    /// Adds a function as a stage. It runs on the caller's task, so it must not block.
    #[track_caller]
    pub fn stage<R: IntoFlow>(
        self,
        stage: impl Fn(Out) -> R + Send + Sync + 'static,
    ) -> Pipeline<In, R::Item> {
        self.step(caller("stage"), |site, _| {
            move |item, work: &mut Work| site.settle(guarded(|| stage(item).into_flow()), work)
        })
    }

    /// Adds an async function as a stage.
    #[track_caller]
    pub fn stage_async<F, R>(self, stage: impl Fn(Out) -> F + Send + Sync + 'static) -> Pipeline<In, R::Item>
    where
        F: Future<Output = R> + Send,
        R: IntoFlow,
    {
        let stage = Arc::new(stage);
        self.deferred(caller("stage"), move |item| {
            let stage = stage.clone();
            async move { stage(item).await.into_flow() }
        })
    }

    /// Adds a stage that blocks or computes for long. It runs on tokio's blocking threads.
    #[track_caller]
    pub fn blocking<R: IntoFlow>(
        self,
        stage: impl Fn(Out) -> R + Send + Sync + 'static,
    ) -> Pipeline<In, R::Item> {
        let stage = Arc::new(stage);
        self.stage_async(move |item| {
            let stage = stage.clone();
            async { tokio::task::spawn_blocking(move || guarded(|| stage(item).into_flow())).await? }
        })
    }

    /// Adds a tower Service as a stage. It is never cloned, so a rate limit holds for all items.
    #[track_caller]
    pub fn service<S, U>(self, service: S) -> Pipeline<In, U>
    where
        S: Service<Out, Response = Flow<U>, Error: Into<BoxError>, Future: Send> + Send + 'static,
        U: Send + 'static,
    {
        let service = Arc::new(tokio::sync::Mutex::new(service));
        self.deferred(caller("service"), move |item| {
            let service = service.clone();
            async move {
                let mut service = service.lock().await;
                poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
                let answer = service.call(item);
                drop(service);
                answer.await.map_err(Into::into)
            }
        })
    }

    /// Adds a stage that turns each item into any number of items.
    #[track_caller]
    pub fn flat_map<I>(self, stage: impl Fn(Out) -> I + Send + Sync + 'static) -> Pipeline<In, I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.step(caller("stage"), |site, _| {
            move |item, work: &mut Work| match guarded(|| Ok(Vec::from_iter(stage(item)))) {
                Ok(items) => items.into_iter().for_each(|item| (site.next)(item, work)),
                Err(error) => site.settle(Err(error), work),
            }
        })
    }

    /// Adds the stages and hooks of another chain.
    pub fn then<U: Send + 'static>(mut self, rest: Pipeline<Out, U>) -> Pipeline<In, U> {
        self.hooks.extend(rest.hooks);
        Pipeline {
            link: Box::new(|next, linker| (self.link)((rest.link)(next, linker), linker)),
            hooks: self.hooks,
            stages: self.stages + rest.stages,
        }
    }

    /// Sends one variant of the item through `branch`, and the rest past it.
    ///
    /// `pick` gives `Ok` with the variant's content, or `Err` with the item as it was.
    #[track_caller]
    pub fn variant<V: Send + 'static>(
        mut self,
        pick: impl Fn(Out) -> Result<V, Out> + Send + Sync + 'static,
        branch: Pipeline<V, Out>,
    ) -> Self {
        self.hooks.extend(branch.hooks);
        self.step(caller("stage"), |site, linker| {
            let branch = (branch.link)(site.next.clone(), linker);
            move |item, work: &mut Work| match guarded(|| Ok(pick(item))) {
                Ok(Ok(variant)) => branch(variant, work),
                Ok(Err(other)) => (site.next)(other, work),
                Err(error) => site.settle(Err(error), work),
            }
        })
    }

    /// Sends the items that pass `test` through `branch`, and the rest past it.
    #[track_caller]
    pub fn when(self, test: impl Fn(&Out) -> bool + Send + Sync + 'static, branch: Pipeline<Out>) -> Self {
        self.variant(move |item| if test(&item) { Ok(item) } else { Err(item) }, branch)
    }

    /// Ends the chain with a first sink.
    pub fn sink(self, feed: Feed) -> BoxPipeline<In>
    where
        In: Serialize,
        Out: Serialize,
    {
        self.boxed().sink(feed)
    }

    /// Ends the chain. Sinks can still be added.
    pub fn boxed(self) -> BoxPipeline<In>
    where
        In: Serialize,
        Out: Serialize,
    {
        self.into()
    }

    pub(super) fn deferred<U: Send + 'static, F>(
        self,
        name: String,
        start: impl Fn(Out) -> F + Send + Sync + 'static,
    ) -> Pipeline<In, U>
    where
        F: Future<Output = Fallible<Flow<U>>> + Send + 'static,
    {
        self.step(name, |site, _| {
            let site = Arc::new(site);
            move |item, work: &mut Work| site.defer(start(item), work)
        })
    }

    pub(super) fn step<U: Send + 'static, S>(
        self,
        name: String,
        make: impl FnOnce(Site<U>, &mut Linker) -> S + Send + 'static,
    ) -> Pipeline<In, U>
    where
        S: Fn(Out, &mut Work) + Send + Sync + 'static,
    {
        let link: Link<Out, U> = Box::new(|next, linker| -> Next<Out> {
            Arc::new(make(Site { name, next, reporter: linker.reporter.clone() }, linker))
        });
        self.then(Pipeline { link, hooks: Vec::new(), stages: 1 })
    }
}

impl<In, Out> fmt::Debug for Pipeline<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stages", &self.stages).finish_non_exhaustive()
    }
}
