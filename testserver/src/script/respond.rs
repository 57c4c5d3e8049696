//! The things that can answer a route.

use std::{collections::HashMap, fmt, sync::Mutex};

use crate::{Reply, Request, lock};

/// Chooses the reply to each request that a route takes.
///
/// A [`Reply`], a status, text, an array or `Vec` of replies (played in order, the last
/// repeating), a [`Sequence`] and a closure `|request: &Request| -> Reply` all do.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot answer a route",
    note = "use a `Reply`, a status, text, an array of replies, or a closure written `|request: &Request| ...`"
)]
pub trait Respond: Send + Sync + 'static {
    /// The reply to `request`, when the route has taken `earlier` requests before it.
    fn respond(&self, request: &Request, earlier: usize) -> Reply;
}

impl Respond for Reply {
    fn respond(&self, _: &Request, _: usize) -> Reply {
        self.clone()
    }
}

impl Respond for u16 {
    fn respond(&self, _: &Request, _: usize) -> Reply {
        Reply::status(*self)
    }
}

impl Respond for &'static str {
    fn respond(&self, _: &Request, _: usize) -> Reply {
        Reply::text(*self)
    }
}

impl Respond for String {
    fn respond(&self, _: &Request, _: usize) -> Reply {
        Reply::text(self.as_str())
    }
}

impl<F: Fn(&Request) -> Reply + Send + Sync + 'static> Respond for F {
    fn respond(&self, request: &Request, _: usize) -> Reply {
        self(request)
    }
}

impl<const N: usize> Respond for [Reply; N] {
    fn respond(&self, _: &Request, earlier: usize) -> Reply {
        play(self, earlier)
    }
}

impl Respond for Vec<Reply> {
    fn respond(&self, _: &Request, earlier: usize) -> Reply {
        play(self, earlier)
    }
}

fn play(replies: &[Reply], earlier: usize) -> Reply {
    replies.get(earlier).or(replies.last()).expect("a route's list of replies is empty").clone()
}

/// Answers played in order, the last of which repeats.
///
/// ```
/// use tower_crawl_testserver::{Reply, Shop};
///
/// let flaky = Reply::status(503).times(2).then(Reply::hang_up()).then("at last");
/// let every_page_fails_once = Reply::status(503).then(Shop::new(100)).per_url();
/// ```
#[must_use]
pub struct Sequence {
    steps: Vec<(Box<dyn Respond>, usize)>,
    per_url: Option<Visits>,
}

impl Sequence {
    /// A sequence that starts with `first`.
    pub fn new(first: impl Respond) -> Self {
        Self { steps: Vec::new(), per_url: None }.then(first)
    }

    /// Adds an answer.
    pub fn then(mut self, next: impl Respond) -> Self {
        self.steps.push((Box::new(next), 1));
        self
    }

    /// Plays the answer last added this many times.
    pub fn times(mut self, times: usize) -> Self {
        if let Some(last) = self.steps.last_mut() {
            last.1 = times;
        }
        self
    }

    /// Plays the sequence from the start for each URL, rather than once for the route.
    pub fn per_url(mut self) -> Self {
        self.per_url = Some(Visits::default());
        self
    }
}

impl Respond for Sequence {
    fn respond(&self, request: &Request, earlier: usize) -> Reply {
        let mut position = self.per_url.as_ref().map_or(earlier, |visits| visits.count(request));
        let mut steps = self.steps.as_slice();
        while let [(_, times), rest @ ..] = steps
            && !rest.is_empty()
            && position >= *times
        {
            position -= times;
            steps = rest;
        }
        steps[0].0.respond(request, position)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}

/// Sequences.
impl Reply {
    /// Starts a sequence that plays this reply so many times.
    pub fn times(self, times: usize) -> Sequence {
        Sequence::new(self).times(times)
    }

    /// Starts a sequence that plays this reply once, and then `next`.
    pub fn then(self, next: impl Respond) -> Sequence {
        Sequence::new(self).then(next)
    }
}

/// How often each URL has been asked for.
#[derive(Debug, Default)]
pub(super) struct Visits(Mutex<HashMap<u64, usize>>);

impl Visits {
    /// Counts this request, and returns how many came before it.
    pub(super) fn count(&self, request: &Request) -> usize {
        let key = stable_hash(&[request.scheme(), request.authority(), request.path_and_query()]);
        let mut visits = lock(&self.0);
        let count = visits.entry(key).or_default();
        *count += 1;
        *count - 1
    }
}

/// FNV-1a, which unlike the standard hasher is the same in every release of Rust.
pub(super) fn stable_hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
