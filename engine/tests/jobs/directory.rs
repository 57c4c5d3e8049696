//! What only a job directory does.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde_json::Value;
use tower_crawl::{Ending, Feed, Flow, Out, Page, Pipeline, Request, Result, Spider, spider_fn};
use tower_crawl_testserver::{Gate, Reply, Server};

use crate::common::{Home, ROOT, asked, crash, follower, links, ms, read_items, tree, until};

/// Counts its pages, and emits the count and a constant.
#[derive(Default)]
struct Counting(AtomicU64);

impl Spider for Counting {
    type Visit = ();
    type Item = String;

    async fn parse(&self, page: &Page, (): (), out: &mut Out<(), String>) -> Result {
        out.items.extend([self.0.fetch_add(1, Relaxed).to_string(), "constant".into()]);
        out.follow_all(page.links(), ());
        Ok(())
    }

    fn state(&self) -> Option<Value> {
        Some(self.0.load(Relaxed).into())
    }

    fn restore(&self, state: Value) -> Result {
        self.0.store(serde_json::from_value(state)?, Relaxed);
        Ok(())
    }
}

#[tokio::test]
async fn cookies_stats_state_keys_and_budgets_carry_over() {
    let (home, server) = (Home::directory(), Server::in_memory());
    server.route("/1", links(["2"]).header("Set-Cookie", "session=7"));
    server.route("/2", links(["3"]));
    let run = |limit: u32| {
        let crawler = home.crawler(&server, Counting::default()).set("CLOSESPIDER_PAGECOUNT", limit);
        crawler
            .set("HOST_PAGE_LIMIT", 2)
            .pipeline(Pipeline::new().unique(String::clone))
            .start(ROOT, ())
            .run()
    };
    run(1).await.unwrap();
    let report = run(0).await.unwrap();
    server.assert_one("/2").assert_header("Cookie", "session=7");
    assert_eq!((report.pages(), report.items(), asked(&server).len()), (2, 3, 2));
    assert_eq!(home.items(), ["0", "1", "constant"]);
}

#[tokio::test]
async fn the_links_of_a_page_that_is_done_again_are_not_followed_again() {
    let (home, server) = (Home::directory(), Server::in_memory());
    server.route("*", "page");
    let crawler = |is_stuck: bool| {
        let spider = spider_fn(|page, out| {
            out.item(page.url().path().to_owned());
            out.request(Request::get((page.url().path() == "/1").then_some("/2"), ()).dont_filter());
            Ok(())
        });
        let stage = move |item: String| async move {
            if is_stuck && item == "/1" {
                tokio::time::sleep(ms(3_600_000)).await;
            }
            Flow::Keep(item)
        };
        home.crawler(&server, spider).pipeline(Pipeline::new().stage_async(stage)).start(ROOT, ())
    };
    crash(crawler(true), async || server.request_count() == 2 && home.counts().await == [0, 1, 1, 0]).await;
    crawler(false).run().await.unwrap();
    assert_eq!(asked(&server), ["/1", "/2", "/1"]);
    assert_eq!(home.items(), ["/1", "/2"]);
}

