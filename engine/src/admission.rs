//! The filters that a request passes on its way into the frontier.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Fingerprint, Request, Url,
    crawl::{Counting, Crawl},
    dedup::FingerprintSet,
    frontier::Queued,
    job::Carried,
    middleware::{
        follow::{FollowUp, Reason, RedirectReasons, RedirectUrls},
        key,
        offsite::AllowOffsite,
        slot, urls,
    },
    spider::IsStartRequest,
};

key!(
    /// Marks a hop that another request has made too. It counts only if it leads on.
    RepeatedHop, "_repeated_hop", bool
);

const MOST_GATES: usize = 100_000;

pub(crate) type Fingerprinter<V> = Box<dyn Fn(&Request<V>) -> Fingerprint + Send + Sync>;

/// Names the `dont_filter` requests of one page, or of the start, by where they come from. A job that does
/// that work again after a crash then knows them, as it knows other requests by their fingerprints.
pub(crate) struct Lineage {
    parent: Fingerprint,
    children: u64,
}

impl Lineage {
    pub(crate) fn new(parent: Fingerprint) -> Self {
        Self { parent, children: 0 }
    }

    fn name<V>(&mut self, child: &Request<V>) -> Fingerprint {
        self.children += 1;
        self.parent.and(self.children.to_le_bytes()).and(child.fingerprint().0.to_le_bytes())
    }
}

pub(crate) struct Admission<V> {
    crawl: Arc<Crawl>,
    fingerprint: Option<Fingerprinter<V>>,
    is_job: bool,
    url_length_limit: usize,
    host_budget: u64,
    spent: Arc<Mutex<HashMap<String, u64>>>,
    /// Targets of temporary redirects that have not proved to be pages. One may be a gate, such as a
    /// consent page, that sends each request on to a page of its own.
    gates: Mutex<FingerprintSet>,
}

impl<V> Admission<V> {
    pub(crate) fn new(crawl: Arc<Crawl>, fingerprint: Option<Fingerprinter<V>>, is_job: bool) -> Self {
        let (url_length_limit, host_budget) = (
            crawl.settings.get_or_default("URLLENGTH_LIMIT"),
            crawl.settings.get_or_default("HOST_PAGE_LIMIT"),
        );
        Self {
            crawl,
            fingerprint,
            is_job,
            url_length_limit,
            host_budget,
            spent: Arc::default(),
            gates: Mutex::default(),
        }
    }

    pub(crate) fn lineage_of_starts(&self) -> Option<Lineage> {
        self.is_job.then(|| Lineage::new(Fingerprint::of("start")))
    }

    /// What each host has used of `HOST_PAGE_LIMIT`.
    pub(crate) fn carried(&self) -> Option<Carried> {
        let (saved, restored) = (Arc::clone(&self.spent), Arc::clone(&self.spent));
        (self.host_budget != 0).then(|| {
            Carried::new(
                "host page counts",
                move || serde_json::to_vec(&*saved.lock()).ok(),
                move |bytes| Ok(serde_json::from_slice(bytes).map(|spent| *restored.lock() = spent)?),
            )
        })
    }

    /// A request from the spider, if it passes.
    pub(crate) fn admit(&self, request: Request<V>, lineage: &mut Option<Lineage>) -> Option<Queued<V>> {
        let mut queued = self.filter(request, false)?;
        if let (None, Some(lineage)) = (queued.fingerprint, lineage) {
            queued.fingerprint =
                Some(Some(lineage.name(&queued.request)).filter(|id| self.crawl.seen.insert(*id))?);
        }
        if !self.is_within_budget(&queued.request.url) {
            self.crawl.stats().inc("host_page_limit/request_ignored_count");
            return None;
        }
        // A key of the wrong type fails the request when its layer reads it.
        let delay = slot::take_delay(&queued.request.meta).ok().flatten();
        queued.not_before = delay.map(|delay| Instant::now() + delay);
        queued.start = queued.request.source.is_none() && queued.request.meta.contains(IsStartRequest);
        Some(queued)
    }

