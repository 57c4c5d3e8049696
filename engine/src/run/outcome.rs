//! What the result of a download means for its host, for the statistics and for the spider.

use std::sync::Arc;

use foldhash::HashMap;
use http::{Method, Response};
use parking_lot::Mutex;

use crate::{
    Failure, Out, Page, Request, Url,
    crawl::Crawl,
    frontier::{Health, Probe, Reach},
    middleware::{self, ErrorKind, FullBody, Source},
    pipeline::Counter,
    spider::{Call, Input},
};

pub(super) type Downloaded = Result<Response<FullBody>, middleware::Error>;

/// Failures are counted by host for the first so many hosts that have one.
const MOST_FAILING_HOSTS: usize = 100;
const BY_HOST: &str = "request_failed_host_count/";

/// Counts final results, and turns them into calls of the spider.
pub(super) struct Results {
    crawl: Arc<Crawl>,
    responses: Counter,
    pages: Counter,
    failing_hosts: Mutex<HashMap<String, Counter>>,
}

impl Results {
    pub(super) fn new(crawl: Arc<Crawl>) -> Self {
        let stats = crawl.stats();
        let earlier = stats.snapshot().into_keys();
        let earlier =
            earlier.filter_map(|name| Some((name.strip_prefix(BY_HOST)?.to_owned(), stats.counter(&name))));
        Self {
            responses: stats.counter("response_received_count"),
            pages: stats.counter("page_count"),
            failing_hosts: Mutex::new(earlier.collect()),
            crawl,
        }
    }

    pub(super) fn call_for<V, I>(&self, request: Request<V>, result: Downloaded) -> Call<V, I> {
        let Request { visit, meta, url, source, .. } = request;
        let describe = |headers: &_, extensions: &_| {
            Arc::new(Source::new(Arc::clone(&url), headers, extensions, source.as_deref()))
        };
        let (input, page, source) = match result {
            Ok(mut response) => {
                self.responses.inc();
                self.pages.inc();
                let source = describe(response.headers(), response.extensions());
                response.extensions_mut().get_or_insert_with(|| meta.share());
                let page = Arc::new(Page::new(url, response.map(|body| body.0)));
                (Input::Page(Arc::clone(&page), visit), page, source)
            }
            Err(error) => {
                self.count_failure(&url, &error);
                let response =
                    error.response().inspect(|_| self.responses.inc()).cloned().unwrap_or_default();
                let source = describe(response.headers(), response.extensions());
                // An errback's relative URLs are resolved against the URL that failed.
                let page = Arc::new(Page::new(Arc::clone(&url), response));
                (Input::Failure(Failure { error, url, meta: meta.share() }, visit), page, source)
            }
        };
        Call { input, out: Out::new(Some(Arc::clone(&self.crawl)), Some(page), meta, Some(source)) }
    }

    fn count_failure(&self, url: &Url, error: &middleware::Error) {
        let stats = self.crawl.stats();
        stats.inc("request_failed_count");
        stats.inc(&format!("request_failed_reasons_count/{}", error.kind()));
        if error.kind() == ErrorKind::RobotsForbidden && std::error::Error::source(error).is_none() {
            stats.inc("robotstxt/forbidden_by_rule");
        }
        let (Some(host), mut hosts) = (url.host_str(), self.failing_hosts.lock()) else { return };
        if hosts.len() < MOST_FAILING_HOSTS && !hosts.contains_key(host) {
            hosts.insert(host.to_owned(), stats.counter(&format!("{BY_HOST}{host}")));
        }
        hosts.get(host).inspect(|count| count.inc());
    }
}

/// What a download says about its host.
pub(super) fn health<V>(request: &Request<V>, result: &Downloaded) -> Health {
    let url = || Arc::clone(&request.url);
    match result {
        Ok(_) => Health::Up(
            (request.http_method() == Method::GET).then(|| Probe { url: url(), meta: request.meta.share() }),
        ),
        Err(error) if error.follow_up().map_or_else(|| error.is_outage(), |follow_up| follow_up.outage) => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            let refused = causes
                .filter_map(|cause| cause.downcast_ref::<middleware::Error>())
                .any(|cause| cause.kind() == ErrorKind::Connect);
            let reach = match error.kind() {
                ErrorKind::RobotsForbidden => Reach::Robots,
                _ if refused => Reach::Origin,
                _ => Reach::Url,
            };
            Health::Down { url: url(), reach }
        }
        Err(error)
            if error.status().is_some()
                || error.follow_up().is_some_and(|follow_up| follow_up.hop.is_some()) =>
        {
            Health::Up(None)
        }
        Err(_) => Health::Unknown,
    }
}
