//! Follows links by rule, as Scrapy's `CrawlSpider` does.

use std::{
    borrow::Cow,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{TryFutureExt, future::MapOk};
use tower::{Layer, Service};

use super::{
    Call, Input, IsStartRequest, LinkExtractor, Out, Visit,
    depth::Edit,
    link_extractor,
    link_memo::{LinkKeys, Verdict},
    plain_link::{Plain, PlainLinks},
};
use crate::{
    Fingerprint, Page, Request, Url,
    crawl::Counting,
    dedup::FingerprintSet,
    middleware::{key, redirect::RedirectTimes, urls},
    page::Link,
};

key!(
    /// The index of the rule that took this request.
    pub RuleIndex, "rule", usize
);
key!(
    /// The text of the link that a rule followed.
    pub LinkText, "link_text", String
);

/// Links to follow, and the visit that their pages get.
#[derive(Clone, Debug)]
pub struct Rule<V> {
    links: LinkExtractor,
    visit: V,
    follow: bool,
    priority: i32,
}

impl<V> Rule<V> {
    /// Requests what `links` takes. The rules are applied to those pages in turn, unless [`follow`](Self::follow) says not.
    pub fn new(links: LinkExtractor, visit: V) -> Self {
        Self { links, visit, follow: true, priority: 0 }
    }

    /// Whether the links of the pages that this rule takes are followed.
    #[must_use]
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// The priority of this rule's requests.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

/// Follows the links of start pages, and of the pages that a following rule took. The first rule that
/// wants a link takes it.
///
/// After a redirect the rules are matched again on the final URL. That URL now counts as seen, so the
/// rule that would have taken a direct link to it must get its page.
#[derive(Debug)]
pub struct RulesLayer<V>(Arc<Config<V>>);

#[derive(Clone, Debug)]
struct Config<V> {
    rules: Vec<Rule<V>>,
    every_page: bool,
    /// Tells these rules from others in the link memo.
    id: u64,
}

impl<V: Visit> RulesLayer<V> {
    /// With these rules, in order.
    pub fn new(rules: impl IntoIterator<Item = Rule<V>>) -> Self {
        Self(Arc::new(Config {
            rules: rules.into_iter().collect(),
            every_page: false,
            id: fastrand::u64(..),
        }))
    }

    /// Lets the rules also take the pages that no rule requested, such as start pages, by their URLs.
    #[must_use]
    pub fn match_every_page(mut self) -> Self {
        Arc::make_mut(&mut self.0).every_page = true;
        self
    }
}

impl<V: Visit> Config<V> {
    /// Settles which rule has this page, and says whether its links are followed.
    fn assign<I>(&self, page: &Page, visit: &mut V, out: &Out<V, I>) -> bool {
        let mut index = out.meta.get(RuleIndex).ok().flatten();
        if index.map_or(self.every_page, |_| out.meta.contains(RedirectTimes)) {
            // A URL alone cannot say which region its link was in.
            let takes = |(at, rule): &(usize, &Rule<V>)| {
                (!rule.links.has_regions() || index == Some(*at)) && rule.links.matches(page.url())
            };
            if let Some((at, rule)) = self.rules.iter().enumerate().find(takes) {
                (index, *visit) = (Some(at), rule.visit.clone());
                out.meta.set(RuleIndex, at);
            }
        }
        index
            .and_then(|index| self.rules.get(index))
            .map_or_else(|| out.meta.contains(IsStartRequest), |rule| rule.follow)
    }

    fn follow_links<I>(&self, page: &Page, out: &mut Out<V, I>) {
        let (mut found, mut first) = (Found::default(), 0);
        // Rules that look at the same links share one pass over them.
        let same_links = |a: &Rule<V>, b: &Rule<V>| {
            !a.links.has_regions() && !b.links.has_regions() && a.links.obey_nofollow == b.links.obey_nofollow
        };
        for rules in self.rules.chunk_by(same_links) {
            let crawl = out.crawl.clone().filter(|crawl| crawl.memo.is_some() && !out.meta.has_sticky_keys());
            let memo = crawl.as_ref().and_then(|crawl| crawl.memo.as_ref());
            for links in rules[0].links.links(page) {
                let keys = LinkKeys::new(page, links.base_url(), self.id.wrapping_add(first as u64));
                let (base, mut plain) = (links.base_url(), PlainLinks::new(links.base_url()));
                let is_own_base = Arc::ptr_eq(base, page.url());
                let mut is_seen = |href: &str| {
                    crawl.as_ref().zip(plain.resolve(href)).is_some_and(|(crawl, Plain { text, path })| {
                        crawl.seen.contains(Fingerprint::of(text))
                            && rules.iter().any(|rule| rule.links.matches_on(base, text, path))
                    })
                };
                found.hrefs.reserve(links.len().min(14));
                for link in links {
                    let href = link.href();
                    let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |at| &href[..at]);
                    if href.is_empty() && is_own_base || rules[0].links.obey_nofollow && link.nofollow() {
                        continue;
                    }
                    let key = keys.of(href);
                    let verdict = memo.and_then(|memo| memo.get(key)).or_else(|| {
                        if !found.hrefs.insert(Fingerprint(key)) {
                            return None;
                        }
                        let verdict = match is_seen(href) {
                            true => Verdict::Seen,
                            false => follow(page, &link, rules, first, memo.is_some(), out)?,
                        };
                        memo.inspect(|memo| memo.put(key, verdict));
                        Some(verdict)
                    });
                    found.duplicates += u64::from(verdict == Some(Verdict::Seen));
                    found.offsite += u64::from(verdict == Some(Verdict::Offsite));
                }
            }
            first += rules.len();
        }
        if let Some(crawl) = &out.crawl {
            for (counter, count) in
                [(&crawl.duplicates, found.duplicates), (&crawl.offsite_links, found.offsite)]
            {
                if count > 0 {
                    counter.add(count);
                }
            }
        }
    }
}

#[derive(Default)]
struct Found {
    hrefs: FingerprintSet,
    duplicates: u64,
    offsite: u64,
}

/// Emits the request for a link, or says why there is none. With `refuse_early`, a link that the
/// frontier would refuse never becomes a request.
fn follow<V: Visit, I>(
    page: &Page,
    link: &Link<'_>,
    rules: &[Rule<V>],
    first: usize,
    refuse_early: bool,
    out: &mut Out<V, I>,
) -> Option<Verdict> {
    let Ok(Some(url)) =
        link_extractor::resolve(page, link.href()).inspect_err(|error| out.bad_request(error))
    else {
        return Some(Verdict::Unwanted);
    };
    let taken =
        rules.iter().zip(first..).find_map(|(rule, index)| Some((rule, index, rule.links.take(&url)?)));
    let Some((rule, index, taken)) = taken else { return Some(Verdict::Unwanted) };
    let url: Url = match taken {
        Cow::Owned(edited) => edited,
        Cow::Borrowed(_) => url,
    };
    if let Some(crawl) = out.crawl.as_ref().filter(|_| refuse_early) {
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

impl<S, V> Layer<S> for RulesLayer<V> {
    type Service = Rules<S, V>;

    fn layer(&self, inner: S) -> Rules<S, V> {
        Rules { inner, config: Arc::clone(&self.0) }
    }
}

/// The service of [`RulesLayer`].
#[derive(Clone, Debug)]
pub struct Rules<S, V> {
    inner: S,
    config: Arc<Config<V>>,
}

impl<S: Service<Call<V, I>, Response = Out<V, I>>, V: Visit, I> Service<Call<V, I>> for Rules<S, V> {
    type Response = Out<V, I>;
    type Error = S::Error;
    type Future = MapOk<S::Future, Edit<V, I>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: Call<V, I>) -> Self::Future {
        let following = match &mut call.input {
            Input::Page(page, visit) if !self.config.rules.is_empty() => self
                .config
                .assign(page, visit, &call.out)
                .then(|| (Arc::clone(&self.config), Arc::clone(page))),
            _ => None,
        };
        // Links come last, so that they can use the tree if the callback has built one.
        self.inner.call(call).map_ok(Box::new(move |mut out| {
            following.inspect(|(config, page)| config.follow_links(page, &mut out));
            out
        }))
    }
}
