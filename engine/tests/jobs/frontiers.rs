//! What every frontier does alike, and then what both kinds of job do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tower_crawl::{
    Ending, Out, Page, Request, Result, Spider,
    middleware::{key, slot::Delay},
    spider_fn,
};
use tower_crawl_testserver::{Gate, Host, Reply, Server};

use crate::common::{Home, ROOT, asked, crash, follower, links, ms, sorted, tree, until};

macro_rules! suite {
    ($module:ident, $home:expr, #$attribute:tt, $($test:ident)*) => {
        mod $module {
            $(
                #[tokio::test]
                #$attribute
                async fn $test() {
                    let test = super::$test($home, tower_crawl_testserver::Server::in_memory());
                    tokio::time::timeout(crate::common::ms(120_000), test).await.unwrap();
                }
            )*
        }
    };
}

macro_rules! suites {
    (all: $($all:ident)*; jobs: $($job:ident)*) => {
        suite!(memory, super::Home::memory(), #[cfg(test)], $($all)*);
        suite!(directory, super::Home::directory(), #[cfg(test)], $($all)* $($job)*);
        suite!(redis, super::Home::redis(), #[ignore = "needs redis-server"], $($all)* $($job)*);
    };
}

suites! {
    all:
    each_page_is_fetched_once
    priority_goes_first_and_then_the_newest
    a_request_arrives_whole
    retries_and_redirects_take_their_requests_place
    equal_unfiltered_requests_are_all_sent
    a_host_gets_its_delay_and_its_limit
    a_stalled_host_holds_only_its_own_places
    the_starts_of_a_host_that_is_away_hold_up_no_others;
    jobs:
    a_stopped_job_resumes_and_a_finished_one_does_nothing
    a_crash_loses_nothing
    failed_requests_are_kept_and_can_be_retried
    a_new_run_id_starts_afresh
    start_requests_are_queued_once
    a_request_keeps_its_time_between_runs
    a_host_that_stays_away_keeps_its_queue
    a_request_that_cannot_be_read_is_kept
}

async fn each_page_is_fetched_once(home: Home, server: Server) {
    let pages = tree(&server, 300, ms(0));
    let report = home.crawler(&server, follower()).start(ROOT, ()).run().await.unwrap();
    assert_eq!(
        (report.ending, home.items(), sorted(asked(&server))),
        (Ending::Finished, pages.clone(), pages)
    );
}

async fn priority_goes_first_and_then_the_newest(home: Home, server: Server) {
    server.route("*", "page");
    let spider = spider_fn::<_, ()>(|page, out| {
        let wanted = [("a", 0), ("b", -5), ("c", 7), ("d", 0), ("e", i32::MIN), ("f", i32::MAX)];
        for (path, priority) in wanted.into_iter().filter(|_| page.url().path() == "/1") {
            let host = if path == "c" { "http://b.example" } else { "" };
            out.request(Request::get(format!("{host}/{path}"), ()).priority(priority));
        }
        Ok(())
    });
    home.crawler(&server, spider).set("CONCURRENT_REQUESTS", 1).start(ROOT, ()).run().await.unwrap();
    assert_eq!(asked(&server), ["/1", "/f", "/c", "/d", "/a", "/b", "/e"]);
}

key!(Shelf, "shelf", Vec<u32>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Visit {
    Form,
    Answer { label: String },
}

struct Poster;

impl Spider for Poster {
    type Visit = Visit;
    type Item = String;

    fn name(&self) -> &str {
        "spider"
    }

    async fn parse(&self, _: &Page, visit: Visit, out: &mut Out<Visit, String>) -> Result {
        match visit {
            Visit::Form => {
                let request =
                    Request::post("/send", Visit::Answer { label: "é\0".into() }).body(vec![0, 255, 10]);
                out.request(request.header("x-a", "1").header("x-a", [0xE9]).with(Shelf, vec![4, 2]));
            }
            Visit::Answer { label } => out.item(format!("{label} {:?}", out.meta().get(Shelf)?)),
        }
        Ok(())
    }
}

async fn a_request_arrives_whole(home: Home, server: Server) {
    server.route("*", "page");
    home.crawler(&server, Poster).start(ROOT, Visit::Form).run().await.unwrap();
    let sent = server.assert_one("POST /send");
    assert_eq!((sent.body(), sent.header("referer")), (&[0, 255, 10][..], Some(ROOT)));
    assert_eq!(sent.header_values("x-a").collect::<Vec<_>>(), [b"1", b"\xE9"]);
    assert_eq!(home.items(), ["é\0 Some([4, 2])"]);
}

async fn retries_and_redirects_take_their_requests_place(home: Home, server: Server) {
    server.route("/1", links(["flaky", "moved", "back", "broken", "cookie"]));
    server.route("/flaky", Reply::status(503).times(2).then("at last"));
    server.route("/moved", Reply::redirect(302, "http://b.example/new"));
    server.route("/new", "page");
    server.route("/back", Reply::redirect(302, "/1"));
    server.route("/cookie", Reply::redirect(302, "/cookie").then("page"));
    server.route("/broken", 500).expect(3);
    let report = home.crawler(&server, follower()).start(ROOT, ()).run().await.unwrap();
    assert_eq!(home.items(), ["/1", "/cookie", "/flaky", "/new"]);
    assert_eq!((report.failures(), report.stats.count("request_failed_host_count/a.example")), (1, 1));
}

async fn equal_unfiltered_requests_are_all_sent(home: Home, server: Server) {
    server.route("*", "page");
    let twice = |url| [(); 2].map(|()| Request::get(url, ()).dont_filter());
    let spider = spider_fn(move |page, out| {
        out.item(page.url().path().to_owned());
        twice("/2")
            .into_iter()
            .filter(|_| page.url().path() == "/1")
            .for_each(|request| out.request(request));
        Ok(())
    });
    home.crawler(&server, spider).requests(twice(ROOT)).run().await.unwrap();
    assert_eq!(home.items(), ["/1", "/1", "/2", "/2", "/2", "/2"]);
}

async fn a_host_gets_its_delay_and_its_limit(home: Home, server: Server) {
    server.route(
        "/1",
        links((0..20).map(|n| format!("/busy/{n}")).chain((0..5).map(|n| format!("//slow.example/{n}x")))),
    );
    server.route("/busy/*", Reply::ok().delay(ms(40)));
    server.route("http://slow.example/*", "page");
    let crawler = home.crawler(&server, follower()).set("CONCURRENT_REQUESTS_PER_DOMAIN", 3);
    let slots = serde_json::json!({"slow.example": {"delay": 0.2}});
    crawler.set("DOWNLOAD_SLOTS", slots).start(ROOT, ()).run().await.unwrap();
    let slow = server.assert_received("http://slow.example/*", 5);
    assert!(slow[4].at() - slow[0].at() > ms(700));
    assert_eq!(server.peak_in_flight_at("a.example"), 3);
}

async fn a_stalled_host_holds_only_its_own_places(home: Home, server: Server) {
    let (gate, pages) = (Gate::new(), tree(&server, 50, ms(0)));
    server.route("http://stalled.example/x/*", Reply::ok().gate(&gate));
    let stalled = (0..30).map(|n| Request::get(format!("http://stalled.example/x/{n}"), ()).priority(9));
    let crawler =
        home.crawler(&server, follower()).set("CONCURRENT_REQUESTS", 6).requests(stalled).start(ROOT, ());
    let control = crawler.control();
    let watch = async {
        until(async || control.stats().count("page_count") == pages.len() as u64).await;
        let busiest = control.busiest_hosts().remove(0);
        assert_eq!(busiest.host, "stalled.example");
        until(async || control.queued() + busiest.in_flight == 30).await;
        gate.open();
    };
    assert_eq!(tokio::join!(crawler.run(), watch).0.unwrap().pages(), 80);
}

async fn a_stopped_job_resumes_and_a_finished_one_does_nothing(home: Home, server: Server) {
    let pages = tree(&server, 100, ms(1));
    std::fs::write(home.dir.path().join("items.jsonl"), "\"stale\"\n").unwrap();
    let run = || home.crawler(&server, follower()).set("CLOSESPIDER_PAGECOUNT", 40).start(ROOT, ()).run();
    for _ in 0..2 {
        assert_eq!(run().await.unwrap().ending, Ending::Closed("closespider_pagecount".into()));
        let status = home.status().await;
        assert_eq!((status.done, status.leased, status.finished), (home.items().len() as u64, 0, false));
    }
    assert_eq!(run().await.unwrap().ending, Ending::Finished);
    assert_eq!((home.counts().await, home.status().await.finished), ([0, 0, 100, 0], true));
    assert_eq!(run().await.unwrap().ending, Ending::AlreadyFinished);
    assert_eq!((home.items(), sorted(asked(&server))), (pages.clone(), pages));
}

async fn a_crash_loses_nothing(home: Home, server: Server) {
    let pages = tree(&server, 400, ms(10));
    let crawler = || home.crawler(&server, follower()).start(ROOT, ());
    crash(crawler(), async || server.request_count() > 10 && home.status().await.done > 20).await;
    let done = home.status().await.done as usize;
    server.clear_record();
    assert_eq!(crawler().run().await.unwrap().ending, Ending::Finished);
    let mut items = home.items();
    if home.redis.is_some() {
        items.dedup();
    }
    assert_eq!(items, pages);
    assert!(server.request_count() <= 400 - done);
}

async fn failed_requests_are_kept_and_can_be_retried(home: Home, server: Server) {
    server.route("/1", links(["flaky", "gone"]));
    server.route("/flaky", Reply::status(500).times(5).then(links(["deeper"])));
    server.route("/deeper", "page");
    server.route("/gone", 404).expect(2);
    let run = |retry| home.crawler(&server, follower()).set("JOB_RETRY_FAILED", retry).start(ROOT, ()).run();
    run(false).await.unwrap();
    assert_eq!(
        (home.counts().await, run(false).await.unwrap().ending),
        ([0, 0, 1, 2], Ending::AlreadyFinished)
    );
    assert_eq!(run(true).await.unwrap().ending, Ending::Finished);
    assert_eq!((home.counts().await, home.items()), ([0, 0, 3, 1], sorted(["/1", "/deeper", "/flaky"])));
}

async fn a_new_run_id_starts_afresh(home: Home, server: Server) {
    let pages = tree(&server, 5, ms(0));
    for (id, ending) in
        [("a/b", Ending::Finished), ("a}b", Ending::Finished), ("a/b", Ending::AlreadyFinished)]
    {
        let report = home.crawler(&server, follower()).set("RUN_ID", id).start(ROOT, ()).run().await.unwrap();
        assert_eq!((report.ending, home.items()), (ending, pages.clone()));
    }
    assert_eq!(server.request_count(), 10);
    let error = tower_crawl::job::status(&home.settings, "spider").await.unwrap_err().to_string();
    assert!(error.contains("no job for the spider \"spider\""), "{error}");
}

async fn start_requests_are_queued_once(home: Home, server: Server) {
    server.route("*", Reply::ok().delay(ms(5)));
    let read = Arc::new(AtomicUsize::new(0));
    let run = |breaks_at: usize, limit: u32| {
        let read = Arc::clone(&read);
        let starts = stream::iter(0..60).map(move |n| {
            read.fetch_add(1, Relaxed);
            if n == breaks_at { Err("the list broke") } else { Ok(Request::get(ROOT, ()).dont_filter()) }
        });
        home.crawler(&server, follower()).set("CLOSESPIDER_PAGECOUNT", limit).request_stream(starts).run()
    };
    assert!(run(30, 0).await.unwrap_err().to_string().contains("the list broke"));
    run(60, 10).await.unwrap();
    read.store(0, Relaxed);
    assert_eq!(run(60, 0).await.unwrap().ending, Ending::Finished);
    assert_eq!((home.items().len(), server.request_count(), read.load(Relaxed)), (60, 60, 0));
}

async fn a_request_keeps_its_time_between_runs(home: Home, server: Server) {
    server.route("*", "page");
    let run = |limit: u32| {
        let later = Request::get("http://a.example/later", ()).with(Delay, 2.0);
        home.crawler(&server, follower())
            .set("CLOSESPIDER_PAGECOUNT", limit)
            .request(later)
            .start(ROOT, ())
            .run()
    };
    run(1).await.unwrap();
    assert_eq!(home.counts().await, [1, 0, 1, 0]);
    run(0).await.unwrap();
    assert!(server.assert_one("/later").at() >= ms(2000));
}

async fn a_host_that_stays_away_keeps_its_queue(home: Home, server: Server) {
    server.route("/1", links((0..60).map(|n| format!("//away.example/x{n}"))));
    server.route("*", "page");
    server.define("away.example", Host::refusing());
    let run = || home.crawler(&server, follower()).set("HOST_OUTAGE_TIMEOUT", 0.5).start(ROOT, ()).run();
    let report = run().await.unwrap();
    assert_eq!((report.stats.count("outage/abandoned"), report.ending), (60, Ending::HostsAway));
    assert_eq!(home.counts().await, [60, 0, 1, 0]);
    server.define("away.example", Host::http());
    assert_eq!((run().await.unwrap().ending, home.items().len()), (Ending::Finished, 61));
}

async fn a_request_that_cannot_be_read_is_kept(home: Home, server: Server) {
    server.route("*", "page");
    let poster = |limit: u32| {
        home.crawler(&server, Poster).set("CLOSESPIDER_PAGECOUNT", limit).start(ROOT, Visit::Form)
    };
    poster(1).run().await.unwrap();
    let report = home.crawler(&server, follower()).run().await.unwrap();
    assert_eq!((report.stats.count("job/unreadable"), home.counts().await), (1, [0, 0, 1, 1]));
    poster(0).set("JOB_RETRY_FAILED", true).run().await.unwrap();
    assert_eq!((home.items().len(), home.counts().await), (1, [0, 0, 2, 0]));
}

async fn the_starts_of_a_host_that_is_away_hold_up_no_others(home: Home, server: Server) {
    server.route("*", "page");
    server.define("away.example", Host::refusing());
    let urls = (0..13_000).map(|n| format!("http://away.example/{n}")).chain([ROOT.to_owned()]);
    let crawler = home.crawler(&server, follower()).requests(urls.map(|url| Request::get(url, ())));
    let report = crawler.set("CLOSESPIDER_PAGECOUNT", 1).run().await.unwrap();
    assert_eq!((report.pages(), report.failures(), report.stats.count("outage/given_up")), (1, 0, 0));
}
