//! Open and close hooks, which are kept beside the chain.

use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};

use crate::{
    BoxError, Context, Error, ErrorKind, Flow, Outcome, Pipeline,
    error::{Fallible, guarded_async},
};

/// A stage with state, and hooks to set it up and put it away. Add it with [`Pipeline::with`].
pub trait Stage<T>: Send + Sync + 'static {
    /// The item that the next stage receives.
    type Out: Send + 'static;

    /// Runs before the first item. An error stops the run before it starts.
    fn open(&mut self, context: &Context) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = context;
        async { Ok(()) }
    }

    /// Judges one item. Many calls run at once.
    fn process(&self, item: T) -> impl Future<Output = Result<Flow<Self::Out>, BoxError>> + Send;

    /// Runs after the last item, if `open` succeeded.
    fn close(&self, outcome: Outcome) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = outcome;
        async { Ok(()) }
    }
}

type Close = Box<dyn FnOnce(Outcome) -> BoxFuture<'static, Fallible> + Send>;
type Open = Box<dyn FnOnce(Context) -> BoxFuture<'static, Fallible<Close>> + Send>;

/// An open hook, which gives its close hook.
pub(crate) struct Hook {
    name: String,
    open: Open,
}

impl Hook {
    pub(super) fn new<Opened, Closing, Closed>(
        name: String,
        open: impl FnOnce(Context) -> Opened + Send + 'static,
    ) -> Self
    where
        Opened: Future<Output = Fallible<Closing>> + Send,
        Closing: FnOnce(Outcome) -> Closed + Send + 'static,
        Closed: Future<Output = Fallible> + Send,
    {
        let open: Open = Box::new(|context| {
            Box::pin(async {
                let close = open(context).await?;
                let close: Close = Box::new(|outcome| Box::pin(async move { close(outcome).await }));
                Ok(close)
            })
        });
        Self { name, open }
    }
}

/// The close hooks of everything that opened.
#[derive(Default)]
pub(crate) struct Hooks(Vec<(String, Close)>);

impl Hooks {
    /// Starts all hooks together, in order. If one fails, the others are closed.
    pub(crate) async fn open(hooks: Vec<Hook>, context: &Context) -> Result<Self, Error> {
        let start = |Hook { name, open }| async { (name, guarded_async(open(context.clone())).await) };
        let (mut opened, mut failure) = (Self::default(), None);
        for (name, result) in join_all(hooks.into_iter().map(start)).await {
            match result {
                Ok(close) => opened.0.push((name, close)),
                Err(cause) => failure = failure.or(Some(failed(&name, "open", cause))),
            }
        }
        let Some(failure) = failure else { return Ok(opened) };
        if let Err(error) = opened.close(Outcome::Failed).await {
            tracing::error!("{error}");
        }
        Err(failure)
    }

    /// Starts all hooks together, in reverse order.
    pub(crate) async fn close(self, outcome: Outcome) -> Result<(), Error> {
        let mut closing = Vec::new();
        for (name, close) in self.0.into_iter().rev() {
            let closed = guarded_async(close(outcome));
            closing.push(async move { closed.await.map_err(|cause| failed(&name, "close", cause)) });
        }
        join_all(closing).await.into_iter().collect()
    }
}

fn failed(name: &str, phase: &str, cause: BoxError) -> Error {
    Error::about(ErrorKind::Hook, format_args!("{name} failed to {phase}"), cause)
}

impl<In: Send + 'static, Out: Send + 'static> Pipeline<In, Out> {
    /// Adds a [`Stage`] and its hooks.
    pub fn with<S: Stage<Out>>(self, stage: S) -> Pipeline<In, S::Out> {
        self.with_named(std::any::type_name::<S>().to_owned(), stage)
    }

    pub(crate) fn with_named<S: Stage<Out>>(mut self, name: String, mut stage: S) -> Pipeline<In, S::Out> {
        let slot = Arc::new(OnceLock::new());
        let opened = slot.clone();
        self.hooks.push(Hook::new(name.clone(), |context| async move {
            stage.open(&context).await?;
            let stage = opened.get_or_init(|| Arc::new(stage)).clone();
            Ok(move |outcome| async move { stage.close(outcome).await })
        }));
        self.deferred(name, move |item| {
            let stage = slot.get().cloned();
            async move { stage.ok_or("the stage is not open")?.process(item).await }
        })
    }

    /// Adds an open hook on its own, as for a closure or a Service.
    #[track_caller]
    pub fn on_open<F>(mut self, open: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send,
    {
        self.hooks.push(Hook::new(super::builder::caller("hook"), |context| async {
            open(context).await?;
            Ok(|_| async { Ok(()) })
        }));
        self
    }

    /// Adds a close hook on its own.
    #[track_caller]
    pub fn on_close<F>(mut self, close: impl FnOnce(Outcome) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send,
    {
        self.hooks.push(Hook::new(super::builder::caller("hook"), |_| async { Ok(close) }));
        self
    }
}
