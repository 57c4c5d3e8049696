//! Order and pace, on the paused clock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::Instant;
use tower_crawl::{Ending, Request, middleware::slot::Delay};
use tower_crawl_testserver::{Reply, Server};

use crate::common::{asked, collect, follower, in_memory, links, recorder};

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn times(server: &Server, when: &str) -> Vec<f64> {
    server.received(when).iter().map(|request| request.at().as_secs_f64()).collect()
}

/// 1,000 pages at one a second. Every 100th answers 503 once, and every 250th first runs out of time.
#[tokio::test(start_paused = true)]
async fn a_thousand_polite_pages_with_faults_keep_an_exact_schedule() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let (busy, stalled) = (|n: &u32| n % 100 == 50, |n: &u32| n % 250 == 7);
    for n in 0..1000 {
        if busy(&n) || stalled(&n) {
            server.route(
                format!("/{n}"),
                [if busy(&n) { Reply::status(503) } else { Reply::stall() }, Reply::text("ok")],
            );
        }
    }
    let starts = (0..1000).map(|n| Request::get(format!("http://shop.example/{n}"), ()));
    let crawler =
        in_memory(&server, recorder()).requests(starts).set("DOWNLOAD_DELAY", 1).set("DOWNLOAD_TIMEOUT", 2.5);
    let (items, report) = collect(crawler).await;

    // A retry loses a point of priority, so the retries come last, newest first.
    let retries = (0..1000).rev().filter(|n| busy(n) || stalled(n));
    let expected: Vec<_> =
        (0..1000).chain(retries).zip(0..).map(|(n, at)| (format!("/{n}"), Duration::from_secs(at))).collect();
    let schedule: Vec<_> =
        server.requests().iter().map(|request| (request.path().to_owned(), request.at())).collect();
    assert_eq!(schedule, expected);
    assert_eq!(items.len(), 1000);
    let count = |name| report.stats.count(name);
    assert_eq!(
        (count("retry/reason_count/503 Service Unavailable"), count("retry/reason_count/timeout")),
        (10, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_host_holds_no_place_that_another_could_use() {
    let server = Server::in_memory();
    server.route("*", Reply::ok().delay(secs(0.1)));
    let urls = ["slow", "fast"]
        .into_iter()
        .flat_map(|host| (0..10).map(move |n| format!("http://{host}.example/{n}")));
    let crawler = in_memory(&server, recorder())
        .requests(urls.map(|url| Request::get(url, ())))
        .set("CONCURRENT_REQUESTS", 2);
    collect(crawler.set("DOWNLOAD_SLOTS", r#"{"slow.example": {"delay": 60}}"#)).await;
    assert_eq!(
        times(&server, "http://slow.example/*"),
        (0..10).map(|n| f64::from(n) * 60.0).collect::<Vec<_>>()
    );
    assert_eq!(times(&server, "http://fast.example/*").last(), Some(&0.5));
    assert_eq!(server.peak_in_flight(), 2);
}

#[tokio::test(start_paused = true)]
async fn links_go_depth_first_unless_told_otherwise() {
    for (breadth_first, expected) in [(false, "/ /b /b2 /b1 /a /a1"), (true, "/ /a /b /a1 /b1 /b2")] {
        let server = Server::in_memory();
        server.route("*", "leaf");
        server.route("/", links(["a", "b"]));
        server.route("/a", links(["a1"]));
        server.route("/b", links(["b1", "b2"]));
        let crawler = in_memory(&server, follower()).start("http://a.example/", ());
        collect(crawler.set("CONCURRENT_REQUESTS", 1).set("BREADTH_FIRST", breadth_first)).await;
        assert_eq!(asked(&server).join(" ").replace("http://a.example", ""), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_delay_and_a_back_off_hold_no_slot() {
    let server = Server::in_memory();
    server.route("*", Reply::ok().delay(secs(1.0)));
    server.route("/flaky", Reply::status(500).times(2).then("ok"));
    let crawler = in_memory(&server, recorder())
        .request(Request::get("http://a.example/later", ()).with(Delay, 100.0).priority(9))
        .start("http://a.example/flaky", ())
        .start("http://a.example/other", ());
    collect(crawler.set("CONCURRENT_REQUESTS", 1).set("RETRY_BACKOFF", 10)).await;
    assert_eq!(
        [times(&server, "/later"), times(&server, "/flaky"), times(&server, "/other")],
        [&[100.0][..], &[0.0, 10.0, 30.0], &[0.0]]
    );
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_the_host_up_to_a_cap_and_crawl_delay_is_a_floor() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("/robots.txt", "User-agent: *\nCrawl-delay: 5");
    server.route("/0", [Reply::status(429).header("Retry-After", "86400"), Reply::text("ok")]);
    let starts = (0..3).map(|n| Request::get(format!("http://a.example/{n}"), ()));
    collect(
        in_memory(&server, recorder())
            .requests(starts)
            .set("ROBOTSTXT_OBEY", true)
            .set("DOWNLOAD_DELAY_JITTER", 0.5),
    )
    .await;
    assert_eq!(times(&server, "*"), [0.0, 5.0, 305.0, 310.0, 315.0]);
}

#[tokio::test(start_paused = true)]
async fn endless_start_requests_are_read_only_as_there_is_room() {
    let (server, made) = (Server::in_memory(), Arc::new(AtomicUsize::new(0)));
    server.route("*", Reply::ok().delay(secs(1.0)));
    let counter = Arc::clone(&made);
    let starts = std::iter::repeat_with(move || {
        Request::get(format!("http://a.example/{}", counter.fetch_add(1, SeqCst)), ())
    });
    let (items, report) =
        collect(in_memory(&server, recorder()).requests(starts).set("CLOSESPIDER_PAGECOUNT", 100)).await;
    assert_eq!(report.ending, Ending::Closed("closespider_pagecount".into()));
    assert!((100..104).contains(&items.len()), "{}", items.len());
    assert!(made.load(SeqCst) < 12_000);
}

#[tokio::test(start_paused = true)]
async fn more_start_requests_than_fit_the_queue_are_all_fetched() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.set_record_limit(0);
    let starts = (0..12_000).map(|n| Request::get(format!("http://a.example/{n}"), ()));
    assert_eq!(in_memory(&server, recorder()).requests(starts).run().await.unwrap().items(), 12_000);
}

#[tokio::test(start_paused = true)]
async fn each_stop_condition_ends_an_endless_site() {
    for (setting, value, pages) in
        [("ITEMCOUNT", 7.0, 7), ("PAGECOUNT", 5.0, 5), ("TIMEOUT", 2.5, 3), ("ERRORCOUNT", 4.0, 4)]
    {
        let server = Server::in_memory();
        server.route("*", links(["a/"]).delay(secs(1.0)));
        let spider = tower_crawl::spider_fn(|page, out| {
            out.item(());
            out.follow_all(page.links(), ());
            Err("broken".into())
        });
        let crawler = in_memory(&server, spider)
            .start("http://a.example/", ())
            .set(&format!("CLOSESPIDER_{setting}"), value);
        let report = crawler.run().await.unwrap();
        assert_eq!(
            (report.ending.as_str(), report.pages()),
            (&*format!("closespider_{}", setting.to_lowercase()), pages)
        );
        assert_eq!(report.items(), pages);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_finishes_what_is_in_flight() {
    let server = Server::in_memory();
    server.route("*", links(["a/"]).delay(secs(10.0)));
    let (crawler, started) = (in_memory(&server, follower()).start("http://a.example/", ()), Instant::now());
    let control = crawler.control();
    tokio::spawn(async move {
        tokio::time::sleep(secs(15.0)).await;
        control.shutdown();
    });
    let (items, report) = collect(crawler).await;
    assert_eq!((items.len(), report.ending, started.elapsed()), (2, Ending::Shutdown, secs(20.0)));
}
