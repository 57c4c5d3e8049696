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

/// Rules that look at the same links.
#[derive(Clone, Copy)]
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

/// A link that the memo does not know.
struct Unknown<'a> {
    link: Link<'a>,
    /// The length of its `href` without the fragment.
    length: usize,
    key: u128,
    /// If it is a plain link that a rule wants: that rule's place in its group, and the URL's fingerprint.
    plain: Option<(usize, Fingerprint)>,
    is_seen: bool,
}

impl<'a, V: Visit, I> Follower<'a, V, I> {
    pub(super) fn new(page: &'a Page, out: &'a mut Out<V, I>) -> Self {
        let crawl = out.crawl.clone().filter(|crawl| crawl.memo.is_some() && !out.meta.has_sticky_keys());
        Self { page, out, crawl, hrefs: FingerprintSet::default(), tally: Tally::default() }
    }

    /// Each lookup has a short loop of its own, in which the processor overlaps the waits for memory.
    pub(super) fn follow_all(&mut self, links: Links<'_>, group: Group<'_, V>) {
        let (crawl, base) = (self.crawl.clone(), self.page.base_url());
        let memo = crawl.as_ref().and_then(|crawl| crawl.memo.as_ref());
        let (keys, is_own_base) =
            (LinkKeys::new(self.page, base, group.id), Arc::ptr_eq(base, self.page.url()));
        let mut unknown = Vec::with_capacity(links.len().min(12));
        for link in links {
            let href = link.href();
            let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |at| &href[..at]);
            if href.is_empty() && is_own_base || group.rules[0].links.obey_nofollow && link.nofollow() {
                continue;
            }
            let key = keys.of(href);
            match memo.and_then(|memo| memo.get(key)) {
                Some(verdict) => self.tally.add(verdict),
                None => unknown.push(Unknown { length: href.len(), link, key, plain: None, is_seen: false }),
            }
        }
        if let Some(crawl) = &crawl {
            let mut resolver = PlainLinks::new(base);
            for Unknown { link, length, plain, .. } in &mut unknown {
                *plain = resolver.resolve(&link.href()[..*length]).and_then(|Plain { text, path }| {
                    let taker =
                        group.rules.iter().position(|rule| rule.links.matches_on(base, text, path))?;
                    Some((taker, Fingerprint::of(text)))
                });
            }
            for Unknown { plain, is_seen, .. } in &mut unknown {
                *is_seen = plain.is_some_and(|(_, fingerprint)| crawl.seen.contains(fingerprint));
            }
        }
        for Unknown { link, key, plain, is_seen, .. } in unknown {
            // The same link may stand earlier on this page.
            let verdict = is_seen.then_some(Verdict::Seen).or_else(|| memo?.get(key)).or_else(|| {
                let is_first = self.hrefs.insert(Fingerprint(key));
                is_first.then(|| self.follow(&link, &group, plain.map(|(taker, _)| taker))).flatten()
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
