use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::Value;
use tower_crawl::{Crawler, Flow, Pipeline, Report, Spider, middleware::Client, spider_fn};
use tower_crawl_testserver::{Reply, Server};

/// A crawler that reaches `server` in memory under any host name, with no robots.txt, jitter or proxy.
pub(crate) fn in_memory<S: Spider>(server: &Server, spider: S) -> Crawler<S> {
    connect(server, Crawler::new(spider))
}

pub(crate) fn connect<S: Spider>(server: &Server, crawler: Crawler<S>) -> Crawler<S> {
    crawler
        .client(Client::builder().connector(server.connector()).connector_does_tls(true))
        .set("ROBOTSTXT_OBEY", false)
        .set("HTTPPROXY_ENABLED", false)
        .set("DOWNLOAD_DELAY_JITTER", 0)
        .set("RETRY_BACKOFF_JITTER", 0)
}

/// Emits each page's URL, and follows every link.
pub(crate) fn follower() -> impl Spider<Visit = (), Item = String> {
    spider_fn(|page, out| {
        out.item(page.url().to_string());
        out.follow_all(page.links(), ());
        Ok(())
    })
}

/// Emits each page's URL.
pub(crate) fn recorder() -> impl Spider<Visit = (), Item = String> {
    spider_fn(|page, out| {
        out.item(page.url().to_string());
        Ok(())
    })
}

pub(crate) fn links(hrefs: impl IntoIterator<Item: std::fmt::Display>) -> Reply {
    Reply::html(hrefs.into_iter().map(|href| format!("<a href=\"{href}\">link</a>")).collect::<String>())
}

/// Runs the crawl, and returns its items sorted by their JSON.
pub(crate) async fn collect<S: Spider<Item: Serialize>>(crawler: Crawler<S>) -> (Vec<Value>, Report) {
    let items = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&items);
    let keep = Pipeline::new().stage(move |item: S::Item| {
        kept.lock().unwrap().push(serde_json::to_value(&item).unwrap());
        Flow::Keep(item)
    });
    let report = crawler.pipeline(keep).run().await.unwrap();
    let mut items = std::mem::take(&mut *items.lock().unwrap());
    items.sort_by_key(Value::to_string);
    (items, report)
}

/// The URLs that the server was asked for, in order.
pub(crate) fn asked(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.url()).collect()
}

/// The paths and queries that the server was asked for, sorted.
pub(crate) fn paths(server: &Server) -> Vec<String> {
    let mut paths: Vec<_> =
        server.requests().iter().map(|request| request.path_and_query().to_owned()).collect();
    paths.sort();
    paths
}
