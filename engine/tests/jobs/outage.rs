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