#[tokio::test]
async fn a_queue_too_large_for_memory_keeps_its_order() {
    let (home, server) = (Home::directory(), Server::in_memory());
    server.route("*", Reply::ok().delay(ms(1)));
    let priority = |n: i32| n * 7919 % 601;
    let run = |limit: u32| {
        let spider = spider_fn(move |page, out| {
            out.item(page.url().path()[1..].to_owned());
            for n in (0..600).filter(|_| page.url().host_str() == Some("a.example")) {
                let request = Request::post(format!("//h{}.example/{}", n % 3, priority(n)), ());
                out.request(request.priority(priority(n)).body(vec![0; 50_000]));
            }
            Ok(())
        });
        let crawler = home.crawler(&server, spider).set("CONCURRENT_REQUESTS", 1);
        crawler.set("CLOSESPIDER_PAGECOUNT", limit).start(ROOT, ()).run()
    };
    run(250).await.unwrap();
    assert_eq!(home.counts().await, [351, 0, 250, 0]);
    run(0).await.unwrap();
    let mut expected: Vec<_> = (0..600).map(priority).collect();
    expected.sort_by(|a, b| b.cmp(a));
    let items = read_items(&home.dir.path().join("items.jsonl"));
    assert_eq!(items[1..], expected.iter().map(i32::to_string).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_running_job_is_private_shows_its_status_and_keeps_others_out() {
    let (home, server, gate) = (Home::directory(), Server::in_memory(), Gate::new());
    server.route("/1", links(2..12));
    server.route("*", Reply::ok().gate(&gate));
    let crawler = || home.crawler(&server, follower()).start(ROOT, ());
    let first = crawler();
    let control = first.control();
    let meanwhile = async {
        until(async || server.in_flight() == 4 && home.counts().await == [6, 4, 1, 0]).await;
        let error = crawler().set("RUN_ID", "other").run().await.unwrap_err().to_string();
        assert!(error.contains("another process is running a job in it"), "{error}");
        for folder in ["job", "job/run"] {
            assert_eq!(
                fs::metadata(home.dir.path().join(folder)).unwrap().permissions().mode() & 0o777,
                0o700
            );
        }
        control.shutdown();
        gate.open();
    };
    assert_eq!(tokio::join!(first.run(), meanwhile).0.unwrap().ending, Ending::Shutdown);
    assert_eq!((home.counts().await, home.items().len()), ([6, 0, 5, 0], 5));
}

#[tokio::test]
async fn a_job_that_does_not_fit_is_refused_with_the_cause() {
    let changes: [(&str, Option<&str>, &str); 8] = [
        ("job/job.json", Some(r#"{"version":1,"spider":"other"}"#), "belongs to the spider \"other\""),
        ("job/job.json", Some(r#"{"version":2}"#), "its format is version 2, and this release reads 1"),
        ("job/job.json", Some("[]"), "its job.json is not a job's"),
        ("job/requests.seen", Some(""), "a job of Scrapy's"),
        ("job/run/queue.redb", Some("not a database"), "queue.redb"),
        ("job/run/queue.redb", None, "queue.redb has been removed"),
        ("items.jsonl", Some("\"edited\"\n"), "was changed since"),
        ("items.jsonl", None, "was changed since"),
    ];
    for (file, content, cause) in changes {
        let (home, server) = (Home::directory(), Server::in_memory());
        tree(&server, 5, ms(0));
        let run = || home.crawler(&server, follower()).set("CLOSESPIDER_PAGECOUNT", 1).start(ROOT, ()).run();
        run().await.unwrap();
        let path = home.dir.path().join(file);
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        let error = run().await.unwrap_err().to_string();
        assert!(error.contains(cause) && server.request_count() == 1, "{file}: {error}");
    }
}

#[tokio::test]
async fn settings_that_name_no_one_job_are_refused() {
    let server = Server::in_memory();
    let (memory, directory) = (Home::memory(), Home::directory());
    let both = directory.crawler(&server, follower()).set("REDIS_URL", "redis://127.0.0.1:1");
    let retry = memory.crawler(&server, follower()).set("JOB_RETRY_FAILED", true);
    assert!(both.run().await.unwrap_err().to_string().contains("set only one"));
    assert!(retry.run().await.unwrap_err().to_string().contains("it needs a job"));
}

#[tokio::test]
async fn a_finished_job_drops_its_spools_and_leaves_a_shared_folder_as_it_was() {
    let (home, server) = (Home::memory(), Server::in_memory());
    tree(&server, 3, ms(0));
    let dir = home.dir.path();
    fs::write(dir.join("notes.txt"), "").unwrap();
    fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    let crawler = home.crawler(&server, follower()).feed(Feed::create(dir.join("items.csv")).unwrap());
    crawler.job_dir(dir).start(ROOT, ()).run().await.unwrap();
    assert_eq!(fs::read_to_string(dir.join("items.csv")).unwrap().lines().count(), 4);
    assert_eq!(
        (fs::metadata(dir).unwrap().permissions().mode() & 0o777, dir.join("run/pipeline").exists()),
        (0o755, false)
    );
}
