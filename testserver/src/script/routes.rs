//! The table of routes.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::when::decode;
use crate::{Reply, Request, Respond, Times, When, lock};

/// A route that [`Server::route`](crate::Server::route) added. Dropping this handle leaves it in place.
#[derive(Clone)]
pub struct Route(Arc<Entry>);

struct Entry {
    when: When,
    responder: Box<dyn Respond>,
    hits: AtomicUsize,
    expected: Mutex<Option<Times>>,
}

impl Route {
    pub(crate) fn new(when: When, responder: Box<dyn Respond>) -> Self {
        Self(Arc::new(Entry { when, responder, hits: AtomicUsize::new(0), expected: Mutex::new(None) }))
    }

    /// Fails the test, when the server is dropped, unless the route took this many requests: a number
    /// or a range.
    pub fn expect(self, times: impl Into<Times>) -> Self {
        *lock(&self.0.expected) = Some(times.into());
        self
    }

    /// How many requests the route has taken.
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::Relaxed)
    }

    pub(crate) fn respond(&self, request: &Request) -> Reply {
        self.0.responder.respond(request, self.0.hits.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route").field("when", &self.0.when).field("hits", &self.hits()).finish()
    }
}

/// Each list is sorted so that its last match is the one that wins.
#[derive(Clone, Default)]
pub(crate) struct Routes {
    all: Vec<Route>,
    by_path: HashMap<Vec<u8>, Vec<Route>>,
    by_prefix: Vec<Route>,
}

impl Routes {
    pub(crate) fn add(&mut self, route: Route) {
        self.all.push(route.clone());
        let when = &route.0.when;
        let list = match when.exact_path() {
            Some(path) => self.by_path.entry(path.to_vec()).or_default(),
            None => &mut self.by_prefix,
        };
        let place = list.partition_point(|other| other.0.when.specificity() <= when.specificity());
        list.insert(place, route);
    }

    pub(crate) fn find(&self, request: &Request) -> Option<&Route> {
        let exact = self.by_path.get(&*decode(request.path())).map_or(&[][..], Vec::as_slice);
        self.by_prefix.iter().chain(exact).rfind(|route| route.0.when.matches(request))
    }

    /// One line for each expectation that is not met.
    pub(crate) fn unmet(&self) -> impl Iterator<Item = String> {
        self.all.iter().filter_map(|route| {
            let expected = (*lock(&route.0.expected))?;
            expected.check(&route.0.when, route.hits()).err()
        })
    }

    /// The body of the 404 for a request that no route takes.
    pub(crate) fn explain_miss(&self, request: &Request) -> String {
        const SHOWN: usize = 20;
        let mut text = format!("no route matches {} {}\n", request.method(), request.url());
        text.extend(self.all.iter().take(SHOWN).map(|route| format!("  route: {}\n", route.0.when)));
        if self.all.len() > SHOWN {
            text += &format!("  and {} more\n", self.all.len() - SHOWN);
        }
        text
    }
}
