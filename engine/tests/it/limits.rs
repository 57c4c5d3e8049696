//! The limits of `docs/limits.md`, each at its edge and just past it, with the default settings.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tower_crawl::{Flow, Pipeline, Report, Request, Settings, Url, spider_fn};
use tower_crawl_testserver::{Reply, Request as Asked, Server};

use crate::common::{follower, in_memory, links, recorder};

const START: &str = "http://a.example/";

async fn crawl(server: &Server) -> Report {
    in_memory(server, follower()).start(START, ()).run().await.unwrap()
}

fn failed_as(report: &Report, kind: &str) -> u64 {
    report.stats.count(&format!("request_failed_reasons_count/{kind}"))
}

#[tokio::test(start_paused = true)]
async fn the_url_of_a_link_or_redirect_may_have_2083_bytes() {
    for (length, dropped) in [(2083, 0), (2084, 1)] {
        let url = format!("{START:x<length$}");
        for reply in [links([&url]), Reply::redirect(302, &url)] {
            let server = Server::in_memory();
            server.route("*", "ok");
            server.route("/", reply);
            assert_eq!(crawl(&server).await.stats.count("urllength/request_ignored_count"), dropped);
            assert_eq!(server.requests().len() as u64, 2 - dropped);
        }
    }
}

/// No gigabyte is sent: a body whose declared size is accepted is waited for.
#[tokio::test(start_paused = true)]
async fn a_body_may_have_a_gibibyte() {
    for (size, kind) in [(1 << 30, "timeout"), ((1 << 30) + 1, "too_large")] {
        let server = Server::in_memory();
        server.route("/", Reply::ok().body("x").repeat(size).stall_after(1));
        assert_eq!(failed_as(&crawl(&server).await, kind), 1);
    }
    for (size, too_large) in [(1000, 0), (1001, 1)] {
        let server = Server::in_memory();
        server.route("/", Reply::ok().body("x").repeat(size));
        let crawler = in_memory(&server, recorder()).start(START, ()).set("DOWNLOAD_MAXSIZE", 1000);
        let report = crawler.run().await.unwrap();
        assert_eq!((report.pages(), failed_as(&report, "too_large")), (1 - too_large, too_large));
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_may_take_180_seconds() {
    for (millis, expected) in [(179_999, (1, 0)), (180_001, (3, 1))] {
        let server = Server::in_memory();
        server.route("/", Reply::ok().delay(Duration::from_millis(millis)));
        let report = crawl(&server).await;
        assert_eq!((server.requests().len(), failed_as(&report, "timeout")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_may_have_20_redirects() {
    for (hops, expected) in [(20, (1, 0)), (21, (0, 1))] {
        let server = Server::in_memory();
        server.route("*", move |request: &Asked| match request.path().len() - 1 {
            made if made < hops => Reply::redirect(302, format!("{}x", request.path())),
            _ => Reply::ok(),
        });
        let report = crawl(&server).await;
        assert_eq!((report.pages(), failed_as(&report, "too_many_redirects")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn downloads_pause_while_over_five_megabytes_wait() {
    for (size, waited) in [(5_000_000, 0), (5_000_001, 60)] {
        let server = Server::in_memory();
        server.route("/", Reply::ok().body(vec![b'x'; size]));
        server.route("/next", "ok");
        let slow = Pipeline::new().stage_async(|item: String| async {
            tokio::time::sleep(Duration::from_secs(60)).await;
            Flow::Keep(item)
        });
        let crawler = in_memory(&server, recorder()).start(START, ()).start(format!("{START}next"), ());
        crawler.pipeline(slow).set("CONCURRENT_REQUESTS", 1).run().await.unwrap();
        assert_eq!(server.assert_one("/next").at().as_secs(), waited);
    }
}

#[test]
fn settings_have_a_greatest_value() {
    for (name, most) in [
        ("CONCURRENT_REQUESTS", 100_000),
        ("CONCURRENT_REQUESTS_PER_DOMAIN", 100_000),
        ("CONCURRENT_ITEMS", 100_000),
        ("DOWNLOAD_DELAY", 1_000_000_000),
    ] {
        Settings::new().set(name, most).unwrap();
        let error = Settings::new().set(name, most + 1).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(&format!(" to {most}, not")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn offsite_domains_are_counted_up_to_100_000() {
    let server = Server::in_memory();
    server.route("/", "ok");
    let spider = spider_fn::<_, ()>(|_, out| {
        (0..100_001).for_each(|n| out.follow(format!("http://h{n}/"), ()));
        Ok(())
    });
    let crawler = in_memory(&server, spider).allowed_domains(["a.example"]).start(START, ());
    let stats = crawler.run().await.unwrap().stats;
    assert_eq!((stats.count("offsite/filtered"), stats.count("offsite/domains")), (100_001, 100_000));
}

#[tokio::test(start_paused = true)]
async fn failures_are_counted_for_100_hosts() {
    let server = Server::in_memory();
    server.route("*", 404);
    let starts = (0..101).map(|n| Request::get(format!("http://h{n}.example/"), ()));
    let report = in_memory(&server, recorder()).requests(starts).run().await.unwrap();
    let names = report.stats.snapshot().into_keys();
    let hosts = names.filter(|name| name.starts_with("request_failed_host_count/")).count();
    assert_eq!((report.failures(), hosts), (101, 100));
}

#[tokio::test(start_paused = true)]
async fn start_requests_are_read_10_000_ahead_and_200_000_more_for_a_host_that_is_away() {
    for (reply, ahead) in [(Reply::stall(), 10_000), (Reply::status(503), 210_000)] {
        let (server, read) = (Server::in_memory(), Arc::new(AtomicUsize::new(0)));
        server.route("*", reply);
        let (counted, url) = (Arc::clone(&read), Arc::new(Url::parse(START).unwrap()));
        let endless = std::iter::repeat_with(move || {
            let mut url = Url::clone(&url);
            url.set_path(&counted.fetch_add(1, Relaxed).to_string());
            Request::get(url, ())
        });
        let run = in_memory(&server, recorder()).requests(endless).run();
        assert!(tokio::time::timeout(Duration::from_secs(100), run).await.is_err());
        assert!((ahead..ahead + 1100).contains(&read.load(Relaxed)), "{read:?}");
    }
}
