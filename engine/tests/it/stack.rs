//! Changing the download stack.

use http::{HeaderValue, header::ACCEPT_LANGUAGE};
use tower::{ServiceBuilder, limit::ConcurrencyLimitLayer, util::MapRequestLayer};
use tower_crawl::{
    Crawler, Request,
    middleware::{Body, CrawlBuilderExt, RequestExt, proxy::Proxy, retry::RetryLayer},
};
use tower_crawl_testserver::{Host, Reply, Server};

use crate::common::{collect, in_memory, recorder};

#[tokio::test(start_paused = true)]
async fn a_layer_replaces_the_one_of_its_type_or_sees_every_attempt() {
    let server = Server::in_memory();
    server.route("*", Reply::status(503).times(5).then("ok"));
    let german = MapRequestLayer::new(|mut request: http::Request<Body>| {
        assert_eq!(request.url().unwrap().path(), "/");
        request.headers_mut().insert(ACCEPT_LANGUAGE, HeaderValue::from_static("de"));
        request
    });
    let crawler =
        in_memory(&server, recorder()).start("http://a.example/", ()).layer(RetryLayer::new().times(5));
    assert_eq!(collect(crawler.layer(german).layer(ConcurrencyLimitLayer::new(1))).await.0.len(), 1);
    server.assert_received("/", 6).iter().for_each(|request| request.assert_header("Accept-Language", "de"));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_panics_costs_one_request() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let picky = MapRequestLayer::new(|request: http::Request<Body>| {
        assert_ne!(request.uri().path(), "/bad");
        request
    });
    let crawler =
        in_memory(&server, recorder()).start("http://a.example/bad", ()).start("http://a.example/good", ());
    let (items, report) = collect(crawler.layer(picky).set("CONCURRENT_REQUESTS", 1)).await;
    assert_eq!((items.len(), report.failures()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_whole_stack_runs_over_any_service() {
    let server = Server::in_memory();
    server.route("/", Reply::redirect(302, "/end"));
    server.route("/end", "ok");
    let stack = ServiceBuilder::new().redirects().read_body().service(server.service());
    assert_eq!(
        collect(Crawler::new(recorder()).start("http://a.example/", ()).stack(stack)).await.0,
        ["http://a.example/end"]
    );
}

#[tokio::test]
async fn a_key_whose_layer_is_missing_fails_instead_of_going_direct() {
    let server = Server::start();
    let stack = ServiceBuilder::new().read_body().service(tower_crawl::middleware::Client::new());
    let request = Request::get(server.url("/"), ()).with(Proxy, server.url(""));
    let (_, report) = collect(Crawler::new(recorder()).request(request).stack(stack)).await;
    assert_eq!(
        (report.stats.count("request_failed_reasons_count/invalid_request"), server.request_count()),
        (1, 0)
    );
}

#[tokio::test]
async fn with_a_pool_nothing_goes_direct_and_a_block_page_moves_to_the_next_proxy() {
    let server = Server::start();
    let proxies = [server.listen(Host::proxy()), server.listen(Host::proxy())];
    server.route("http://a.example/robots.txt", 404);
    server.route("http://a.example/", [Reply::text("captcha"), Reply::text("ok")]);
    let crawler = Crawler::new(recorder()).start("http://a.example/", ()).set("RETRY_BACKOFF", 0);
    let crawler = crawler.set("PROXY_POOL", proxies.iter().map(ToString::to_string).collect::<Vec<_>>());
    assert_eq!(collect(crawler.retry_when(|response| response.body().text() == "captcha")).await.0.len(), 1);
    let proxied: Vec<_> = server.requests().into_iter().filter(|request| request.is_to_proxy()).collect();
    assert_eq!(proxied.iter().map(|request| request.path()).collect::<Vec<_>>(), ["/robots.txt", "/", "/"]);
    assert_ne!(proxied[1].listener(), proxied[2].listener());
}

#[tokio::test(start_paused = true)]
async fn the_default_stack_refuses_a_declared_size_at_once_and_drops_the_fragment() {
    let server = Server::in_memory();
    server.route("/big", Reply::ok().body([0; 5000]).stall_after(1));
    server.route("/small", "ok");
    let crawler = in_memory(&server, recorder())
        .start("http://a.example/big", ())
        .start("http://a.example/small#top", ());
    let (items, report) = collect(crawler.set("DOWNLOAD_MAXSIZE", 1000)).await;
    assert_eq!(items, ["http://a.example/small"]);
    assert_eq!(report.stats.count("request_failed_reasons_count/too_large"), 1);
}
