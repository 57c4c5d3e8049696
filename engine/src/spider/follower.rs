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
    /// Set while it is a plain link that a rule wants, and may have been seen.
    seen_as: Option<Fingerprint>,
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
                None => unknown.push(Unknown { length: href.len(), link, key, seen_as: None }),
            }
        }
        if let Some(crawl) = &crawl {
            let mut plain = PlainLinks::new(base);
            let is_wanted =
                |it: &Plain<'_>| group.rules.iter().any(|rule| rule.links.matches_on(base, it.text, it.path));
            for Unknown { link, length, seen_as, .. } in &mut unknown {
                *seen_as = plain
                    .resolve(&link.href()[..*length])
                    .filter(is_wanted)
                    .map(|it| Fingerprint::of(it.text));
            }
            for Unknown { seen_as, .. } in &mut unknown {
                seen_as.take_if(|fingerprint| !crawl.seen.contains(*fingerprint));
            }
        }
        for Unknown { link, key, seen_as, .. } in unknown {
            // The same link may stand earlier on this page.
            let verdict = seen_as.map(|_| Verdict::Seen).or_else(|| memo?.get(key)).or_else(|| {
                self.hrefs.insert(Fingerprint(key)).then(|| self.follow(&link, &group)).flatten()
            });
            if let Some(verdict) = verdict {
                memo.inspect(|memo| memo.put(key, verdict));
                self.tally.add(verdict);
            }
        }
    }

    /// Emits the request for a link, or says why there is none.
    fn follow(&mut self, link: &Link<'_>, group: &Group<'_, V>) -> Option<Verdict> {
        let Self { page, out, crawl, .. } = self;
        let Ok(Some(url)) =
            link_extractor::resolve(page, link.href()).inspect_err(|error| out.bad_request(error))
        else {
            return Some(Verdict::Unwanted);
        };
        let taken = group
            .rules
            .iter()
            .zip(group.first..)
            .find_map(|(rule, index)| Some((rule, index, rule.links.take(&url)?)));
        let Some((rule, index, taken)) = taken else { return Some(Verdict::Unwanted) };
        let url: Url = match taken {
            Cow::Owned(edited) => edited,
            Cow::Borrowed(_) => url,
        };
        if let Some(crawl) = crawl {
            if crawl.seen.contains(Fingerprint::of_url(&url)) {
                return Some(Verdict::Seen);
            }
            if !crawl.offsite.allows(&url) {
                crawl.offsite.count_host(&url, &Counting(crawl.stats().clone()));
                return Some(Verdict::Offsite);
            }
        }
        let is_plain = url.as_str().len() < 2048
            && urls::userinfo(&url).is_none()
            && !url.authority().contains(['{', '}', '"', '`']);
        let mut request = Request::get(url, rule.visit.clone())
            .priority(rule.priority)
            .with(RuleIndex, index)
            .with(LinkText, link.text());
        if is_plain {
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
