//! A host that goes away for minutes, on the paused clock.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_crawl::Ending;
use tower_crawl_testserver::{Host, Reply, Server};

use crate::common::{Home, ROOT, follower, links, ms};

const MINUTE: Duration = Duration::from_secs(60);

/// 500 pages on the host that goes away, and 50 on another.
fn site() -> Server {
    let server = Server::in_memory();
    server
        .route("/1", links((0..550).map(|n| format!("//{}.example/x{n}", if n < 500 { "a" } else { "b" }))));
    server.route("*", Reply::ok().delay(ms(100)).close());
    server
}

#[tokio::test(start_paused = true)]
async fn an_outage_burns_nothing() {
    for home in [Home::memory, Home::directory] {
        for away in [Host::refusing, Host::silent] {
            let (home, server) = (home(), site());
            let crawler =
                home.crawler(&server, follower()).set("DOWNLOAD_TIMEOUT", 10).set("RETRY_BACKOFF", 0.5);
            let outage = async {
                sleep(ms(3000)).await;
                server.define("a.example", away());
                sleep(5 * MINUTE).await;
                server.assert_received("http://b.example/*", 50);
                server.define("a.example", Host::http());
            };
            let report = tokio::join!(crawler.start(ROOT, ()).run(), outage).0.unwrap();
            assert_eq!(
                (report.failures(), report.stats.count("outage/parked"), home.items().len()),
                (0, 1, 551)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_is_probed_with_back_off_and_given_up_after_ten_minutes() {
    let (home, server, started) = (Home::directory(), site(), Instant::now());
    server.route("http://a.example/x*", Reply::status(503).times(1_000).then("page"));
    server.route("/1", links((0..500).map(|n| format!("/x{n}"))).then(503));
    let report = home.crawler(&server, follower()).start(ROOT, ()).run().await.unwrap();
    assert_eq!((report.ending, home.counts().await), (Ending::HostsAway, [500, 0, 1, 0]));
    assert!((10 * MINUTE..11 * MINUTE).contains(&started.elapsed()), "{:?}", started.elapsed());
    assert!(server.request_count() < 40, "{}", server.request_count());
}

/// A hundred start URLs, on a host with no robots.txt.
fn list(home: &Home, server: &Server) -> tower_crawl::Crawler<impl tower_crawl::Spider<Visit = ()> + use<>> {
    let starts = (0..100).map(|n| tower_crawl::Request::get(format!("http://a.example/x{n}"), ()));
    home.crawler(server, follower()).requests(starts).set("RETRY_BACKOFF", 0.5)
}

#[tokio::test(start_paused = true)]
async fn a_list_that_begins_with_broken_pages_is_no_outage() {
    let (home, server) = (Home::memory(), Server::in_memory());
    server.route("*", "page");
    (0..30).for_each(|n| drop(server.route(format!("/x{n}"), 500)));
    let report = list(&home, &server).set("HOST_OUTAGE_TIMEOUT", 3600).run().await.unwrap();
    assert_eq!((report.items(), report.failures(), report.ending), (70, 30, Ending::Finished));
}

#[tokio::test(start_paused = true)]
async fn a_spell_of_429_or_without_robots_txt_burns_nothing() {
    for (route, status) in [("/x*", 429), ("/robots.txt", 503)] {
        let (home, server) = (Home::memory(), Server::in_memory());
        server.route("*", "page");
        server.route(route, status);
        let back = async {
            sleep(ms(7000)).await;
            server.route(route, "page");
        };
        let report = tokio::join!(list(&home, &server).set("ROBOTSTXT_OBEY", true).run(), back).0.unwrap();
        assert_eq!((report.items(), report.failures()), (100, 0), "{route}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fetched_nothing_tries_again() {
    let (home, server) = (Home::directory(), Server::in_memory());
    server.route("*", Reply::status(404).then("page"));
    let run = || home.crawler(&server, follower()).start(ROOT, ()).run();
    assert_eq!(run().await.unwrap().failures(), 1);
    let report = run().await.unwrap();
    assert_eq!((report.items(), report.failures(), report.ending), (1, 0, Ending::Finished));
}
