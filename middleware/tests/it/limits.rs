//! Each limit that the manual states, at its edge and just past it. Those of the cache's size and of the
//! number of robots.txt files are tested beside their code.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use tokio::time::sleep;
use tower_crawl_middleware::{
    Url,
    autothrottle::AutoThrottleLayer,
    cookies::Jar,
    proxy::{ProxyLayer, ProxyPool},
    robots::RobotsLayer,
    route::PerRoute,
    slot::SlotLayer,
};
use tower_crawl_testserver::Coding;

use crate::support::*;

const PAGE: &str = "http://a.test/";

/// The outcome of one attempt that gets `reply`.
async fn answered(reply: Reply, keys: serde_json::Value) -> Outcome {
    let (server, stack) = in_memory();
    server.route("/", reply);
    stack.send(get(PAGE).keys(json!({"dont_retry": true})).keys(keys)).await
}

#[track_caller]
fn assert_fails(outcome: &Outcome, kind: ErrorKind, cause: &str) {
    assert!(outcome.kind() == kind && outcome.message().contains(cause), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_body_may_declare_1_gib_and_is_warned_of_past_32_mib() {
    for (length, warned, passes) in [
        (32 << 20, false, true),
        ((32 << 20) + 1, true, true),
        (1 << 30, true, true),
        ((1 << 30) + 1, false, false),
    ] {
        let (log, server) = (Log::capture(), Server::in_memory());
        server.route("/", Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")));
        let stack =
            ServiceBuilder::new().size_limit().service(client(&server).connector(server.connector()).build());
        let error = stack.oneshot(get(PAGE)).await.err();
        assert_eq!((log.text().contains("download_warnsize"), error.is_none()), (warned, passes), "{length}");
        assert!(
            error.is_none_or(
                |it| it.kind() == ErrorKind::TooLarge && it.to_string().contains("download_maxsize")
            )
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_is_exact_however_a_body_arrives() {
    let body = || Reply::text("x".repeat(1000));
    let coded = [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd];
    let coded = coded.map(|coding| (body().compress(coding), "decoded"));
    for (reply, stage) in [(body(), "declared"), (body().chunked(), "received")].into_iter().chain(coded) {
        assert_eq!(answered(reply.clone(), json!({"download_maxsize": 1000})).await.text().len(), 1000);
        assert_fails(&answered(reply, json!({"download_maxsize": 999})).await, ErrorKind::TooLarge, stage);
    }
}

#[tokio::test]
async fn the_size_limit_holds_for_local_urls_and_that_of_a_urls_length_does_not() {
    let (file, (_server, stack), text) =
        (tempfile::NamedTempFile::new().unwrap(), in_memory(), "x".repeat(70_000));
    std::fs::write(&file, &text).unwrap();
    for url in [Url::from_file_path(&file).unwrap().into(), format!("data:,{text}")] {
        let limited = |most: u64| stack.send(get(&url).keys(json!({"download_maxsize": most})));
        assert!(limited(70_000).await.text() == text);
        assert_fails(&limited(69_999).await, ErrorKind::TooLarge, "download_maxsize");
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_may_have_320_kib_and_16_000_headers() {
    let head = |lines: String| format!("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{lines}\r\n");
    let sized = |bytes: usize| head(format!("A: {}\r\n", "v".repeat(bytes - head("A: \r\n".into()).len())));
    let counted = |headers: usize| head("A: v\r\n".repeat(headers - 1));
    for (edge, past) in [(sized(320 << 10), sized((320 << 10) + 1)), (counted(16_000), counted(16_001))] {
        assert_eq!(answered(Reply::raw(edge), json!({})).await.text(), "");
        assert_fails(&answered(Reply::raw(past), json!({})).await, ErrorKind::ConnectionLost, "too large");
    }
}

#[tokio::test(start_paused = true)]
async fn doubled_spaces_a_nul_and_a_lone_cr_are_not_http() {
    for start in ["HTTP/1.1  200  OK", "HTTP/1.1 200 OK\r\nA: b\0c", "HTTP/1.1 200 OK\r\nA: b\rc"] {
        let outcome = answered(Reply::raw(format!("{start}\r\nContent-Length: 0\r\n\r\n")), json!({})).await;
        assert_fails(&outcome, ErrorKind::ConnectionLost, "not valid HTTP");
    }
}

#[tokio::test(start_paused = true)]
async fn a_url_may_have_65_534_bytes() {
    let ((server, stack), url) = (in_memory(), |bytes| format!("{PAGE}{}", "x".repeat(bytes - PAGE.len())));
    server.route("*", "ok");
    server.route("/", Reply::redirect(302, url(65_534)));
    assert_eq!(stack.get(PAGE).await.text(), "ok");
    server.route("/", Reply::redirect(302, url(65_535)));
    assert_fails(&stack.get(PAGE).await, ErrorKind::HttpStatus, "302");
    let error = tower_crawl_middleware::get(url(65_535)).unwrap_err();
    assert_fails(&Err(error), ErrorKind::InvalidRequest, "too long");
}

#[tokio::test(start_paused = true)]
async fn a_referer_may_have_4096_bytes_of_path() {
    let (server, stack) = in_memory();
    server.route("*", "ok");
    let url = |bytes: usize| format!("{PAGE}{}", "x".repeat(bytes - 1));
    for bytes in [4096, 4097] {
        let page = stack.get(url(bytes)).await.unwrap();
        stack.send(get(PAGE).linked_from(&page)).await.unwrap();
    }
    assert_eq!(sent(&server, "/", "referer"), [url(4096), PAGE.into()]);
}

#[tokio::test(start_paused = true)]
async fn five_codings_are_undone() {
    let coded = |times| (0..times).fold(b"tea".to_vec(), |body, _| Coding::Gzip.encode(body));
    for (times, left) in [(5, None), (6, Some("gzip"))] {
        let reply = Reply::ok().header("Content-Encoding", vec!["gzip"; times].join(",")).body(coded(times));
        let page = answered(reply, json!({})).await.unwrap();
        let named = page.headers().get("content-encoding").map(|it| it.to_str().unwrap());
        assert_eq!((page.body().to_vec(), named), (coded(times - 5), left));
    }
}

#[tokio::test(start_paused = true)]
async fn a_zstd_window_may_have_128_mib() {
    // One raw block. The window is 2^(10 + 17) bytes and so many eighths more (RFC 8878, section 3.1.1.1.2).
    let frame = |eighths: u8| {
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3 | eighths, 3 << 3 | 1, 0, 0][..], b"tea"].concat()
    };
    let fetch =
        |eighths| answered(Reply::ok().header("Content-Encoding", "zstd").body(frame(eighths)), json!({}));
    assert_eq!(fetch(0).await.text(), "tea");
    assert_fails(&fetch(1).await, ErrorKind::Decode, "too much memory");
}

fn obeying(robots_txt: String) -> (Server, Stack) {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("/robots.txt", Reply::text(robots_txt));
    let stack = Layers { robots: Some(RobotsLayer::new()), ..Layers::default() }.in_memory(&server);
    (server, stack)
}

#[tokio::test(start_paused = true)]
async fn a_server_can_make_us_wait_five_minutes() {
    for (asked, wait) in [("299", 299), ("300", 300), ("301", 300), ("1e30", 300)] {
        let (server, stack) = obeying(format!("User-agent: *\nCrawl-delay: {asked}"));
        stack.all([get(PAGE), get(PAGE)]).await;
        let times = arrivals(&server, "/");
        assert_eq!(times[1] - times[0], wait, "Crawl-delay: {asked}");

        let (server, stack) = in_memory();
        server.route("/", Reply::status(429).header("Retry-After", asked).then("ok"));
        stack.get(PAGE).await.unwrap();
        assert_eq!(arrivals(&server, "/"), [0, wait], "Retry-After: {asked}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_robots_txt_counts_if_it_ends_within_2_mib() {
    let (start, rule) = ("User-agent: *\n#", "\nDisallow: /no");
    for (past, forbids) in [(0, true), (1, false)] {
        let comment = "x".repeat((2 << 20) + past - start.len() - rule.len());
        let (_server, stack) = obeying(format!("{start}{comment}{rule}\nDisallow: /"));
        assert_eq!(stack.get("http://a.test/no").await.is_err(), forbids);
        assert_eq!(stack.get("http://a.test/news").await.text(), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn robots_txt_holds_for_a_day() {
    let (server, stack) = obeying(String::new());
    for wait in [0, 86_399, 1] {
        sleep(seconds(wait)).await;
        stack.get(PAGE).await.unwrap();
    }
    assert_eq!(arrivals(&server, "/robots.txt"), [0, 86_400]);
}

#[test]
fn a_cookie_may_have_4096_bytes_and_a_domain_1000_cookies() {
    let (url, now) = (Url::parse(PAGE).unwrap(), SystemTime::now());
    let accepts = |bytes: usize| Jar::new().store(&url, format!("a={}", "v".repeat(bytes - 1)), now);
    assert!(accepts(4096) && !accepts(4097));
    let mut jar = Jar::new();
    for (names, oldest) in [(0..1000, b"0"), (1000..1001, b"1")] {
        names.for_each(|name| assert!(jar.store(&url, format!("{name}=v"), now)));
        let cookies = jar.matching(&url, now);
        assert_eq!((cookies.len(), &cookies[0].name[..]), (1000, &oldest[..]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_client_keeps_512_connections() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let stack =
        ServiceBuilder::new().read_body().service(client(&server).connector(server.connector()).build());
    for (hosts, opened) in [(0..512, 512), (0..1, 512), (512..513, 513), (2..3, 513), (1..2, 514)] {
        for host in hosts {
            stack.clone().oneshot(get(format!("http://h{host}.test/"))).await.unwrap();
        }
        assert_eq!(server.connections(), opened);
    }
}

#[tokio::test(start_paused = true)]
async fn per_route_keeps_256_clients() {
    let (server, built) = (Server::in_memory(), Arc::new(Mutex::new(0)));
    server.route("*", "ok");
    let (service, count) = (server.service(), Arc::clone(&built));
    let stack = ServiceBuilder::new().bind_address().service(PerRoute::new(move |_| {
        *count.lock().unwrap() += 1;
        Ok(service.clone())
    }));
    for (ports, expected) in [(0..256, 256), (0..1, 256), (256..257, 257), (2..3, 257), (1..2, 258)] {
        for port in ports {
            stack.clone().oneshot(get(PAGE).keys(json!({"bindaddress": ["127.0.0.1", port]}))).await.unwrap();
        }
        assert_eq!(*built.lock().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_may_have_20_redirects() {
    let hops = |count| {
        let (server, stack) = in_memory();
        server.route("/", Reply::redirect(302, "/").times(count).then("ok"));
        async move { (stack.get(PAGE).await, server).0 }
    };
    assert_eq!(hops(20).await.text(), "ok");
    assert_fails(&hops(21).await, ErrorKind::TooManyRedirects, "20 redirects");
}

#[tokio::test(start_paused = true)]
async fn the_throttle_waits_a_minute_at_most_by_default() {
    let (default, own) =
        (AutoThrottleLayer::new, AutoThrottleLayer::new().start_delay(seconds(50)).max_delay(seconds(9)));
    for (throttle, latency, gap) in
        [(default(), 59, 59), (default(), 60, 60), (default(), 61, 60), (own, 0, 9)]
    {
        let (server, slots) = (Server::in_memory(), SlotLayer::new().jitter(0.0));
        server.route("/", Reply::ok().delay(seconds(latency)));
        let layers = Layers { slots: slots.clone(), throttle: Some(throttle), ..Layers::default() };
        layers.in_memory(&server).get(PAGE).await.unwrap();
        assert_eq!(slots.get("a.test").pace().gap.as_secs(), gap);
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_rests_for_five_minutes() {
    let (server, proxies) = (Server::in_memory(), ["p0.test", "p1.test"]);
    proxies.iter().for_each(|name| server.define(name, Host::proxy()));
    server.route("/", Reply::status(429).then("ok"));
    let proxy = ProxyLayer::new().pool(ProxyPool::new(proxies).unwrap());
    let stack = Layers { proxy, ..Layers::default() }.in_memory(&server);
    for (wait, expected) in
        [(0, "http://p0.test"), (299, "http://p1.test"), (0, "http://p1.test"), (1, "http://p0.test")]
    {
        sleep(seconds(wait)).await;
        assert_eq!(stack.send(get(PAGE).keys(json!({"dont_retry": true}))).await.key("proxy"), expected);
    }
}
