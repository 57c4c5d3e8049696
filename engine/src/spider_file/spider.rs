//! The spider that a file's rules describe.

use std::sync::{Arc, OnceLock};

use toml::Spanned;

use super::{
    Item, RequestSpec, SpiderFile,
    args::Args,
    paging::Next,
    schema::{RuleSpec, SelectorSpec, Texts, texts},
    selector::{Data, Reading, Scope, Selector, is_filled},
    source::Source,
    stages,
    tally::Counters,
};
use crate::{
    Error, LinkExtractor, Out, Page, Request, Result, Rule, Settings, Spider, Url,
    spider::{RuleIndex, is_followable},
};

/// The index of the rule that took the page, if one did.
pub(super) type Visit = Option<usize>;

/// The spider of a [`SpiderFile`].
pub struct FileSpider {
    name: String,
    rules: Vec<Scraper>,
    wanted: Wanted,
    /// The rules without their lists of extensions, which do not apply to a URL that the user gave.
    start_pages: Wanted,
    requests: Vec<(Url, RequestSpec)>,
}

/// The URLs that each rule takes. A URL alone cannot be in a region, so a rule with one has `None`.
#[derive(Clone)]
pub(super) struct Wanted(Arc<[Option<LinkExtractor>]>);

impl Wanted {
    /// The first rule that takes a link, and the link without the parameters that it ignores.
    fn take(&self, url: &Url) -> Option<(usize, Url)> {
        self.0.iter().enumerate().find_map(|(at, links)| Some((at, links.as_ref()?.take(url)?.into_owned())))
    }

    pub(super) fn rule(&self, url: &Url) -> Visit {
        self.0.iter().position(|links| links.as_ref().is_some_and(|links| links.matches(url)))
    }
}

/// What one rule does with its pages.
struct Scraper {
    /// Absent if it makes no items.
    names: Option<Arc<[String]>>,
    fields: Vec<Selector>,
    adds_url: bool,
    each: Option<Selector>,
    next: Option<Next>,
    links: Option<Selector>,
    data: Vec<Data>,
    priority: i32,
    counters: OnceLock<Counters>,
}

impl FileSpider {
    pub(super) fn new(
        file: &SpiderFile,
        args: &Args<'_>,
        settings: &Settings,
        requests: Vec<(Url, RequestSpec)>,
    ) -> Result<(Self, Vec<Rule<Visit>>), Error> {
        if file.schema.rules.is_empty() {
            return Err(file
                .source
                .error(None, "it has no [[rules]], so it would follow and scrape nothing"));
        }
        let (mut scrapers, mut rules, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        for (index, rule) in file.schema.rules.iter().enumerate() {
            let (links, spec) = (extractor(rule.get_ref(), &file.source)?, rule.get_ref());
            scrapers.push(Scraper::new(rule, &file.source, args, &stages::url_fields(settings))?);
            wanted
                .push((spec.restrict_css.is_none() && spec.restrict_xpath.is_none()).then(|| links.clone()));
            let follow = spec.follow.unwrap_or(!spec.has_item());
            rules.push(Rule::new(links, Some(index)).follow(follow).priority(spec.priority));
        }
        let any_extension = wanted.iter().map(|links| Some(links.clone()?.deny_extensions([""; 0])));
        let (start_pages, wanted) = (Wanted(any_extension.collect()), Wanted(wanted.into()));
        Ok((Self { name: file.name.clone(), rules: scrapers, wanted, start_pages, requests }, rules))
    }

    pub(super) fn wanted(&self) -> Wanted {
        self.wanted.clone()
    }
}

fn extractor(spec: &RuleSpec, source: &Source) -> Result<LinkExtractor, Error> {
    type Add = fn(LinkExtractor, &str) -> Result<LinkExtractor, Error>;
    let trimmed =
        |key: &Spanned<Texts>| texts(Some(key)).map(|it| it.get_ref().trim().to_owned()).collect::<Vec<_>>();
    let mut links = LinkExtractor::new().obey_nofollow(spec.obey_nofollow);
    let one_by_one: [(_, Add); 4] = [
        (&spec.allow, LinkExtractor::allow),
        (&spec.deny, LinkExtractor::deny),
        (&spec.restrict_css, LinkExtractor::restrict_css),
        (&spec.restrict_xpath, LinkExtractor::restrict_xpath),
    ];
    for (key, add) in one_by_one {
        links = texts(key.as_ref())
            .try_fold(links, |links, text| source.check(&text, add(links, text.get_ref())))?;
    }
    if let Some(domains) = &spec.allow_domains {
        links = source.check(domains, links.allow_domains(trimmed(domains)))?;
    }
    if let Some(domains) = &spec.deny_domains {
        links = source.check(domains, links.deny_domains(trimmed(domains)))?;
    }
    if let Some(extensions) = &spec.deny_extensions {
        links = links.deny_extensions(trimmed(extensions));
    }
    Ok(links.ignore_params(spec.ignore_params.iter().flat_map(trimmed)))
}

impl Scraper {
    fn new(
        rule: &Spanned<RuleSpec>,
        source: &Source,
        args: &Args<'_>,
        url_fields: &[String],
    ) -> Result<Self, Error> {
        let (spec, mut data) = (rule.get_ref(), Vec::new());
        let mut compile = |spec: &SelectorSpec| -> Result<Selector> {
            if spec.param.is_some() {
                return Err("`param` goes only in `next`".into());
            }
            Ok(Selector::new(spec, args, &mut data)?
                .ok_or_else(|| format!("give one of {}", Selector::KINDS))?)
        };
        let (mut names, mut fields) = (Vec::new(), Vec::new());
        for (name, field) in spec.fields() {
            let compiled = compile(field).map_err(|cause| format!("the field `{}`: {cause}", name.get_ref()));
            let mut field = source.check(name, compiled)?;
            field.absolute |= url_fields.contains(name.get_ref());
            names.push(name.get_ref().clone());
            fields.push(field);
        }
        let [each, links] = [&spec.each, &spec.links]
            .map(|key| key.as_ref().map(|key| source.check(key, compile(&key.get_ref().0))).transpose());
        let (each, mut links) = (each?, links?);
        links.iter_mut().for_each(|links| (links.absolute, links.all) = (true, true));
        let next = spec.next.as_ref().map(|key| {
            let next = &key.get_ref().0;
            source.check(
                key,
                Selector::new(next, args, &mut data).and_then(|it| Next::new(it, next.param.clone())),
            )
        });
        let next = next.transpose()?;
        if each.is_some() && !spec.has_item() {
            return Err(
                source.error(Some(rule.span()), "this rule has `each`, but no [rules.item] to make of each")
            );
        }
        if matches!(next, Some(Next::Count(_))) && each.is_none() {
            let cause = "a `next` that counts pages stops at the first with no items, so it needs `each`";
            return Err(source.error(spec.next.as_ref().map(Spanned::span), cause));
        }
        Ok(Self {
            adds_url: !names.iter().any(|name| name == "url"),
            names: spec.has_item().then(|| names.into()),
            fields,
            each,
            next,
            links,
            data,
            priority: spec.priority,
            counters: OnceLock::new(),
        })
    }

