use std::{path::Path, time::Duration};

use tempfile::TempDir;
use tower_crawl::{Crawler, Feed, Settings, Spider, job::Status, middleware::Client, spider_fn};
use tower_crawl_testserver::{Reply, Request, Server};

use crate::redis_server::Redis;

/// Where a test's crawls keep their requests, and a folder for their feeds.
pub(crate) struct Home {
    pub(crate) settings: Settings,
    pub(crate) dir: TempDir,
    pub(crate) redis: Option<Redis>,
}

impl Home {
    pub(crate) fn memory() -> Self {
        let mut settings = Settings::new();
        for name in ["ROBOTSTXT_OBEY", "HTTPPROXY_ENABLED", "RANDOMIZE_DOWNLOAD_DELAY"] {
            settings.set(name, false).unwrap();
        }
        settings.set("RETRY_BACKOFF", 0.01).unwrap();
        settings.set("RETRY_BACKOFF_JITTER", 0).unwrap();
        Self { settings, dir: tempfile::tempdir().unwrap(), redis: None }
    }

    pub(crate) fn directory() -> Self {
        let mut home = Self::memory();
        home.settings.set("JOBDIR", home.dir.path().join("job").to_str().unwrap()).unwrap();
        home
    }

    pub(crate) fn redis() -> Self {
        Self::on(Redis::start(&[]))
    }

    pub(crate) fn on(redis: Redis) -> Self {
        let mut home = Self::memory();
        home.settings.set("REDIS_URL", redis.url()).unwrap();
        home.settings.set("REDIS_LEASE_SECS", 2).unwrap();
        Self { redis: Some(redis), ..home }
    }

    /// A crawler that reaches `server` in memory under any host name, and writes to `items.jsonl`.
    pub(crate) fn crawler<S: Spider>(&self, server: &Server, spider: S) -> Crawler<S> {
        self.worker(server, spider, "items.jsonl")
    }

    pub(crate) fn worker<S: Spider>(&self, server: &Server, spider: S, feed: &str) -> Crawler<S> {
        Crawler::new(spider)
            .settings(self.settings.clone())
            .client(Client::builder().connector(server.connector()).connector_does_tls(true))
            .feed(Feed::create(self.dir.path().join(feed)).unwrap())
    }

    /// The items of `items.jsonl`, sorted.
    pub(crate) fn items(&self) -> Vec<String> {
        sorted(read_items(&self.dir.path().join("items.jsonl")))
    }

    pub(crate) async fn status(&self) -> Status {
        tower_crawl::job::status(&self.settings, "spider").await.unwrap()
    }

    /// Queued, leased, done and failed.
    pub(crate) async fn counts(&self) -> [u64; 4] {
        let Status { queued, leased, done, failed, .. } = self.status().await;
        [queued, leased, done, failed]
    }
}

pub(crate) fn read_items(path: &Path) -> Vec<String> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn sorted(items: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    items.sort();
    items
}

/// Emits each page's path, and follows every link.
pub(crate) fn follower() -> impl Spider<Visit = (), Item = String> {
    spider_fn(|page, out| {
        out.item(page.url().path().to_owned());
        out.follow_all(page.links(), ());
        Ok(())
    })
}

pub(crate) fn links(hrefs: impl IntoIterator<Item: std::fmt::Display>) -> Reply {
    Reply::html(hrefs.into_iter().map(|href| format!("<a href=\"{href}\">link</a>")).collect::<String>())
}

pub(crate) const ROOT: &str = "http://a.example/1";

/// Serves `/1` to `/pages`, each of which links to its two children and back to the first. Gives their paths.
pub(crate) fn tree(server: &Server, pages: u32, delay: Duration) -> Vec<String> {
    server.route("*", move |request: &Request| match request.path()[1..].parse::<u32>() {
        Ok(n) => links([2 * n, 2 * n + 1, 1].iter().filter(|n| **n <= pages)).delay(delay),
        Err(_) => Reply::status(404),
    });
    sorted((1..=pages).map(|n| format!("/{n}")))
}

/// The paths that the server was asked for, in order.
pub(crate) fn asked(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.path().to_owned()).collect()
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if is_so().await {
            return;
        }
        tokio::time::sleep(ms(10)).await;
    }
    panic!("it did not happen within a minute");
}

/// Drops the crawl at some moment, with no last checkpoint and no goodbye.
pub(crate) async fn crash<S: Spider>(crawler: Crawler<S>, when: impl AsyncFnMut() -> bool) {
    tokio::select! {
        result = crawler.run() => panic!("it ended first: {result:?}"),
        () = until(when) => {}
    }
}
