//! One request's key overrides the layer's default, and leaves its twin alone.

use tower_crawl_middleware::{
    auth::{AuthLayer, HttpAuthDomain, HttpPass, HttpUser},
    bind_address::BindAddress,
    http_error::{HandleHttpStatusAll, HandleHttpStatusList},
    referer::{Policy, ReferrerPolicy},
    size_limit::DownloadMaxSize,
    timeout::DownloadTimeout,
};

use crate::support::*;

#[tokio::test]
async fn a_size_limit_fails_one_request() {
    let (server, stack) = on_sockets();
    server.route("/big", Reply::text("x").repeat(5000)).expect(2);
    assert_eq!(
        stack.send(get(server.url("/big")).with(DownloadMaxSize, 1000u64)).await.kind(),
        ErrorKind::TooLarge
    );
    assert_eq!(stack.get(server.url("/big")).await.text().len(), 5000);
}

#[tokio::test]
async fn handling_every_status_lets_a_404_through() {
    let (server, stack) = on_sockets();
    server.route("/gone", Reply::status(404).body("x")).expect(2);
    assert_eq!(stack.send(get(server.url("/gone")).with(HandleHttpStatusAll, true)).await.text(), "x");
    let error = stack.get(server.url("/gone")).await.unwrap_err();
    assert_eq!((error.kind(), error.status().unwrap().as_u16()), (ErrorKind::HttpStatus, 404));
    assert_eq!(error.response().unwrap().body(), "x");
}

