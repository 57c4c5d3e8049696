//! Choosing among many proxies.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind, route::ProxyServer};

/// Proxies that take turns. One that fails, or gets a block page, rests for that host.
#[derive(Clone, Debug)]
pub struct ProxyPool {
    pub(super) proxies: Vec<ProxyServer>,
    rest: Duration,
    pin_jars: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    turn: usize,
    /// For each proxy, how often it has failed; a new number gets a new connection.
    sessions: HashMap<usize, u64>,
    /// For each host, the proxies that rest and until when.
    resting: HashMap<String, HashMap<usize, Instant>>,
    sweep_at: usize,
}

impl ProxyPool {
    /// A pool of these `http`, `https` or `socks5` URLs.
    ///
    /// # Errors
    /// If there are none, or one is not such a URL.
    pub fn new<U: AsRef<str>>(urls: impl IntoIterator<Item = U>) -> Result<Self, Error> {
        let proxies =
            urls.into_iter().map(|url| super::parse(url.as_ref(), false)).collect::<Result<Vec<_>, _>>()?;
        if proxies.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "the proxy pool is empty"));
        }
        Ok(Self { proxies, rest: Duration::from_secs(300), pin_jars: false, state: Arc::default() })
    }

    /// How long a proxy rests for a host after a failure. The default is five minutes.
    #[must_use]
    pub fn rest(mut self, rest: Duration) -> Self {
        self.rest = rest;
        self
    }

    /// Keeps each named cookie jar on one proxy, so that a session keeps its address. The jar moves to the
    /// next proxy only while its own rests.
    #[must_use]
    pub fn pin_jars(mut self, pin: bool) -> Self {
        self.pin_jars = pin;
        self
    }

    /// The next proxy that is not resting for `host`, or else the one that has rested longest, and its session.
    pub(super) fn choose(&self, host: &str, jar: Option<serde_json::Value>) -> (usize, u64) {
        let (state, now, count) = (&mut *self.state.lock(), Instant::now(), self.proxies.len());
        let pinned = jar.filter(|jar| self.pin_jars && !jar.is_null()).map(|jar| {
            // Numbered jars spread evenly. Either way, every process of a crawl picks the same proxy.
            jar.as_u64().unwrap_or_else(|| {
                let mut hasher = DefaultHasher::new();
                jar.to_string().hash(&mut hasher);
                hasher.finish()
            })
        });
        let first = pinned.map_or(state.turn, |pinned| (pinned % count as u64) as usize);
        let until = |at: &usize| state.resting.get(host)?.get(at).filter(|until| **until > now);
        let order = (first..first + count).map(|at| at % count);
        let chosen =
            order.clone().find(|at| until(at).is_none()).or_else(|| order.min_by_key(until)).unwrap_or(0);
        if pinned.is_none() {
            state.turn = (chosen + 1) % count;
        }
        (chosen, state.sessions.get(&chosen).copied().unwrap_or(0))
    }

    pub(super) fn rest_for(&self, proxy: usize, host: String) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        tracing::debug!(proxy = self.proxies[proxy].url.as_str(), host, rest = ?self.rest, "resting the proxy");
        if state.resting.len() >= state.sweep_at {
            state.resting.retain(|_, proxies| proxies.values().any(|until| *until > now));
            state.sweep_at = (2 * state.resting.len()).max(1024);
        }
        state.resting.entry(host).or_default().insert(proxy, now + crate::jitter::spread(self.rest, 1.0));
        *state.sessions.entry(proxy).or_default() += 1;
    }
}
