use std::time::{Duration, SystemTime};

use tower_crawl_middleware::retry::RetryLayer;

use crate::support::*;

fn with(retry: RetryLayer) -> (Server, Stack) {
    let server = Server::in_memory();
    let stack = Layers { retry: retry.jitter(0.0), ..Layers::default() }.in_memory(&server);
    (server, stack)
}

#[tokio::test(start_paused = true)]
async fn the_wait_doubles_up_to_a_ceiling() {
    let (server, stack) = with(RetryLayer::new().times(5).backoff(seconds(1)).max_backoff(seconds(5)));
    server.route("/", 500);
    assert_eq!(stack.get("http://a.test/").await.key("retry_times"), 5);
    assert_eq!(arrivals(&server, "/"), [0, 1, 3, 7, 12, 17]);
    let counts = ["retry/count", "retry/reason_count/500 Internal Server Error", "retry/max_reached"];
    assert_eq!(counts.map(|name| stack.count(name)), [5, 5, 1]);
}

#[tokio::test(start_paused = true)]
async fn keys_set_the_attempts_and_the_level_of_giving_up() {
    for (keys, attempts, level) in [
        (json!({"max_retry_times": null}), 3, "ERROR"),
        (json!({"max_retry_times": 0, "give_up_log_level": "info"}), 1, "INFO"),
        (json!({"max_retry_times": 4, "give_up_log_level": 30}), 5, "WARN"),
        (json!({"max_retry_times": 4, "dont_retry": true}), 1, ""),
    ] {
        let (log, (server, stack)) = (Log::capture(), in_memory());
        server.route("/", Reply::hang_up()).expect(attempts);
        assert_eq!(stack.send(get("http://a.test/").keys(keys)).await.kind(), ErrorKind::ConnectionLost);
        let log = log.text();
        let line = log.lines().find(|line| line.contains("gave up"));
        assert_eq!(line.and_then(|line| line.split_whitespace().nth(1)).unwrap_or_default(), level);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_as_seconds_or_a_date_up_to_a_cap() {
    let then = SystemTime::UNIX_EPOCH + seconds(1_000_000_000);
    let date = |offset| httpdate::fmt_http_date(then + seconds(offset));
    for (status, value, wait) in [
        (429, "7", 7),
        (503, "2.5", 2),
        (503, &date(40), 40),
        (429, "86400", 300),
        (429, "99999999999999999999999", 300),
        (429, "-5", 0),
        (429, "NaN", 0),
        (429, "soon", 0),
        (500, "7", 0),
    ] {
        let (server, stack) = with(RetryLayer::new());
        server.route(
            "/",
            Reply::status(status).header("Date", date(0)).header("Retry-After", value).then("ok"),
        );
        assert_eq!(stack.get("http://a.test/").await.text(), "ok");
        assert_eq!(arrivals(&server, "/"), [0, wait], "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_repeated_only_if_it_was_never_sent_or_the_user_says_so() {
    let post = |host| get(format!("http://{host}/")).sending(Method::POST, "order");
    for (any, attempts) in [(false, 1), (true, 3)] {
        let (server, stack) = with(RetryLayer::new().any_method(any));
        server.define("down.test", Host::refusing());
        server.route("/", 503).expect(attempts);
        assert_eq!(stack.send(post("a.test")).await.kind(), ErrorKind::HttpStatus);
        assert!(server.requests().iter().all(|request| request.body() == b"order"));
        assert_eq!(stack.send(post("down.test")).await.key("retry_times"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_is_sent_once() {
    let (server, stack) = in_memory();
    server.route("/503", 503).expect(1);
    server.route("/307", Reply::redirect(307, "/503")).expect(1);
    for status in [503, 307] {
        let body = Body::stream(http_body_util::Full::new(bytes::Bytes::from("once")));
        let outcome = stack.send(get(format!("http://a.test/{status}")).sending(Method::PUT, body)).await;
        assert_eq!(outcome.unwrap_err().status().unwrap(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_spans_attempts_and_waits() {
    let (server, stack) = with(RetryLayer::new().times(9).backoff(seconds(2)).deadline(seconds(10)));
    server.route("/busy", 503);
    server.route("/stall", Reply::stall());
    assert_eq!(stack.get("http://a.test/busy").await.kind(), ErrorKind::HttpStatus);
    assert_eq!(arrivals(&server, "/busy"), [0, 2, 6]);
    let start = tokio::time::Instant::now();
    assert_eq!(stack.get("http://a.test/stall").await.kind(), ErrorKind::Timeout);
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_block_page_is_retried_and_never_delivered() {
    let (server, stack) = in_memory();
    server.route("/once", Reply::text("captcha").then("page"));
    server.route("/always", "captcha").expect(3);
    assert_eq!(stack.get("http://a.test/once").await.text(), "page");
    assert_eq!(stack.get("http://a.test/always").await.kind(), ErrorKind::Blocked);
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_of_one_beneath_does_not_deadlock() {
    let server = Server::in_memory();
    server.route("/robots.txt", Reply::status(503).then(404));
    server.route("/old", Reply::redirect(302, "/flaky"));
    server.route("/flaky", Reply::status(503).then("ok"));
    let stack = ServiceBuilder::new()
        .redirects()
        .retries()
        .robots()
        .slot()
        .concurrency_limit(1)
        .service(server.service());
    let all =
        (0..8).map(|_| stack.clone().oneshot(Request::get("http://a.test/old").body(Body::empty()).unwrap()));
    let responses =
        tokio::time::timeout(seconds(60), futures_util::future::try_join_all(all)).await.unwrap().unwrap();
    assert!(
        responses
            .iter()
            .all(|response| response.status() == 200 && response.url().unwrap().path() == "/flaky")
    );
}

#[tokio::test(start_paused = true)]
async fn a_deferred_request_hands_its_next_step_back() {
    let (server, stack) = with(RetryLayer::new());
    server.route("/busy", 503).expect(1);
    server.route("/old", Reply::redirect(303, "/new")).expect(1);
    let step = async |path| {
        let mut request = get(format!("http://a.test/{path}"));
        request.defer();
        stack.send(request).await.unwrap_err().follow_up().unwrap().clone()
    };
    let retry = step("busy").await;
    assert_eq!((retry.delay, retry.priority_adjust, retry.outage), (Duration::from_millis(500), -1, true));
    let redirect = step("old").await;
    assert_eq!((redirect.hop.unwrap().url.as_str(), redirect.priority_adjust), ("http://a.test/new", 2));
}

#[tokio::test(start_paused = true)]
async fn every_attempt_keeps_the_callers_extensions_and_exact_uri() {
    let server = Server::in_memory();
    server.route("*", Reply::status(503).times(2).then("ok"));
    let show = |request: Request<Body>| {
        let mark = *request.extensions().get::<&str>().unwrap();
        request.header("x-mark", mark)
    };
    let client = client(&server).connector(server.connector()).build();
    let mut request = Request::builder().extension("mine").body(Body::empty()).unwrap();
    request.set_url_verbatim("http://a.test/a/../{b}").unwrap();
    ServiceBuilder::new().retries().map_request(show).service(client).oneshot(request).await.unwrap();
    assert_eq!(sent(&server, "*", "x-mark"), ["mine"; 3]);
    assert!(server.requests().iter().all(|request| request.target() == "/a/../{b}"));
}
