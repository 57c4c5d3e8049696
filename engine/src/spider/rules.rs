//! Follows links by rule, as Scrapy's `CrawlSpider` does.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{TryFutureExt, future::MapOk};
use tower::{Layer, Service};

use super::{
    Call, Input, IsStartRequest, LinkExtractor, Out, Visit,
    depth::Edit,
    follower::{Follower, Group},
};
use crate::{
    Page,
    middleware::{key, redirect::RedirectTimes},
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
    pub(super) links: LinkExtractor,
    pub(super) visit: V,
    follow: bool,
    pub(super) priority: i32,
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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.rules.is_empty()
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
        // Rules that look at the same links share one pass over them.
        let same_links = |a: &Rule<V>, b: &Rule<V>| {
            !a.links.has_regions() && !b.links.has_regions() && a.links.obey_nofollow == b.links.obey_nofollow
        };
        let (mut follower, mut first) = (Follower::new(page, out), 0);
        for rules in self.rules.chunk_by(same_links) {
            for links in rules[0].links.links(page) {
                follower.follow_all(links, &Group { rules, first, id: self.id.wrapping_add(first as u64) });
            }
            first += rules.len();
        }
        follower.count();
    }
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
