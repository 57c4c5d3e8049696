//! The state that a server shares with its connections, and the step from a request to its reply.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

use tokio::{runtime::Handle, task::JoinSet, time::Instant};

use crate::{
    Host, Reply, Request, lock,
    record::{
        self, Count, Flight, Record,
        request::{Message, Peer},
    },
    script::routes::Routes,
};

pub(crate) struct Shared {
    started: Instant,
    /// Copied on write, so that no lock is held while a test's closure runs.
    pub(crate) routes: Mutex<Arc<Routes>>,
    pub(crate) record: Mutex<Record>,
    /// In-memory hosts by lower-case name.
    pub(crate) hosts: Mutex<HashMap<String, Arc<Host>>>,
    /// The running tasks by listener, or `None` once the server has stopped. Dropping a set ends them.
    pub(crate) tasks: Mutex<Option<HashMap<String, JoinSet<()>>>>,
    pub(crate) connections: AtomicU64,
    pub(crate) open_connections: AtomicUsize,
    pub(crate) exposes_record: AtomicBool,
}

impl Shared {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            routes: Mutex::default(),
            record: Mutex::default(),
            hosts: Mutex::default(),
            tasks: Mutex::new(Some(HashMap::new())),
            connections: AtomicU64::new(0),
            open_connections: AtomicUsize::new(0),
            exposes_record: AtomicBool::new(false),
        }
    }

    /// Runs a task until the server stops. Returns false if it already has.
    pub(crate) fn spawn(
        &self,
        listener: &str,
        on: &Handle,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        let mut tasks = lock(&self.tasks);
        let Some(tasks) = tasks.as_mut() else { return false };
        let set = tasks.entry(listener.to_owned()).or_default();
        while set.try_join_next().is_some() {}
        set.spawn_on(task, on);
        true
    }

    pub(crate) fn stamp(&self, message: Message, peer: &Arc<Peer>) -> Request {
        Request::new(message, peer.clone(), self.started.elapsed())
    }

    /// Records a request that is not to be routed.
    pub(crate) fn record_only(&self, request: &Request) {
        lock(&self.record).push(request, false);
    }

    /// Records a request and chooses its reply.
    pub(crate) fn dispatch(&self, request: &Request) -> (Reply, Option<Flight<'_>>) {
        if self.exposes_record.load(Ordering::Relaxed)
            && !request.is_to_proxy()
            && let Some(reply) = record::json::answer(self, request)
        {
            return (reply, None);
        }
        let routes = lock(&self.routes).clone();
        let routed = catch_unwind(AssertUnwindSafe(|| Some(routes.find(request)?.respond(request))));
        let unmatched = matches!(routed, Ok(None));
        let reply = match routed {
            Ok(Some(reply)) => reply,
            Ok(None) if request.is_to_proxy() => Reply::forward(),
            Ok(None) => Reply::text(routes.explain_miss(request)).with_status(404),
            Err(panic) => {
                let cause =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                let text = format!("a route panicked at {request}: {}", cause.unwrap_or("no message"));
                lock(&self.record).note_panic(text.clone());
                Reply::text(text).with_status(500)
            }
        };
        if request.is_to_proxy() {
            self.record_only(request);
            return (reply, None);
        }
        (reply, Some(Flight::begin(&self.record, request, unmatched)))
    }

    /// What a reply must wait for before its head, if anything.
    pub(crate) fn wait(&self, reply: &Reply) -> Option<impl Future<Output = ()> + use<>> {
        if reply.hold == 0 && reply.gate.is_none() && reply.delay.is_zero() {
            return None;
        }
        let reached = lock(&self.record).reached(Count::InFlight, reply.hold);
        let (gate, delay) = (reply.gate.clone(), reply.delay);
        Some(async move {
            let _ = reached.await;
            if let Some(gate) = gate {
                gate.opened().await;
            }
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        })
    }

    /// Unmet expectations, and panics in routes.
    pub(crate) fn failures(&self) -> Vec<String> {
        let mut failures = lock(&self.record).panics.clone();
        failures.extend(lock(&self.routes).unmet());
        failures
    }
}
