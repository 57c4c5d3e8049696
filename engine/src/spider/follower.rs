//! Turns the links of one page into requests, at the least cost for those that lead nowhere new.

use std::{borrow::Cow, sync::Arc};

use super::{
    LinkText, Out, Rule, RuleIndex, Visit, link_extractor,
    link_memo::{LinkKeys, Verdict},
    plain_link::{Plain, PlainLinks},
};
use crate::{
    Fingerprint, Page, Request, Url,
    crawl::{Counting, Crawl},
    dedup::FingerprintSet,
    middleware::urls,
    page::{Link, Links},
};

/// How many links go through the lookups together.
const BATCH: usize = 64;

/// Rules that look at the same links.
pub(super) struct Group<'a, V> {
    pub(super) rules: &'a [Rule<V>],
    /// The index of the first among all the rules.
    pub(super) first: usize,
    /// Tells these rules from others in the link memo.
    pub(super) id: u64,
}

pub(super) struct Follower<'a, V, I> {
    page: &'a Page,
    out: &'a mut Out<V, I>,
    /// Set if a link that the frontier would refuse need never become a request.
    crawl: Option<Arc<Crawl>>,
    hrefs: FingerprintSet,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    duplicates: u64,
    offsite: u64,
}

impl Tally {
    fn add(&mut self, verdict: Verdict) {
        self.duplicates += u64::from(verdict == Verdict::Seen);
        self.offsite += u64::from(verdict == Verdict::Offsite);
    }
}

/// A link on its way through the lookups.
struct Candidate<'a> {
    link: Link<'a>,
    /// The length of its `href` without the fragment.
    length: usize,
    key: u128,
    /// If it is a plain link that a rule wants: that rule's place in its group, and the URL's fingerprint.
    plain: Option<(usize, Fingerprint)>,
}

impl<'a, V: Visit, I> Follower<'a, V, I> {
    pub(super) fn new(page: &'a Page, out: &'a mut Out<V, I>) -> Self {
        let crawl = out.crawl.clone().filter(|crawl| crawl.memo.is_some() && !out.meta.has_sticky_keys());
        Self { page, out, crawl, hrefs: FingerprintSet::default(), tally: Tally::default() }
    }

    pub(super) fn follow_all(&mut self, mut links: Links<'_>, group: &Group<'_, V>) {
        while links.len() > 0 {
            self.follow_batch(links.by_ref().take(BATCH), group);
        }
    }

    /// Each lookup is prefetched for all the links before it is made for any, so the waits for memory overlap.
    fn follow_batch<'l>(&mut self, links: impl ExactSizeIterator<Item = Link<'l>>, group: &Group<'_, V>) {
        let (crawl, base) = (self.crawl.clone(), self.page.base_url());
        let memo = crawl.as_ref().and_then(|crawl| crawl.memo.as_ref());
        let (keys, is_own_base) =
            (LinkKeys::new(self.page, base, group.id), Arc::ptr_eq(base, self.page.url()));
        let mut candidates = Vec::with_capacity(links.len());
        for link in links {
            let href = link.href();
            let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |at| &href[..at]);
            if href.is_empty() && is_own_base || group.rules[0].links.obey_nofollow && link.nofollow() {
                continue;
            }
            let key = keys.of(href);
            memo.inspect(|memo| memo.prefetch(key));
            candidates.push(Candidate { length: href.len(), link, key, plain: None });
        }
        candidates.retain(|it| {
            memo.and_then(|memo| memo.get(it.key)).map(|verdict| self.tally.add(verdict)).is_none()
        });
        if let Some(crawl) = &crawl {
            let mut resolver = PlainLinks::new(base);
            for Candidate { link, length, plain, .. } in &mut candidates {
                *plain = resolver.resolve(&link.href()[..*length]).and_then(|Plain { text, path }| {
                    let taker =
                        group.rules.iter().position(|rule| rule.links.matches_on(base, text, path))?;
                    let fingerprint = Fingerprint::of(text);
                    crawl.seen.prefetch(fingerprint);
                    Some((taker, fingerprint))
                });
            }
        }
        for Candidate { link, key, plain, .. } in candidates {
            let is_seen = crawl.as_ref().zip(plain).is_some_and(|(crawl, (_, it))| crawl.seen.contains(it));
            // The same link may stand earlier on this page.
            let verdict = is_seen.then_some(Verdict::Seen).or_else(|| memo?.get(key)).or_else(|| {
                let is_first = self.hrefs.insert(Fingerprint(key));
                is_first.then(|| self.follow(&link, group, plain.map(|(taker, _)| taker))).flatten()
            });
            if let Some(verdict) = verdict {
                memo.inspect(|memo| memo.put(key, verdict));
                self.tally.add(verdict);
            }
        }
    }

    /// Emits the request for a link, or says why there is none. `taker` is the rule of a plain link, which
    /// has been found unseen already.
    fn follow(&mut self, link: &Link<'_>, group: &Group<'_, V>, taker: Option<usize>) -> Option<Verdict> {
        let Self { page, out, crawl, .. } = self;
        let Ok(Some(url)) =
            link_extractor::resolve(page, link.href()).inspect_err(|error| out.bad_request(error))
        else {
            return Some(Verdict::Unwanted);
        };
        let by_rules =
            || group.rules.iter().enumerate().find_map(|(at, rule)| Some((at, rule.links.take(&url)?)));
        let Some((at, taken)) = taker.map(|at| (at, Cow::Borrowed(&url))).or_else(by_rules) else {
            return Some(Verdict::Unwanted);
        };
        let (rule, index) = (&group.rules[at], group.first + at);
        let url: Url = match taken {
            Cow::Owned(edited) => edited,
            Cow::Borrowed(_) => url,
        };
        if let Some(crawl) = crawl {
            if taker.is_none() && crawl.seen.contains(Fingerprint::of_url(&url)) {
                return Some(Verdict::Seen);
            }
            if !crawl.offsite.allows(&url) {
                crawl.offsite.count_host(&url, &Counting(crawl.stats().clone()));
                return Some(Verdict::Offsite);
            }
        }
        let is_sendable = url.as_str().len() < 2048
            && urls::userinfo(&url).is_none()
            && !url.authority().bytes().any(|byte| matches!(byte, b'{' | b'}' | b'"' | b'`'));
        let mut request = Request::get(url, rule.visit.clone())
            .priority(rule.priority)
            .with(RuleIndex, index)
            .with(LinkText, link.text());
        if is_sendable {
            out.adopt(&mut request);
            out.requests.push(request);
        } else {
            out.request(request);
        }
        None
    }

    /// Adds the links that were refused to the crawl's statistics.
    pub(super) fn count(self) {
        let (Some(crawl), Tally { duplicates, offsite }) = (&self.out.crawl, self.tally) else { return };
        for (counter, count) in [(&crawl.duplicates, duplicates), (&crawl.offsite_links, offsite)] {
            if count > 0 {
                counter.add(count);
            }
        }
    }
}
