//! What callbacks can do, and what their faults cost.

use serde_json::{Value, json};
use tower::util::MapResponseLayer;
use tower_crawl::{
    Failure, Fingerprint, FingerprintScope, Out, Page, Request, Result, Spider, Url,
    middleware::{cookies::CookieJar, key},
    page::FormData,
    spider::parse_page,
    spider_fn,
};
use tower_crawl_testserver::{Reply, Server};

use crate::common::{collect, follower, in_memory, links, paths, recorder};

#[tokio::test(start_paused = true)]
async fn a_bad_link_a_failed_request_or_a_panic_costs_only_itself() {
    let server = Server::in_memory();
    let huge = format!("/{}", "x".repeat(70_000));
    server.route(
        "/",
        links(["http://[bad", "http://{x}/", &huge, "mailto:a@a.example", "/gone", "/panic", "/fine"]),
    );
    server.route("/gone", 404);
    server.route("*", "ok");
    let spider = spider_fn(|page, out| {
        out.item(page.url().path().to_owned());
        assert_ne!(page.url().path(), "/panic");
        out.follow_all(page.links(), ());
        out.request(Request::get("/header", ()).header("X-Scraped", "a\r\nInjected: 1"));
        Ok(())
    });
    let (items, report) = collect(in_memory(&server, spider).start("http://a.example/", ())).await;
    assert_eq!(items, ["/", "/fine", "/panic"]);
    assert_eq!(paths(&server), ["/", "/fine", "/gone", "/panic"]);
    let counts = [
        "request_invalid_count",
        "spider_exceptions/panic",
        "request_failed_count",
        "httperror/response_ignored_status_count/404",
    ];
    assert_eq!(counts.map(|name| report.stats.count(name)), [5, 1, 1, 1]);
}

struct Patient;

impl Spider for Patient {
    type Visit = u32;
    type Item = Value;

    async fn parse(&self, page: &Page, n: u32, out: &mut Out<u32, Value>) -> Result {
        let title = page.css("h1::text")?;
        let stock = out.fetch(Request::get(format!("/stock?{n}"), ())).await?;
        out.item(json!([n, title.get(), stock.url().path(), stock.text()]));
        Ok(())
    }

