//! `fetch`: a spider whose items are its pages and failures.

use std::{mem, path::PathBuf};

use futures_util::TryStreamExt;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tower::util::MapRequestLayer;
use tower_crawl::{
    BoxError, Crawler, Failure, Out, Page, Request, Result, Settings, Spider, Target,
    middleware::{ErrorKind, urls},
    spider::{Call, Input},
    spider_file::{RequestSpec, load_requests},
};

use crate::{args::CrawlArgs, config, crawl::Job, exit::Exit, log};

struct Fetch;

#[derive(Clone, Serialize, Deserialize)]
enum Visit {
    /// The requests to make from the page.
    Then(Vec<RequestSpec>),
    /// The line for a request that cannot be made.
    Invalid(Value),
}

pub(crate) fn run(urls: Vec<String>, requests: Option<PathBuf>, args: &CrawlArgs) -> Result<Exit> {
    let mut settings = config::gather(&args.settings, None, config::ONE_OFF)?;
    args.job.apply(&mut settings)?;
    log::start(&settings)?;
    let mut crawler = crawler(settings.clone(), urls.into_iter().map(RequestSpec::get).collect());
    if let Some(path) = &requests {
        crawler = crawler.request_stream(load_requests(path)?.map_ok(|spec| request(spec, None)));
    }
    Job { settings: &settings, args, spider: None, inputs: Vec::from_iter(requests) }.run(crawler)
}

fn crawler(settings: Settings, specs: Vec<RequestSpec>) -> Crawler<Fetch> {
    let report_invalid = |mut call: Call<Visit, Value>| {
        if let Input::Start(requests) = &mut call.input {
            mem::take(requests).into_iter().for_each(|request| emit(request, &mut call.out));
        }
        call
    };
    Crawler::new(Fetch)
        .settings(settings)
        .spider_layer(MapRequestLayer::new(report_invalid))
        .requests(specs.into_iter().map(|spec| request(spec, None)))
}

fn request(mut spec: RequestSpec, page: Option<&Page>) -> Request<Visit> {
    let then = Visit::Then(mem::take(&mut spec.then));
    spec.request(then, page)
        .unwrap_or_else(|cause| Request::get(Target::Nothing, Visit::Invalid(invalid(&spec, &cause))))
}

fn invalid(spec: &RequestSpec, cause: &BoxError) -> Value {
    // What does not parse may hide a password anywhere before its last `@`.
    let url = match urls::parse(spec.url()) {
        Ok(url) => urls::printable(&url).into_owned(),
        Err(_) => spec.url().rsplit('@').next().unwrap_or_default().to_owned(),
    };
    let kind = cause.downcast_ref().map_or(ErrorKind::InvalidRequest, tower_crawl::middleware::Error::kind);
    json!({"url": url, "error": {"kind": kind.as_str(), "message": format!("{cause:#}")}, "meta": spec.meta().printable()})
}

fn emit(request: Request<Visit>, out: &mut Out<Visit, Value>) {
    match request.visit {
        Visit::Invalid(line) => {
            out.stats().inc("request_invalid_count");
            out.item(line);
        }
        Visit::Then(_) => out.request(request),
    }
}

/// A header that came once is a string, and one that came more often a list.
fn headers(headers: &HeaderMap) -> Map<String, Value> {
    let values = |name| {
        let mut values: Vec<Value> = headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into())
            .collect();
        if values.len() == 1 { values.remove(0) } else { values.into() }
    };
    headers.keys().map(|name| (name.to_string(), values(name))).collect()
}

impl Spider for Fetch {
    type Visit = Visit;
    type Item = Value;

    fn name(&self) -> &str {
        "fetch"
    }

    async fn parse(&self, page: &Page, visit: Visit, out: &mut Out<Visit, Value>) -> Result {
        out.item(json!({
            "url": urls::printable(page.url()),
            "status": page.status().as_u16(),
            "headers": headers(page.headers()),
            "body": page.text(),
            "meta": out.meta().printable(),
        }));
        if let Visit::Then(specs) = visit {
            specs.into_iter().for_each(|spec| emit(request(spec, Some(page)), out));
        }
        Ok(())
    }

    async fn failed(
        &self,
        Failure { error, url, meta, .. }: Failure,
        _: Visit,
        out: &mut Out<Visit, Value>,
    ) -> Result {
        let cause = json!({"kind": error.kind().as_str(), "message": format!("{error:#}")});
        let mut line = json!({"url": urls::printable(&url), "error": cause});
        if let Some(status) = error.status() {
            line["status"] = status.as_u16().into();
        }
        line["meta"] = meta.printable().into();
        out.item(line);
        Ok(())
    }
}
