//! The pipeline, as a crawl drives it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower_crawl::{Expect, Feed, Flow, Pipeline, Request, pipeline::BoxError, spider_fn};
use tower_crawl_testserver::{Reply, Server};

use crate::common::{in_memory, recorder};

fn pages(count: usize) -> impl Iterator<Item = Request> {
    (0..count).map(|n| Request::get(format!("http://a.example/{n}"), ()))
}

fn slow<T: Send + 'static>(wait: Duration) -> Pipeline<T> {
    Pipeline::new().stage_async(move |item| async move {
        sleep(wait).await;
        Flow::Keep(item)
    })
}

#[tokio::test(start_paused = true)]
async fn concurrent_items_paces_the_items_of_one_page() {
    for (limit, millis) in [(1, 5000), (10, 500), (100, 100)] {
        let (server, started) = (Server::in_memory(), Instant::now());
        server.route("*", "ok");
        let spider = spider_fn(|_, out| {
            out.items.extend(0..50);
            Ok(())
        });
        let crawler =
            in_memory(&server, spider).requests(pages(1)).pipeline(slow(Duration::from_millis(100)));
        assert_eq!(crawler.set("CONCURRENT_ITEMS", limit).run().await.unwrap().items(), 50);
        assert_eq!(started.elapsed(), Duration::from_millis(millis));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_pipeline_slows_the_downloads() {
    let server = Server::in_memory();
    server.route("*", Reply::ok().body([b'x'; 1000]).repeat(1000));
    let crawler = in_memory(&server, recorder()).requests(pages(40)).pipeline(slow(Duration::from_secs(60)));
    assert_eq!(crawler.run().await.unwrap().items(), 40);
    // Five megabytes may wait, and four more pages be in flight.
    let early = server.requests().iter().filter(|request| request.at() < Duration::from_secs(60)).count();
    assert!((6..=10).contains(&early), "{early}");
}

#[tokio::test(start_paused = true)]
async fn a_crawl_that_cannot_start_or_fetch_leaves_the_old_output() {
    let (server, dir) = (Server::in_memory(), tempfile::tempdir().unwrap());
    let path = dir.path().join("items.jsonl");
    std::fs::write(&path, "\"old\"\n").unwrap();
    server.route("*", 404);
    let broken = Pipeline::<String>::new().on_open(|_| async { Err::<(), BoxError>("no database".into()) });
    let crawler = || in_memory(&server, recorder()).requests(pages(1)).feed(Feed::create(&path).unwrap());
    assert!(crawler().pipeline(broken).run().await.unwrap_err().to_string().contains("no database"));
    assert!(crawler().start("not a url", ()).run().await.unwrap_err().to_string().contains("not a url"));
    assert!(
        crawler().set("RETRY_TIMES", "often").run().await.unwrap_err().to_string().contains("RETRY_TIMES")
    );
    assert_eq!(server.request_count(), 0);
    assert_eq!(crawler().run().await.unwrap().failures(), 1);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "\"old\"\n");
}

#[tokio::test(start_paused = true)]
async fn a_stage_that_panics_costs_one_item_and_feeds_come_from_the_settings() {
    let (server, dir) = (Server::in_memory(), tempfile::tempdir().unwrap());
    server.route("*", "ok");
    let spider = spider_fn(|page, out| {
        out.item(json!({"b": page.url().path(), "a": 1}));
        Ok(())
    });
    let picky = Pipeline::new().stage(|item: Value| {
        assert_ne!(item["b"], "/1");
        Flow::Keep(item)
    });
    let path = dir.path().join("items.csv");
    let crawler = in_memory(&server, spider).requests(pages(3)).pipeline(picky).set("CONCURRENT_REQUESTS", 1);
    let report = crawler
        .set("FEEDS", json!({path.to_str().unwrap(): {}}))
        .set("FEED_EXPORT_FIELDS", "b,a")
        .run()
        .await
        .unwrap();
    assert_eq!(std::fs::read_to_string(path).unwrap(), "b,a\r\n/0,1\r\n/2,1\r\n");
    assert!(std::fs::read_to_string(report.dead_letters.unwrap()).unwrap().contains("/1"));
    assert_eq!(report.items_failed, 1);
}

#[tokio::test(start_paused = true)]
async fn each_breached_expectation_is_reported() {
    let server = Server::in_memory();
    server.route("*", Reply::html("<h1>Tea</h1>"));
    server.route("/0", 404);
    let run = async |expect: Expect| {
        let spider = spider_fn(|page, out| {
            out.item(json!({"title": page.css("h1::text")?.get(), "price": page.css(".price::text")?.get()}));
            Ok(())
        });
        let crawler = in_memory(&server, spider).requests(pages(4)).pipeline(Pipeline::new().count_fields());
        crawler.expect(expect).run().await.unwrap()
    };
    assert_eq!(
        run(Expect::new().min_items(3).max_failure_share(0.25).field("title", 1.0)).await.breaches,
        [""; 0]
    );
    let report = run(Expect::new().min_items(4).max_failure_share(0.2).field("price", 0.5)).await;
    assert_eq!((report.breaches.len(), report.stats.count("expect/breaches")), (3, 3));
    assert!(report.breaches[2].contains("`price` is filled in 0 of 3 items"));
}

#[cfg(feature = "files")]
#[tokio::test]
async fn files_come_through_the_stack_on_the_pages_route_and_within_its_bounds() {
    use tower_crawl::{Crawler, middleware::proxy::Proxy, pipeline::Files};
    use tower_crawl_testserver::Host;

    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let (proxy, secret) = (server.listen(Host::proxy()), dir.path().join("secret.txt"));
    std::fs::write(&secret, "secret").unwrap();
    server.route("http://a.example/", Reply::text("page").header("Set-Cookie", "id=1"));
    server.route("http://a.example/manual.pdf", Reply::status(503).then("the manual"));
    let urls = [
        "http://a.example/manual.pdf".to_owned(),
        "http://b.example/x.pdf".to_owned(),
        format!("file://{}", secret.display()),
    ];
    let (store, feed) = (dir.path().join("store"), dir.path().join("items.jsonl"));
    let spider = spider_fn(|_, out| {
        out.item(json!({}));
        Ok(())
    });
    let files = Pipeline::new().files(
        Files::new(store.to_str().unwrap()),
        move |_: &Value| urls.to_vec(),
        |item, files| item["files"] = json!(files),
    );
    let crawler = Crawler::new(spider)
        .request(Request::get("http://a.example/", ()).with(Proxy, proxy.to_string()))
        .allowed_domains(["a.example"]);
    crawler
        .set("ROBOTSTXT_OBEY", false)
        .set("RETRY_BACKOFF", 0)
        .pipeline(files.sink(Feed::create(&feed).unwrap()))
        .run()
        .await
        .unwrap();

    let item: Value = serde_json::from_str(&std::fs::read_to_string(feed).unwrap()).unwrap();
    assert_eq!(item["files"].as_array().unwrap().len(), 1);
    assert_eq!(
        std::fs::read_to_string(store.join(item["files"][0]["path"].as_str().unwrap())).unwrap(),
        "the manual"
    );
    let through_proxy: Vec<_> =
        server.requests().into_iter().filter(|request| request.is_to_proxy()).collect();
    assert_eq!(through_proxy.len(), 3);
    through_proxy[2].assert_header("Cookie", "id=1");
}
