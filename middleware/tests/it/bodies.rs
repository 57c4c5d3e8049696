//! Bodies that are cut, huge or slow, bodies in files, and local URLs.

use tokio::time::Instant;
use tower_crawl_middleware::{Url, read_body::BodyFile, size_limit::DownloadMaxSize};
use tower_crawl_testserver::{Coding, Framing};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_cut_body_is_retried_and_then_an_error_unless_asked_for() {
    let whole = || Reply::text("0123456789");
    for cut in [whole().hang_up_after(4), whole().chunked().hang_up_after(4)] {
        let (server, stack) = in_memory();
        server.route("/always", cut.clone()).expect(4);
        server.route("/once", cut.then(whole()));
        assert_eq!(stack.get("http://a.test/once").await.text(), "0123456789");
        assert_eq!(stack.get("http://a.test/always").await.kind(), ErrorKind::DataLoss);
        let partial =
            stack.send(get("http://a.test/always").keys(json!({"download_fail_on_dataloss": false}))).await;
        assert_eq!((partial.text(), partial.key("download_flags")), ("0123".into(), json!(["data_loss"])));
    }
}

#[tokio::test]
async fn a_reset_within_a_body_is_data_loss_whatever_the_framing() {
    for host in [Host::http(), Host::https(), Host::https().http2()] {
        for framing in [Framing::Length, Framing::Chunked, Framing::Close] {
            let server = Server::start_with(host.clone());
            let pause = std::time::Duration::from_millis(20);
            server.route("/", Reply::text("0123456789").framing(framing).trickle(2, pause).reset_after(4));
            let outcome = Layers::default()
                .on_sockets(&server)
                .send(get(server.url("/")).keys(json!({"dont_retry": true})))
                .await;
            assert!(matches!(outcome.kind(), ErrorKind::DataLoss | ErrorKind::ConnectionLost), "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_body_is_stopped_whether_or_not_it_declares_its_length() {
    let (server, stack) = in_memory();
    server.route("/declared", Reply::ok().body([0; 1024]).repeat((1 << 20) + 1)).expect(1);
    server.route("/endless", Reply::ok().body([0; 1024]).endless()).expect(1);
    server.route("/exact", Reply::ok().body([0; 1024]).repeat(100).chunked());
    assert!(stack.get("http://a.test/declared").await.message().contains("declared size"));
    let limited = |path| {
        let keys = json!({"download_maxsize": 102_400, "download_fail_on_dataloss": false});
        stack.send(get(format!("http://a.test/{path}")).keys(keys))
    };
    assert_eq!(limited("endless").await.kind(), ErrorKind::TooLarge);
    assert_eq!(limited("exact").await.text().len(), 102_400);
}

#[tokio::test(start_paused = true)]
async fn a_large_body_is_warned_of_once() {
    let (log, (server, stack)) = (Log::capture(), in_memory());
    server.route("/", Reply::text("x").repeat(500).trickle(100, seconds(1)));
    stack.send(get("http://a.test/").keys(json!({"download_warnsize": 100}))).await.unwrap();
    assert_eq!(log.text().matches("over the download_warnsize").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_connecting_the_head_and_the_body() {
    let (server, stack) = in_memory();
    server.define("silent.test", Host::silent());
    server.route("/head", Reply::stall());
    server.route("/stall", Reply::text("0123456789").stall_after(4));
    server.route("/trickle", Reply::text("x").endless().trickle(1, seconds(1)));
    server.route("/sum", Reply::text("xxx").delay(seconds(100)).trickle(1, seconds(50)));
    for url in ["silent.test/", "a.test/head", "a.test/stall", "a.test/trickle", "a.test/sum"] {
        let start = Instant::now();
        let keys = json!({"dont_retry": true, "download_fail_on_dataloss": false});
        assert_eq!(stack.send(get(format!("https://{url}")).keys(keys)).await.kind(), ErrorKind::Timeout);
        assert_eq!(start.elapsed().as_secs(), 180, "{url}");
    }
    assert_eq!(stack.send(get("http://a.test/sum").keys(json!({"download_timeout": 0}))).await.text(), "xxx");
}

#[tokio::test]
async fn a_body_file_appears_only_when_it_is_whole() {
    let (folder, (server, stack)) = (tempfile::tempdir().unwrap(), on_sockets());
    let file = folder.path().join("new/file.bin");
    let whole = || Reply::text("0123456789").repeat(100_000);
    server.route("/moved", Reply::redirect(302, "/flaky").body("moved"));
    server.route("/flaky", whole().hang_up_after(500_000).then(whole().compress(Coding::Gzip)));
    server.route("/cut", whole().hang_up_after(500_000));
    server.route("/missing", Reply::status(404).body("no such thing"));
    let save = |path| get(server.url(path)).with(BodyFile, &file);

    assert_eq!(stack.send(save("/moved")).await.text(), "");
    assert_eq!(stack.send(save("/cut")).await.kind(), ErrorKind::DataLoss);
    assert_eq!(
        stack.send(save("/flaky").with(DownloadMaxSize, 999_999u64)).await.kind(),
        ErrorKind::TooLarge
    );
    assert_eq!(stack.send(save("/missing")).await.unwrap_err().response().unwrap().body(), "no such thing");
    assert!(std::fs::read_to_string(&file).unwrap() == "0123456789".repeat(100_000));
    assert_eq!(std::fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);

    let unwritable = stack.send(get(server.url("/flaky")).with(BodyFile, file.join("below"))).await;
    assert!(unwritable.kind() == ErrorKind::Io && unwritable.message().contains("file.bin"));
}

#[tokio::test]
async fn local_urls_are_read_and_their_failures_are_not_retried() {
    let (folder, (_server, stack)) = (tempfile::tempdir().unwrap(), on_sockets());
    let url = |name| Url::from_file_path(folder.path().join(name)).unwrap();
    std::fs::write(folder.path().join("a b.html"), "héllo").unwrap();
    let page = stack.get(url("a b.html")).await.unwrap();
    assert_eq!((&*page.body().text(), page.url()), ("héllo", Some(&url("a b.html"))));
    assert_eq!(page.headers()["content-type"], "text/html");
    assert_eq!(stack.get("data:,hello%20world").await.text(), "hello world");
    assert_eq!(stack.get("data:text/html;base64,PHA+aGk8L3A+").await.text(), "<p>hi</p>");
    for (url, kind) in [
        (url("missing").as_str(), ErrorKind::Io),
        (url("").as_str(), ErrorKind::Io),
        ("data:;base64,!", ErrorKind::InvalidRequest),
        ("gopher://a.test/", ErrorKind::UnsupportedScheme),
        ("mailto:someone@a.test", ErrorKind::UnsupportedScheme),
    ] {
        let outcome = stack.get(url).await;
        assert_eq!((outcome.kind(), outcome.key("retry_times")), (kind, json!(null)), "{url}");
    }
}