    fn scrape(&self, index: usize, reading: &Reading<'_>, out: &mut Out<Visit, Item>) -> Result {
        let Some(names) = &self.names else { return Ok(()) };
        let counters = self.counters.get_or_init(|| Counters::new(&out.stats(), index, names));
        counters.pages.inc();
        let mut emit = |scope: &Scope<'_>| -> Result {
            let mut values = Vec::with_capacity(self.fields.len());
            for field in &self.fields {
                values.push(field.value(reading, scope)?);
            }
            counters.items.inc();
            values
                .iter()
                .zip(&counters.fields)
                .filter(|(value, _)| is_filled(value))
                .for_each(|(_, it)| it.inc());
            let url = self.adds_url.then(|| Arc::clone(reading.page.url()));
            out.item(Item { url, names: Arc::clone(names), values });
            Ok(())
        };
        match &self.each {
            Some(each) => each.scopes(reading)?.iter().try_for_each(emit),
            None => emit(&Scope::Page),
        }
    }
}

impl Spider for FileSpider {
    type Visit = Option<usize>;
    type Item = Item;

    fn name(&self) -> &str {
        &self.name
    }

    async fn parse(&self, page: &Page, visit: Visit, out: &mut Out<Visit, Item>) -> Result {
        let index = visit.or_else(|| self.start_pages.rule(page.url()));
        let Some((index, rule)) = index.and_then(|index| Some((index, self.rules.get(index)?))) else {
            return Ok(());
        };
        let meta = out.meta().share();
        let reading = Reading::new(page, &meta, &rule.data);
        rule.scrape(index, &reading, out)?;
        if let Some(next) = &rule.next
            && let Some(request) =
                next.request(&reading, &meta, &mut out.items, &self.requests, Some(index))?
        {
            out.request(request.priority(rule.priority).with(RuleIndex, index));
        }
        for link in rule.links.iter().map(|links| links.values(&reading, &Scope::Page)) {
            for url in link?.iter().filter_map(|link| Url::parse(link.as_str()?).ok()) {
                if let Some((taker, url)) = self.wanted.take(&url).filter(|_| is_followable(page.url(), &url))
                {
                    let priority = self.rules[taker].priority;
                    out.request(Request::get(url, Some(taker)).priority(priority).with(RuleIndex, taker));
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for FileSpider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileSpider").field("name", &self.name).finish_non_exhaustive()
    }
}
