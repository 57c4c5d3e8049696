//! Where a spider file's crawl begins.

use std::path::PathBuf;

use futures_util::TryStreamExt;
use toml::Spanned;

use super::{
    FileSpider, RequestSpec, SpiderFile,
    args::Args,
    paging::FromRequest,
    schema::{SitemapsSpec, text_of, texts},
    source::Source,
    spider::{Visit, Wanted},
    url_list::url_list,
};
use crate::{Crawler, Error, Request, Result, Sitemaps, Url, middleware::urls, page::parse_date};

pub(super) struct Starts {
    requests: Vec<Request<Visit>>,
    specs: Vec<(Url, RequestSpec)>,
    sitemaps: Option<Sitemaps<Visit>>,
    list: Option<PathBuf>,
}

fn get(text: &str, args: &Args<'_>) -> Result<Request<Visit>> {
    RequestSpec::get(args.url(text)?).request(None, None)
}

impl Starts {
    pub(super) fn new(file: &SpiderFile, args: &Args<'_>) -> Result<Self, Error> {
        let SpiderFile { schema, source, .. } = file;
        let urls = texts(schema.start_urls.as_ref()).filter(|url| !url.get_ref().trim().is_empty());
        let mut requests =
            urls.map(|url| source.check(&url, get(url.get_ref(), args))).collect::<Result<Vec<_>, _>>()?;
        let mut specs = Vec::new();
        for written in &schema.requests {
            let spec = source.check(written, written.get_ref().filled(args))?;
            let request = source.check(written, spec.request(None, None))?.with(FromRequest, specs.len());
            specs.push((Url::clone(request.url()), spec));
            requests.push(request);
        }
        let sitemaps = schema.sitemaps.as_ref().map(|spec| sitemaps(spec, source, args)).transpose()?;
        let list = list_path(file, args)?;
        if requests.is_empty() && sitemaps.is_none() && list.is_none() {
            let cause =
                "it has nowhere to start; give start_urls, start_urls_file, [[requests]] or [sitemaps]";
            return Err(source.error(None, cause));
        }
        Ok(Self { requests, specs, sitemaps, list })
    }

    /// The file's `[[requests]]`, each with its URL.
    pub(super) fn specs(&self) -> Vec<(Url, RequestSpec)> {
        self.specs.clone()
    }

    pub(super) fn add_to(
        self,
        crawler: Crawler<FileSpider>,
        wanted: Wanted,
    ) -> Result<Crawler<FileSpider>, Error> {
        let mut crawler = crawler.requests(self.requests);
        if let Some(sitemaps) = self.sitemaps {
            let is_wanted = move |url: &str| Url::parse(url).map_or(true, |url| wanted.rule(&url).is_some());
            crawler = crawler.sitemaps(sitemaps.wanted(is_wanted));
        }
        Ok(match self.list {
            Some(path) => crawler.request_stream(url_list(&path)?.map_ok(|url| Request::get(url, None))),
            None => crawler,
        })
    }
}

fn sitemaps(
    written: &Spanned<SitemapsSpec>,
    source: &Source,
    args: &Args<'_>,
) -> Result<Sitemaps<Visit>, Error> {
    let spec = written.get_ref();
    let checked = |text: &str| -> Result<String> {
        let url = args.url(text)?;
        urls::parse(&url)?;
        Ok(url)
    };
    let urls = texts(Some(&spec.urls)).map(|url| source.check(&url, checked(url.get_ref())));
    let sitemaps = Sitemaps::new(urls.collect::<Result<Vec<_>, _>>()?, None).alternates(spec.alternates);
    let sitemaps = texts(spec.follow.as_ref())
        .try_fold(sitemaps, |sitemaps, pattern| source.check(&pattern, sitemaps.follow(pattern.get_ref())))?;
    let Some(since) = &spec.since else { return Ok(sitemaps) };
    let text = source.check(since, args.text(&text_of(&since.get_ref().0)))?;
    let time = parse_date(text.trim())
        .ok_or_else(|| format!("`since` must be a date such as 2025-01-31, not {text:?}"));
    Ok(sitemaps.since(source.check(since, time)?))
}

pub(super) fn list_path(file: &SpiderFile, args: &Args<'_>) -> Result<Option<PathBuf>, Error> {
    let Some(written) = &file.schema.start_urls_file else { return Ok(None) };
    let path = file.source.check(written, args.text(written.get_ref()))?;
    // A path that was typed on the command line starts where the command was typed.
    let is_as_written = path == "-" || written.get_ref().starts_with("${");
    Ok(Some(if is_as_written { path.into() } else { file.source.path().with_file_name("").join(path) }))
}