    /// The next attempt at a request: a retry always, and a redirect if it passes.
    pub(crate) fn readmit(&self, mut request: Request<V>, follow_up: &FollowUp) -> Option<Queued<V>> {
        request.priority = request.priority.saturating_add(follow_up.priority_adjust);
        let mut queued = match &follow_up.hop {
            None => Queued::new(request, None),
            Some(hop) => {
                request.redirect(hop);
                request.meta.remove(RepeatedHop);
                self.filter(request, true)?
            }
        };
        queued.not_before = (!follow_up.delay.is_zero()).then(|| Instant::now() + follow_up.delay);
        Some(queued)
    }

    fn filter(&self, request: Request<V>, is_hop: bool) -> Option<Queued<V>> {
        let (crawl, url) = (&self.crawl, &*request.url);
        // The limit is against URLs that grow without end, which the user's own do not.
        if self.url_length_limit != 0
            && url.as_str().len() > self.url_length_limit
            && request.source.is_some()
        {
            crawl.stats().inc("urllength/request_ignored_count");
            tracing::info!(
                "skipped a URL of over {} bytes: {:.200}",
                self.url_length_limit,
                urls::printable(url)
            );
            return None;
        }
        let exempt = || {
            request.dont_filter && !is_hop
                || !matches!(request.meta.get(AllowOffsite), Ok(None | Some(false)))
        };
        if !crawl.offsite.allows(url) && !exempt() {
            crawl.offsite.count_refusal(url, &Counting(crawl.stats().clone()));
            return None;
        }
        if request.dont_filter || is_hop && returns(&request) {
            return Some(Queued::new(request, None));
        }
        let fingerprint = self.fingerprint_of(&request);
        let may_be_gate = is_hop && is_temporary(&request);
        if crawl.seen.insert(fingerprint) {
            if may_be_gate
                && let mut gates = self.gates.lock()
                && gates.len() < MOST_GATES
            {
                gates.insert(fingerprint);
            }
            return Some(Queued::new(request, Some(fingerprint)));
        }
        if may_be_gate && self.gates.lock().contains(&fingerprint) {
            request.meta.set(RepeatedHop, true);
            return Some(Queued::new(request, None));
        }
        crawl.duplicates.inc();
        None
    }

    /// Notes that a request has its final result, and says whether another request delivers that page.
    pub(crate) fn is_repeat(&self, request: &Request<V>) -> bool {
        if !request.meta.contains(RedirectReasons) {
            return false;
        }
        self.gates.lock().remove(&self.fingerprint_of(request));
        request.meta.contains(RepeatedHop).then(|| self.crawl.duplicates.inc()).is_some()
    }

    fn fingerprint_of(&self, request: &Request<V>) -> Fingerprint {
        self.fingerprint.as_ref().map_or_else(|| request.fingerprint(), |own| own(request))
    }

    fn is_within_budget(&self, url: &Url) -> bool {
        if self.host_budget == 0 {
            return true;
        }
        let mut spent = self.spent.lock();
        let spent = spent.entry(url.host_str().unwrap_or_default().to_owned()).or_default();
        *spent += 1;
        *spent <= self.host_budget
    }
}

/// Whether a redirect leads back to a URL of its own chain, as a page that first sets a cookie does.
fn returns<V>(request: &Request<V>) -> bool {
    let (here, chain) = (Fingerprint::of_url(&request.url), request.meta.get(RedirectUrls).ok().flatten());
    chain
        .iter()
        .flatten()
        .any(|earlier| Url::parse(earlier).is_ok_and(|earlier| Fingerprint::of_url(&earlier) == here))
}

/// Whether the last hop was any but a permanent redirect.
fn is_temporary<V>(request: &Request<V>) -> bool {
    let reasons = request.meta.get(RedirectReasons).ok().flatten().unwrap_or_default();
    !matches!(reasons.last(), Some(Reason::Status(301 | 308)))
}
