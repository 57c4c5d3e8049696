use std::time::Duration;

use tower_crawl_middleware::cache::{CacheLayer, Policy};

use crate::support::*;

const PAGE: &str = "http://a.test/page";

fn with(cache: CacheLayer) -> (Server, Stack) {
    let server = Server::in_memory();
    let stack = Layers { cache: Some(cache), ..Layers::default() }.in_memory(&server);
    (server, stack)
}

fn rfc() -> CacheLayer {
    CacheLayer::new().policy(Policy::Rfc)
}

/// Answers 1, 2, 3 and so on, with these headers.
fn counting(headers: &[(&str, &str)]) -> Vec<Reply> {
    let reply = |n: u8| {
        headers.iter().fold(Reply::text(n.to_string()), |reply, (name, value)| reply.header(name, value))
    };
    (1..40).map(reply).collect()
}

fn counts<const N: usize>(stack: &Stack, names: [&str; N]) -> [u64; N] {
    names.map(|name| stack.count(&format!("httpcache/{name}")))
}

#[tokio::test(start_paused = true)]
async fn a_hit_is_the_stored_response_and_waits_for_no_slot() {
    let server = Server::in_memory();
    server.route("/page", counting(&[("Cache-Control", "no-store"), ("X-Kept", "a"), ("X-Kept", "b")]));
    let slots = tower_crawl_middleware::slot::SlotLayer::new().delay(seconds(100));
    let stack = Layers { cache: Some(CacheLayer::new()), slots, ..Layers::default() }.in_memory(&server);
    let (first, start) = (stack.get("http://a.test/page?a=1&b=2").await, tokio::time::Instant::now());
    let hit = stack.get("http://a.test/page?b=2&a=1#part").await;
    assert_eq!((hit.text(), start.elapsed()), ("1".into(), Duration::ZERO));
    assert!(first.key("cache_timestamp").is_null() && hit.key("cache_timestamp").as_f64().unwrap() > 1.6e9);
    assert!(hit.key("download_latency").is_null());
    let (first, hit) = (first.unwrap(), hit.unwrap());
    assert_eq!(
        (hit.headers(), hit.url().unwrap().as_str()),
        (first.headers(), "http://a.test/page?b=2&a=1#part")
    );
    assert_eq!(counts(&stack, ["miss", "firsthand", "store", "hit"]), [1; 4]);
}

