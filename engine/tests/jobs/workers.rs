//! Several workers on one Redis.

use std::{collections::BTreeSet, fs, io::Write};

use futures_util::future::join_all;
use tower_crawl::{Ending, Report, Request};
use tower_crawl_testserver::{Gate, Reply, Request as Asked, Server};

use crate::{
    common::{Home, ROOT, asked, crash, follower, links, ms, read_items, sorted, tree, until},
    redis_server::Redis,
};

/// Runs three workers of one job to its end, and gives all their items.
async fn three(home: &Home, server: &Server) -> (Vec<String>, Vec<Report>) {
    let feeds = ["a.jsonl", "b.jsonl", "c.jsonl"];
    let run = |feed| {
        let crawler = home.worker(server, follower(), feed).set("CONCURRENT_REQUESTS", 2);
        crawler.request(Request::get(ROOT, ()).dont_filter().priority(1)).run()
    };
    let reports: Vec<_> = join_all(feeds.map(run)).await.into_iter().map(Result::unwrap).collect();
    assert!(reports.iter().all(|report| report.ending == Ending::Finished), "{reports:?}");
    (sorted(feeds.iter().flat_map(|feed| read_items(&home.dir.path().join(feed)))), reports)
}

/// Serves the start page, and `pages` more over `hosts` hosts that all link to each other.
fn many_hosts(server: &Server, pages: u32, hosts: u32) -> Vec<String> {
    server.route("*", move |request: &Asked| {
        let n: u32 = request.path()[1..].parse().unwrap();
        let next = [2 * n, 2 * n + 1, n + 1].into_iter().filter(|n| *n <= pages);
        links(next.map(|n| format!("//h{}.example/{n}", n % hosts))).delay(ms(10))
    });
    sorted((1..=pages).map(|n| format!("/{n}")))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn workers_share_the_queue_the_filter_and_a_hosts_places() {
    let (home, server) = (Home::redis(), Server::in_memory());
    let pages = many_hosts(&server, 600, 1);
    let (items, reports) = three(&home, &server).await;
    assert_eq!((items, sorted(asked(&server))), (pages.clone(), pages));
    assert_eq!(server.peak_in_flight_at("h0.example"), 4);
    assert!(reports.iter().filter(|report| report.pages() > 0).count() >= 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hosts_are_spread_over_a_cluster() {
    let (home, server) = (Home::on(Redis::cluster()), Server::in_memory());
    let pages = many_hosts(&server, 600, 40);
    assert_eq!((three(&home, &server).await.0, sorted(asked(&server))), (pages.clone(), pages));
    assert_eq!((home.counts().await, home.status().await.finished), ([0, 0, 600, 0], true));
    for node in home.redis.as_ref().unwrap().nodes() {
        assert!(!node.call::<Vec<String>>(&["KEYS", "tower-crawl:1:{spider::*}:seen"]).is_empty());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_crawl_delay_holds_over_all_workers() {
    let (mut home, server) = (Home::redis(), Server::in_memory());
    home.settings.set("ROBOTSTXT_OBEY", true).unwrap();
    server.route("/robots.txt", "User-agent: *\nCrawl-delay: 0.3");
    server.route("/1", links(2..12));
    server.route("*", "page");
    assert_eq!(three(&home, &server).await.0.len(), 11);
    let times: Vec<_> =
        server.requests().iter().filter(|asked| asked.path() != "/robots.txt").map(Asked::at).collect();
    // A busy machine can hold up one request, which brings it nearer to the next.
    assert!(
        times[10] - times[0] > ms(2800) && times.windows(2).all(|pair| pair[1] - pair[0] > ms(100)),
        "{times:?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn retry_after_holds_all_workers() {
    let (mut home, server) = (Home::redis(), Server::in_memory());
    home.settings.set("CONCURRENT_REQUESTS_PER_DOMAIN", 1).unwrap();
    server.route("/1", links(2..8));
    server.route("*", Reply::status(429).header("Retry-After", "2").then("page"));
    assert_eq!(three(&home, &server).await.0.len(), 7);
    let requests = server.requests();
    assert!(requests[2].at() - requests[1].at() >= ms(2000));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_is_renewed_and_nobody_leaves_while_it_is_out() {
    let (home, server) = (Home::redis(), Server::in_memory());
    server.route("/1", links([2]).delay(ms(5000))).expect(1);
    server.route("/2", "page");
    let (items, reports) = three(&home, &server).await;
    assert_eq!(items, ["/1", "/2"]);
    assert!(
        reports.iter().all(|report| report.stats.get("elapsed_time_seconds").unwrap().as_f64() > Some(5.0))
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_keeps_killing_workers_is_set_aside_alone() {
    let (mut home, server, gate) = (Home::redis(), Server::in_memory(), Gate::new());
    home.settings.set("REDIS_LEASE_SECS", 1).unwrap();
    server.route("/1", links(["a", "b", "poison", "c"]));
    server.route("/poison", Reply::ok().gate(&gate)).expect(4);
    server.route("*", Reply::ok().delay(ms(300)));
    let crawler = || home.crawler(&server, follower()).start(ROOT, ());
    for deaths in 1..=4 {
        crash(crawler(), async || server.received("/poison").len() == deaths).await;
    }
    let report = crawler().run().await.unwrap();
    assert_eq!((report.stats.count("job/set_aside"), home.counts().await), (1, [0, 0, 4, 1]));
    assert_eq!(BTreeSet::from_iter(home.items()), ["/1", "/a", "/b", "/c"].map(String::from).into());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_worker_mends_its_feed_after_others_have_finished() {
    let (home, server) = (Home::redis(), Server::in_memory());
    let pages = tree(&server, 300, ms(10));
    let (first, second) = (home.dir.path().join("items.jsonl"), home.dir.path().join("b.jsonl"));
    let crawler = || home.crawler(&server, follower()).start(ROOT, ());
    crash(crawler(), async || server.request_count() > 10 && home.status().await.done > 10).await;
    fs::write(&second, "\"of another job\"\n").unwrap();
    home.worker(&server, follower(), "b.jsonl").start(ROOT, ()).run().await.unwrap();
    fs::File::options().append(true).open(&first).unwrap().write_all(b"\"/to").unwrap();
    assert_eq!(crawler().run().await.unwrap().ending, Ending::Finished);
    assert_eq!(crawler().run().await.unwrap().ending, Ending::AlreadyFinished);
    assert_eq!(sorted(BTreeSet::from_iter([read_items(&first), read_items(&second)].concat())), pages);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_loses_its_last_writes_loses_no_page() {
    let (mut home, server) = (Home::on(Redis::start(&["--appendonly", "no"])), Server::in_memory());
    let pages = tree(&server, 500, ms(10));
    let crawler = home.crawler(&server, follower()).start(ROOT, ());
    let redis = home.redis.as_mut().unwrap();
    let roll_back = async {
        until(async || server.request_count() > 20).await;
        redis.call::<()>(&["SAVE"]);
        until(async || server.request_count() > 250).await;
        redis.kill();
        redis.revive();
    };
    let report = tokio::join!(crawler.run(), roll_back).0.unwrap();
    assert_eq!(
        (report.stats.count("job/redis_outages"), sorted(BTreeSet::from_iter(home.items()))),
        (1, pages)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_that_vanishes_is_an_error() {
    let (home, server) = (Home::redis(), Server::in_memory());
    tree(&server, 5000, ms(10));
    let flush = async {
        until(async || server.request_count() > 20).await;
        home.redis.as_ref().unwrap().call::<()>(&["FLUSHALL"]);
    };
    let error = tokio::join!(home.crawler(&server, follower()).start(ROOT, ()).run(), flush).0.unwrap_err();
    assert!(error.to_string().contains("the job was deleted"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_will_not_do_is_refused_without_showing_the_password() {
    let (home, server) = (Home::memory(), Server::in_memory());
    let (evicting, locked) =
        (Redis::start(&["--maxmemory-policy", "allkeys-lru"]), Redis::start(&["--requirepass", "right"]));
    let mut stopped = Redis::start(&[]);
    stopped.kill();
    let with_password = |redis: &Redis| redis.url().replace("//", "//:hunter2@");
    for (url, cause) in [
        (evicting.url(), "set maxmemory-policy to noeviction"),
        (with_password(&locked), "invalid username-password pair"),
        (locked.url(), "uthentication"),
        (with_password(&stopped), "refused"),
        (with_password(&locked).replace("redis:", "http:"), "expected redis://"),
    ] {
        let error =
            home.crawler(&server, follower()).set("REDIS_URL", url).start(ROOT, ()).run().await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.to_string().contains("hunter2"), "{error}");
    }
    assert!(!home.dir.path().join("items.jsonl").exists());
}