#[tokio::test]
async fn a_listed_status_passes_only_after_the_retries() {
    let (server, stack) = on_sockets();
    server.route("/500", Reply::status(500).body("x")).expect(3);
    server.route("/503", 503).expect(3);
    let send = |path| stack.send(get(server.url(path)).with(HandleHttpStatusList, [500]));
    let (listed, other) = (send("/500").await, send("/503").await);
    assert_eq!((listed.text(), listed.key("retry_times")), ("x".into(), json!(2)));
    assert_eq!((other.kind(), other.key("retry_times")), (ErrorKind::HttpStatus, json!(2)));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_fails_one_request() {
    let (server, stack) = in_memory();
    server.route("/slow", Reply::text("worked").delay(seconds(2)));
    let hasty = stack.send(get("http://a.test/slow").with(DownloadTimeout, 0.3)).await;
    assert_eq!((hasty.kind(), hasty.key("download_timeout")), (ErrorKind::Timeout, json!(0.3)));
    let patient = stack.get("http://a.test/slow").await;
    assert_eq!((patient.text(), patient.key("download_timeout")), ("worked".into(), json!(180.0)));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_request_connects_from_its_own_address_or_not_at_all() {
    let (server, stack) = on_sockets();
    server.route("*", "ok");
    stack.get(server.url("/")).await.unwrap();
    stack.send(get(server.url("/")).with(BindAddress, [127, 0, 0, 7])).await.unwrap();
    stack.send(get(server.url("/")).keys(json!({"bindaddress": ["127.0.0.8", 0]}))).await.unwrap();
    assert_eq!(
        stack.send(get(server.url("/")).with(BindAddress, [192, 0, 2, 1])).await.kind(),
        ErrorKind::Bind
    );
    let clients: Vec<_> = server.requests().iter().map(|request| request.client().ip().to_string()).collect();
    assert_eq!(clients, ["127.0.0.1", "127.0.0.7", "127.0.0.8"]);
}

#[tokio::test(start_paused = true)]
async fn each_referrer_policy_sends_what_the_standard_says() {
    let (server, stack) = in_memory();
    server.route("*", "ok");
    let page = stack.get("https://u:pw@a.test/link?q=1#part").await.unwrap();
    let (all, origin) = ("https://a.test/link?q=1", "https://a.test/");
    for (policy, expected) in [
        (Policy::ScrapyDefault, [all, all, "-"]),
        (Policy::NoReferrer, ["-", "-", "-"]),
        (Policy::NoReferrerWhenDowngrade, [all, all, "-"]),
        (Policy::SameOrigin, [all, "-", "-"]),
        (Policy::Origin, [origin, origin, origin]),
        (Policy::StrictOrigin, [origin, origin, "-"]),
        (Policy::OriginWhenCrossOrigin, [all, origin, origin]),
        (Policy::StrictOriginWhenCrossOrigin, [all, origin, "-"]),
        (Policy::UnsafeUrl, [all, all, all]),
    ] {
        server.clear_record();
        for url in ["https://a.test/", "https://b.test/", "http://a.test/"] {
            stack.send(get(url).linked_from(&page).with(ReferrerPolicy, policy)).await.unwrap();
        }
        assert_eq!(sent(&server, "*", "referer"), expected, "{policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pages_referrer_policy_counts_if_it_is_known() {
    for (header, expected) in [
        ("os.system", "https://a.test/page"),
        ("no-referrer, ORIGIN , later", "https://a.test/"),
        ("", "https://a.test/page"),
    ] {
        let (server, stack) = in_memory();
        server.route("*", Reply::ok().header("Referrer-Policy", header));
        let page = stack.get("https://a.test/page").await.unwrap();
        stack.send(get("https://a.test/next").linked_from(&page)).await.unwrap();
        stack.send(get("http://a.test/next").linked_from(&page)).await.unwrap();
        assert_eq!(sent(&server, "*", "referer")[..2], ["-", expected]);
        assert_eq!(sent(&server, "*", "referer")[2] == "-", !header.contains("ORIGIN"));
    }
}

#[tokio::test]
async fn a_requests_credentials_yield_to_their_domain_and_to_its_own_header() {
    let (server, stack) = on_sockets();
    server.route("*", "ok");
    let alice = || get(server.url("/")).with(HttpUser, "alice").with(HttpPass, "s3cret");
    stack.send(alice()).await.unwrap();
    stack.send(alice().with(HttpAuthDomain, "localhost")).await.unwrap();
    stack.send(alice().header("authorization", "Bearer own")).await.unwrap();
    stack.send(alice().with(HttpAuthDomain, server.addr().to_string())).await.unwrap();
    let basic = "Basic YWxpY2U6czNjcmV0";
    assert_eq!(sent(&server, "*", "authorization"), [basic, "-", "Bearer own", basic]);
}

#[tokio::test(start_paused = true)]
async fn the_layers_credentials_need_the_same_host_and_port() {
    for (domain, url, expected) in [
        ("a.test", "http://a.test:81/", false),
        ("b.test:81", "http://a.test:81/", false),
        ("a.test:81", "http://a.test:81/", true),
        ("A.Test", "http://www.a.test/", true),
        ("a.test:443", "https://a.test/", true),
        ("a.test", "http://nota.test/", false),
        ("a.test", "http://a.test.b.test/", false),
        ("", "http://a.test./", false),
    ] {
        let server = Server::in_memory();
        server.route("*", "ok");
        let layers = Layers { auth: AuthLayer::basic_for(domain, "bob", "pw"), ..Layers::default() };
        layers.in_memory(&server).get(url).await.unwrap();
        assert_eq!(
            sent(&server, "*", "authorization"),
            [if expected { "Basic Ym9iOnB3" } else { "-" }],
            "{url}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_without_a_domain_stay_on_the_first_origin() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let stack = Layers { auth: AuthLayer::basic("bob", "pw"), ..Layers::default() }.in_memory(&server);
    for url in ["data:,seeds", "https://a.test/", "https://b.test/", "http://a.test/", "https://a.test/again"]
    {
        stack.get(url).await.unwrap();
    }
    assert_eq!(sent(&server, "*", "authorization"), ["Basic Ym9iOnB3", "-", "-", "Basic Ym9iOnB3"]);
}

#[tokio::test(start_paused = true)]
async fn a_first_request_with_its_own_login_does_not_leave_the_layers_to_its_redirect() {
    let server = Server::in_memory();
    server.route("/away", Reply::redirect(302, "https://b.test/"));
    server.route("/", "ok");
    let stack = Layers { auth: AuthLayer::basic("bob", "pw"), ..Layers::default() }.in_memory(&server);
    stack.get("https://u:p@a.test/away").await.and(stack.get("https://a.test/").await).unwrap();
    assert_eq!(sent(&server, "*", "authorization"), ["Basic dTpw", "-", "Basic Ym9iOnB3"]);
}

#[tokio::test(start_paused = true)]
async fn credentials_go_everywhere_if_the_user_says_so() {
    let server = Server::in_memory();
    server.route("/", "ok");
    let stack =
        Layers { auth: AuthLayer::basic_everywhere("u", "p"), ..Layers::default() }.in_memory(&server);
    stack.all([get("https://a.test/"), get("http://b.test/")]).await;
    assert_eq!(sent(&server, "*", "authorization"), ["Basic dTpw"; 2]);
}

#[tokio::test]
async fn a_redirect_and_a_retry_leave_their_keys_and_a_link_inherits_none() {
    let (server, stack) = on_sockets();
    server.route("/start", Reply::redirect(302, "/flaky"));
    server.route("/flaky", Reply::status(503).then("ok"));
    server.route("/next", "ok");
    let page = stack.send(get(server.url("/start")).keys(json!({"mine": "x"}))).await.unwrap();
    assert_eq!(page.url().unwrap().as_str(), server.url("/flaky"));
    let mut keys = page.meta().unwrap().printable();
    assert!(keys.remove("download_latency").unwrap().as_f64().unwrap() > 0.0);
    let expected = json!({
        "mine": "x", "download_timeout": 180.0, "download_slot": "127.0.0.1", "retry_times": 1,
        "redirect_times": 1, "redirect_ttl": 19, "redirect_urls": [server.url("/start")], "redirect_reasons": [302],
    });
    assert_eq!(json!(keys), expected);

    let mut link = get(server.url("/next")).linked_from(&page);
    link.meta().inherit(page.meta().unwrap(), &[]);
    let mut names: Vec<_> =
        stack.send(link).await.unwrap().meta().unwrap().printable().keys().cloned().collect();
    names.sort();
    assert_eq!(names, ["download_latency", "download_slot", "download_timeout"]);
    server.assert_order(["/start", "/flaky", "/flaky", "/next"]);
}