#[tokio::test(start_paused = true)]
async fn whoever_or_whatever_differs_gets_an_entry_of_their_own() {
    let (server, stack) = with(CacheLayer::new());
    server.route("/page", counting(&[]));
    let requests = || {
        [
            get(PAGE),
            get("https://a.test/page"),
            get(PAGE).sending(Method::POST, "x"),
            get(PAGE).sending(Method::POST, "y"),
            get(PAGE).sending(Method::PUT, "y"),
            get(PAGE).keys(json!({"http_user": "one"})),
            get(PAGE).keys(json!({"http_user": "two"})),
            get("http://three:pw@a.test/page"),
            get(PAGE).header("x-api-key", "k"),
            get(PAGE).header("cookie", "id=1"),
            get(PAGE).header("range", "bytes=0-0"),
            get(PAGE).header("host", "b.test"),
            get(PAGE).keys(json!({"cookiejar": 1})),
        ]
    };
    for (n, request) in requests().into_iter().enumerate().chain(requests().into_iter().enumerate()) {
        assert_eq!(stack.send(request).await.text(), (n + 1).to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn cookies_can_be_left_out_of_the_key_but_the_jar_cannot() {
    let (server, stack) = with(CacheLayer::new().ignore_cookies(true));
    server.route("/page", counting(&[("Set-Cookie", "id=1"), ("Vary", "Cookie")]));
    assert_eq!([stack.get(PAGE).await.text(), stack.get(PAGE).await.text()], ["1", "1"]);
    assert_eq!(stack.send(get(PAGE).keys(json!({"cookiejar": 1}))).await.text(), "2");
}

#[tokio::test(start_paused = true)]
async fn each_variant_is_kept() {
    let (server, stack) = with(CacheLayer::new());
    server.route("/page", counting(&[("Vary", "Accept-Encoding, X-LANGUAGE,, not a name")]));
    for (language, expected) in [("de", "1"), ("fr", "2"), ("it", "3"), ("fr", "2"), ("de", "1"), ("it", "3")]
    {
        assert_eq!(stack.send(get(PAGE).header("x-language", language)).await.text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn dont_cache_neither_reads_nor_writes() {
    let (server, stack) = with(CacheLayer::new());
    server.route("/page", counting(&[]));
    for (dont, expected) in [(true, "1"), (false, "2"), (true, "3"), (false, "2")] {
        assert_eq!(stack.send(get(PAGE).keys(json!({"dont_cache": dont}))).await.text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ignored_scheme_passes_the_cache_by() {
    let (server, stack) = with(CacheLayer::new().ignore_schemes(["HTTP"]));
    server.route("/page", counting(&[]));
    for (scheme, expected) in [("http", "1"), ("http", "2"), ("https", "3"), ("https", "3")] {
        assert_eq!(stack.get(format!("{scheme}://a.test/page")).await.text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_doubtful_is_kept() {
    let bad_trailer = Reply::text("x")
        .compress(tower_crawl_testserver::Coding::Gzip)
        .edit_body(|body| body.truncate(body.len() - 1));
    for first in [
        Reply::status(503),
        Reply::status(304),
        Reply::status(403),
        Reply::text("captcha"),
        Reply::text("cut").hang_up_after(1),
        bad_trailer,
    ] {
        let (server, stack) = with(CacheLayer::new().ignore_http_codes([403]));
        server.route("/page", first.then("sound"));
        drop(
            stack.send(get(PAGE).keys(json!({"dont_retry": true, "download_fail_on_dataloss": false}))).await,
        );
        let second = stack.get(PAGE).await;
        assert_eq!((second.text(), stack.count("httpcache/hit")), ("sound".into(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_hop_leaves_the_redirect_before_it_in_the_cache() {
    let (server, stack) = with(CacheLayer::new());
    server.route("/old", Reply::redirect(302, "/page")).expect(1);
    server.route("/page", Reply::hang_up().times(2).then("captcha").then("page"));
    for _ in 0..2 {
        assert_eq!(
            stack.send(get("http://a.test/old").keys(json!({"max_retry_times": 5}))).await.text(),
            "page"
        );
    }
}

#[tokio::test]
async fn a_body_file_passes_the_cache_by() {
    let (folder, (server, stack)) = (tempfile::tempdir().unwrap(), with(CacheLayer::new()));
    server.route("/page", counting(&[]));
    let file = folder.path().join("page");
    for (saved, expected) in [("1", "2"), ("3", "2")] {
        stack.send(get(PAGE).keys(json!({"body_file": file}))).await.unwrap();
        assert_eq!(
            (&*std::fs::read_to_string(&file).unwrap(), &*stack.get(PAGE).await.text()),
            (saved, expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn old_entries_expire_and_make_way() {
    let (server, stack) = with(CacheLayer::new().expiration(Duration::from_millis(1)));
    server.route("/page", counting(&[]));
    stack.get(PAGE).await.unwrap();
    std::thread::sleep(Duration::from_millis(5));
    assert_eq!(stack.get(PAGE).await.text(), "2");

    let (server, stack) = with(CacheLayer::in_memory(2500));
    server.route("*", Reply::text("x").repeat(1000));
    for path in ["a", "b", "c", "b", "c", "a"] {
        stack.get(format!("http://a.test/{path}")).await.unwrap();
    }
    server.assert_order(["/a", "/b", "/c", "/a"]);
}

#[tokio::test(start_paused = true)]
async fn under_the_rfc_headers_decide_what_is_fresh() {
    let (hour, control) = (("Cache-Control", "Max-Age=\"3600\""), |value| ("Cache-Control", value));
    let long_ago = "Thu, 01 Jan 2015 00:00:00 GMT";
    for (cache, headers, asked, fresh) in [
        (rfc(), &[hour][..], "", true),
        (rfc(), &[("Expires", "Thu, 01 Jan 2099 00:00:00 GMT")], "", true),
        (rfc(), &[("Last-Modified", long_ago)], "", true),
        (rfc(), &[], "", false),
        (rfc(), &[("Expires", "0"), ("Last-Modified", long_ago)], "", false),
        (rfc(), &[hour, control("no-store")], "", false),
        (rfc(), &[hour, control("no-cache")], "", false),
        (rfc(), &[hour, ("Age", "4000")], "", false),
        (rfc(), &[hour, ("Date", long_ago)], "", false),
        (rfc(), &[hour, ("Vary", "*")], "", false),
        (rfc(), &[hour], "no-cache", false),
        (rfc(), &[hour], "no-store", false),
        (rfc(), &[hour], "max-age=0", false),
        (rfc(), &[control("max-age=0")], "max-stale=60", true),
        (rfc(), &[control("max-age=0, must-revalidate")], "max-stale", false),
        (rfc(), &[], "max-stale", false),
        (rfc().always_store(true), &[], "max-stale", true),
        (rfc().ignore_response_cache_controls(["no-store"]), &[hour, control("no-store")], "", true),
    ] {
        let (server, stack) = with(cache);
        server.route("/page", counting(headers));
        stack.get(PAGE).await.unwrap();
        let second = stack.send(get(PAGE).header("cache-control", asked)).await;
        assert_eq!(second.text() == "1", fresh, "{headers:?} {asked}");
    }
    let (server, stack) = with(rfc());
    server.route("/301", Reply::redirect(301, "/302")).expect(1);
    server.route("/302", Reply::redirect(302, "/page")).expect(2);
    server.route("/page", "ok");
    stack.get("http://a.test/301").await.and(stack.get("http://a.test/301").await).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_is_revalidated() {
    let (server, stack) = with(rfc());
    let version = |n: &str, control| Reply::text(n).header("ETag", n).header("Cache-Control", control);
    let unchanged = Reply::status(304).header("X-New", "yes").header("Content-Length", "0");
    server.route("/page", [version("1", "max-age=0"), unchanged, version("2", "max-age=60")]);
    let mut seen = Vec::new();
    for _ in 0..4 {
        let outcome = stack.get(PAGE).await;
        let headers = outcome.as_ref().unwrap().headers();
        assert_eq!(headers["content-length"], "1");
        seen.push((
            outcome.text(),
            outcome.key("cache_timestamp").is_number(),
            headers.contains_key("x-new"),
        ));
    }
    let expected = [("1", false, false), ("1", true, true), ("2", false, false), ("2", true, false)];
    assert_eq!(seen, expected.map(|(text, cached, new)| (text.to_owned(), cached, new)));
    assert_eq!(sent(&server, "/page", "if-none-match"), ["-", "1", "1"]);
    assert_eq!(
        counts(&stack, ["miss", "hit", "store", "firsthand", "revalidate", "invalidate"]),
        [1, 1, 3, 1, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_304_may_bring_more_headers_than_the_entry_can_take() {
    let (server, stack) = with(rfc());
    let reply = |status: u16, rest| {
        let lines: String = (0..13_000).map(|n| format!("h{status}-{n}: v\r\n")).collect();
        Reply::raw(format!("HTTP/1.1 {status}\r\nETag: 1\r\n{lines}{rest}"))
    };
    server.route("/page", [reply(200, "Content-Length: 2\r\n\r\nok"), reply(304, "\r\n")]).expect(2);
    assert_eq!([stack.get(PAGE).await.text(), stack.get(PAGE).await.text()], ["ok", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_stands_in_for_a_failure_unless_it_must_be_revalidated() {
    for failure in [Reply::status(500), Reply::hang_up()] {
        for control in ["", "must-revalidate"] {
            let (server, stack) = with(rfc());
            server.route(
                "/page",
                Reply::text("1").header("ETag", "1").header("Cache-Control", control).then(failure.clone()),
            );
            stack.get(PAGE).await.unwrap();
            assert_eq!(stack.get(PAGE).await.is_ok(), control.is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_page_does_not_cost_the_entry_that_it_would_replace() {
    let (server, stack) = with(rfc().always_store(true));
    server.route("/page", [Reply::text("1").header("ETag", "1"), Reply::text("captcha"), Reply::status(304)]);
    assert_eq!([stack.get(PAGE).await.text(), stack.get(PAGE).await.text()], ["1", "1"]);
}

#[cfg(feature = "cache-redb")]
#[tokio::test(start_paused = true)]
async fn a_later_run_replays_a_directory_offline() {
    for gzip in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let directory = folder.path().join("cache");
        let cache = CacheLayer::open(&directory).unwrap().gzip(gzip);
        let (server, stack) = with(cache.clone());
        server.route("/old", Reply::redirect(302, "/page"));
        server
            .route("/page", Reply::text("a page ".repeat(9)).compress(tower_crawl_testserver::Coding::Gzip));
        // A response that is still held must not hold the directory.
        let _page = stack.get("http://u:hunter2@a.test/old").await.unwrap();
        cache.flush().unwrap();
        let refusal = format!("{:#}", CacheLayer::open(&directory).unwrap_err());
        assert!(refusal.contains("another crawl is using it") && refusal.contains("cache"), "{refusal}");
        stack.get(PAGE).await.unwrap();
        drop((cache, stack));

        let file = directory.join("cache.redb");
        #[cfg(unix)]
        for path in [&directory, &file] {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
        }
        let stored = std::fs::read(&file).unwrap();
        let holds = |text: &str| stored.windows(text.len()).any(|window| window == text.as_bytes());
        assert_eq!((holds("hunter2"), holds("a page a page a page")), (false, !gzip));

        let (server, stack) = with(CacheLayer::open(&directory).unwrap().ignore_missing(true));
        assert_eq!(stack.get("http://u:hunter2@a.test/old").await.text(), "a page ".repeat(9));
        assert_eq!(stack.get(PAGE).await.text(), "a page ".repeat(9));
        assert_eq!(stack.get("http://a.test/new").await.kind(), ErrorKind::CacheMiss);
        assert_eq!((counts(&stack, ["hit", "miss", "ignore"]), server.request_count()), ([3, 1, 1], 0));
    }
}

#[cfg(feature = "cache-redb")]
#[tokio::test(start_paused = true)]
async fn a_damaged_entry_is_a_miss_and_a_damaged_file_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cache.redb");
    for page in ["the first page", "the second page"] {
        let (server, stack) = with(CacheLayer::open(folder.path()).unwrap());
        server.route("/page", page);
        assert_eq!(stack.get(PAGE).await.text(), page);
        assert_eq!(stack.count("httpcache/retrieve_error"), u64::from(page.contains("second")));
        drop(stack);
        let mut stored = std::fs::read(&file).unwrap();
        while let Some(at) = stored.windows(5).position(|window| window == b"first") {
            stored[at] = b'w';
        }
        std::fs::write(&file, stored).unwrap();
    }
    std::fs::write(&file, "something else entirely".repeat(100)).unwrap();
    assert_eq!(CacheLayer::open(folder.path()).unwrap_err().kind(), ErrorKind::Io);
}

#[cfg(feature = "cache-redb")]
#[tokio::test(start_paused = true)]
async fn a_file_that_is_cut_or_has_a_damaged_block_is_refused_or_misses() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cache.redb");
    let run = async || {
        let (server, stack) = with(CacheLayer::open(folder.path())?);
        server.route("/page", "page");
        assert_eq!(stack.get(PAGE).await.text(), "page");
        Ok::<_, Error>(())
    };
    run().await.unwrap();
    let sound = std::fs::read(&file).unwrap();
    let used = (0..sound.len()).step_by(4096).filter(|at| sound[*at] != 0);
    for at in used {
        let mut damaged = sound.clone();
        damaged[at..at + 4096].fill(0);
        for bytes in [&damaged, &sound[..at]] {
            std::fs::write(&file, bytes).unwrap();
            assert!(run().await.err().is_none_or(|error| error.kind() == ErrorKind::Io));
        }
    }
}