    async fn failed(&self, failure: Failure, n: u32, out: &mut Out<u32, Value>) -> Result {
        out.item(json!([n, failure.error.kind().as_str(), out.page().map(Page::text)]));
        out.follow("mirror", n);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_callback_awaits_a_request_within_a_limit_of_one() {
    let server = Server::in_memory();
    server.route("*", Reply::html("<h1>Tea</h1>").delay(std::time::Duration::from_secs(1)));
    server.route("/stock", Reply::redirect(302, "/count"));
    server
        .route("/count", Reply::status(503).then(Reply::text("3").delay(std::time::Duration::from_secs(1))));
    let starts = (0..5).map(|n| Request::get(format!("http://a.example/{n}"), n));
    let crawler = in_memory(&server, Patient)
        .requests(starts)
        .set("CONCURRENT_REQUESTS", 1)
        .set("CONCURRENT_REQUESTS_PER_DOMAIN", 1);
    let (items, _) = collect(crawler.set("SCRAPER_SLOT_MAX_ACTIVE_SIZE", 0)).await;
    assert_eq!(items, (0..5).map(|n| json!([n, "Tea", "/count", "3"])).collect::<Vec<_>>());
    assert_eq!(server.peak_in_flight(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_errback_sees_the_response_and_may_go_on() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("/old/page", Reply::status(410).body("moved away"));
    let (items, report) = collect(in_memory(&server, Patient).start("http://a.example/old/page", 1)).await;
    assert_eq!(items, [json!([1, "http_status", "moved away"]), json!([1, null, "/stock", "ok"])]);
    server.assert_one("/old/mirror");
    assert_eq!(report.stats.count("httperror/response_ignored_count"), 0);
}

#[tokio::test]
async fn a_callback_runs_on_a_saved_page_with_no_server() {
    let page = Page::from_html(Url::parse("https://a.example/dir/").unwrap(), "<a href=next>next</a>");
    let out = parse_page(&follower(), page, ()).await.unwrap();
    assert_eq!(
        (&*out.items[0], out.requests[0].url().as_str()),
        ("https://a.example/dir/", "https://a.example/dir/next")
    );
}

#[tokio::test(start_paused = true)]
async fn bodies_are_encoded_and_tell_requests_apart() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let post = || Request::post("http://a.example/", ());
    let upload = FormData::new().field("a", "1");
    let starts = [
        post().form([("q", "a&b é")]),
        post().json(&json!({"q": 1})),
        post().json(&json!({"q": 1})),
        post().multipart(&upload),
    ];
    collect(in_memory(&server, recorder()).requests(starts).set("CONCURRENT_REQUESTS", 1)).await;
    let sent = server.assert_received("POST /", 3);
    assert_eq!([sent[0].body(), sent[1].body()], [&b"q=a%26b+%C3%A9"[..], br#"{"q":1}"#]);
    assert!(sent[2].header("Content-Type").unwrap().starts_with("multipart/form-data; boundary="));
}

#[tokio::test(start_paused = true)]
async fn sticky_keys_and_a_scope_crawl_a_site_once_for_each_jar() {
    key!(Shelf, "shelf", u32);
    let server = Server::in_memory();
    server.route("/", |request: &tower_crawl_testserver::Request| {
        links(["/a", "/a"]).header("Set-Cookie", request.header("X-Set").unwrap())
    });
    server.route("/a", links(["/b"]));
    server.route("/b", links(["/a"]));
    let spider = spider_fn(|page, out| {
        out.item(out.meta().get(Shelf)?);
        out.follow_all(page.links(), ());
        Ok(())
    });
    let start = |jar: u32| {
        let request =
            Request::get("http://a.example/", ()).header("X-Set", format!("jar={jar}")).with(Shelf, jar);
        request.sticky(CookieJar, jar).sticky(FingerprintScope, jar)
    };
    let (shelves, _) = collect(in_memory(&server, spider).requests([start(1), start(2)])).await;
    let mut cookies: Vec<_> =
        server.received("/b").iter().map(|request| request.header("Cookie").unwrap().to_owned()).collect();
    cookies.sort();
    assert_eq!(cookies, ["jar=1", "jar=2"]);
    assert_eq!(json!(shelves), json!([1, 2, null, null, null, null]));
}

#[tokio::test(start_paused = true)]
async fn the_fingerprint_can_be_replaced_and_the_output_wrapped() {
    let server = Server::in_memory();
    server.route("*", links(["/a?1", "/a?2", "/secret"]));
    let censor = MapResponseLayer::new(|mut out: Out<(), String>| {
        out.requests.retain(|request| request.url().path() != "/secret");
        out
    });
    let crawler = in_memory(&server, follower()).start("http://a.example/", ()).spider_layer(censor);
    collect(crawler.fingerprint(|request| Fingerprint::of(request.url().path()))).await;
    assert_eq!(paths(&server), ["/", "/a?1"]);
}

#[tokio::test]
async fn a_saved_page_can_be_given_the_keys_of_its_request() {
    use tower_crawl::{Meta, spider::Depth};

    let (mut page, meta) = (Page::from_html("http://a.example/".parse().unwrap(), ""), Meta::new());
    meta.set(Depth, 3);
    page.extensions_mut().insert(meta);
    let spider = tower_crawl::spider_fn(|_, out| {
        out.item(out.meta().get(Depth)?);
        Ok(())
    });
    assert_eq!(tower_crawl::spider::parse_page(&spider, page, ()).await.unwrap().items, [Some(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_fingerprint_of_your_own_can_tell_requests_apart_by_a_header() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let requests = ["en", "de", "en"]
        .map(|language| Request::get("http://a.example/", ()).header("accept-language", language));
    let by_language =
        |request: &Request| request.fingerprint().and(request.header_value("accept-language").unwrap());
    let (items, _) =
        collect(in_memory(&server, recorder()).requests(requests).fingerprint(by_language)).await;
    assert_eq!(items.len(), 2);
}
