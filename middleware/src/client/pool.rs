//! Idle connections, by origin and route.

use std::{
    borrow::Cow,
    sync::{Arc, Weak},
    time::Duration,
};

use hashbrown::{Equivalent, HashMap};
use parking_lot::Mutex;

use super::connection::{Connection, Http1, Http2};
use crate::route::Route;

/// The idle timer looks this many times in each timeout, so that no request need read the clock.
const TICKS: u32 = 4;

#[derive(Hash)]
pub(super) struct Key<'a> {
    pub(super) origin: Cow<'a, str>,
    pub(super) route: &'a Route,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct OwnedKey {
    origin: String,
    route: Route,
}

impl Key<'_> {
    pub(super) fn to_owned(&self) -> Arc<OwnedKey> {
        Arc::new(OwnedKey { origin: self.origin.to_string(), route: self.route.clone() })
    }
}

impl Equivalent<Arc<OwnedKey>> for Key<'_> {
    fn equivalent(&self, other: &Arc<OwnedKey>) -> bool {
        self.origin == other.origin && *self.route == other.route
    }
}

/// Held by each open connection, which is how they are counted.
pub(super) struct Ticket(#[allow(dead_code, reason = "only its count is read")] Arc<()>);

#[derive(Clone)]
pub(super) struct Pool(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    tickets: Arc<()>,
    max_connections: usize,
    idle_timeout: Duration,
}

#[derive(Default)]
struct State {
    entries: HashMap<Arc<OwnedKey>, Entry, foldhash::fast::RandomState>,
    /// Counts uses; each idle connection is stamped with its last.
    clock: u64,
    timer: Option<tokio::task::JoinHandle<()>>,
}

#[derive(Default)]
struct Entry {
    /// Oldest first.
    idle: Vec<(Box<Http1>, u64)>,
    shared: Option<(Http2, u64)>,
}

impl Entry {
    fn oldest(&self) -> Option<u64> {
        let shared =
            self.shared.as_ref().filter(|(connection, _)| Arc::strong_count(&connection.ticket) == 1);
        self.idle.first().map(|idle| idle.1).into_iter().chain(shared.map(|shared| shared.1)).min()
    }

    fn take_shared(&mut self, clock: u64) -> Option<Connection> {
        self.shared.take_if(|(connection, _)| connection.sender.is_closed());
        let (connection, used) = self.shared.as_mut()?;
        *used = clock;
        Some(Connection::Http2(Box::new(connection.clone())))
    }
}

impl State {
    /// Closes the connections that have not been used since `clock`.
    fn close_until(&mut self, clock: u64) {
        self.clock += 1;
        self.entries.retain(|_, entry| {
            entry.idle.retain(|(_, used)| *used > clock);
            if let Some((connection, used)) = &mut entry.shared
                && Arc::strong_count(&connection.ticket) > 1
            {
                // A request is in flight, so it is not idle yet.
                *used = self.clock;
            }
            entry.shared.take_if(|(_, used)| *used <= clock);
            !entry.idle.is_empty() || entry.shared.is_some()
        });
    }
}

impl Pool {
    pub(super) fn new(max_connections: usize, idle_timeout: Duration) -> Self {
        Self(Arc::new(Inner {
            state: Mutex::default(),
            tickets: Arc::default(),
            max_connections,
            idle_timeout,
        }))
    }

    pub(super) fn take(&self, key: &Key<'_>) -> Option<Connection> {
        let state = &mut *self.0.state.lock();
        state.clock += 1;
        let entry = state.entries.get_mut(key)?;
        entry
            .take_shared(state.clock)
            .or_else(|| entry.idle.pop().map(|(connection, _)| Connection::Http1(connection)))
    }

    pub(super) fn take_shared(&self, key: &Key<'_>) -> Option<Connection> {
        let state = &mut *self.0.state.lock();
        state.entries.get_mut(key)?.take_shared(state.clock)
    }

    pub(super) fn put(&self, connection: Box<Http1>) {
        self.with_entry(Arc::clone(&connection.key), |entry, clock| entry.idle.push((connection, clock)));
    }

    pub(super) fn share(&self, connection: Http2) {
        self.with_entry(Arc::clone(&connection.key), |entry, clock| entry.shared = Some((connection, clock)));
    }

    pub(super) fn unshare(&self, connection: &Http2) {
        if let Some(entry) = self.0.state.lock().entries.get_mut(&connection.key) {
            entry.shared.take_if(|(shared, _)| Arc::ptr_eq(&shared.ticket, &connection.ticket));
        }
    }

    /// Counts a new connection, first closing the idle one used least recently if there are too many.
    pub(super) fn make_room(&self) -> Ticket {
        let state = &mut *self.0.state.lock();
        while Arc::strong_count(&self.0.tickets) > self.0.max_connections
            && let Some(oldest) = state.entries.values().filter_map(Entry::oldest).min()
        {
            state.close_until(oldest);
        }
        Ticket(Arc::clone(&self.0.tickets))
    }

    fn with_entry(&self, key: Arc<OwnedKey>, edit: impl FnOnce(&mut Entry, u64)) {
        let state = &mut *self.0.state.lock();
        state.clock += 1;
        edit(state.entries.entry(key).or_default(), state.clock);
        // The timer ends when the pool is empty, and with the runtime that it was started on.
        if state.timer.as_ref().is_none_or(tokio::task::JoinHandle::is_finished) {
            let timer = close_idle(Arc::downgrade(&self.0), self.0.idle_timeout / TICKS);
            state.timer = tokio::runtime::Handle::try_current().ok().map(|runtime| runtime.spawn(timer));
        }
    }
}

async fn close_idle(pool: Weak<Inner>, tick: Duration) {
    let mut clocks = [0; TICKS as usize];
    loop {
        tokio::time::sleep(tick).await;
        let Some(pool) = pool.upgrade() else { return };
        let state = &mut *pool.state.lock();
        state.close_until(std::mem::replace(&mut clocks[0], state.clock));
        clocks.rotate_left(1);
        if state.entries.is_empty() {
            state.timer = None;
            return;
        }
    }
}
