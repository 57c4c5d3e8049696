use tokio::time::sleep;
use tower_crawl_middleware::{
    proxy::{ProxyLayer, ProxyPool},
    robots::RobotsLayer,
};

use crate::support::*;

fn by(proxy: impl serde::Serialize, url: &str) -> Request<Body> {
    get(url).keys(json!({"proxy": proxy}))
}

/// The proxy that each request to a proxy reached.
fn used(server: &Server) -> Vec<String> {
    let to_proxies = server.requests().into_iter().filter(|request| request.is_to_proxy());
    to_proxies
        .map(|request| request.listener().trim_start_matches("http://").split('.').next().unwrap().to_owned())
        .collect()
}

/// With the proxies `p0.test` to `p2.test`.
fn three_proxies(layers: Layers) -> (Server, Stack) {
    let server = Server::in_memory();
    (0..3).for_each(|n| server.define(&format!("p{n}.test"), Host::proxy()));
    server.route("*", "ok");
    let stack = layers.in_memory(&server);
    (server, stack)
}

fn pooled(pool: impl FnOnce(ProxyPool) -> ProxyPool) -> Layers {
    let pool = pool(ProxyPool::new(["p0.test:3128", "http://p1.test:3128", " u:pw@p2.test:3128 "]).unwrap());
    Layers { proxy: ProxyLayer::new().pool(pool), ..Layers::default() }
}

fn environment(variables: &'static [(&str, &str)]) -> Layers {
    let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Layers { proxy: ProxyLayer::from_variables(lookup), ..Layers::default() }
}

#[tokio::test]
async fn a_proxys_credentials_and_headers_reach_the_proxy_alone() {
    let (server, stack) = on_sockets();
    let proxy = server.listen(Host::proxy().password("us@er", "p:/w")).addr();
    server.route("*", "ok");
    for host in [Host::https(), Host::https().http2(), Host::http()] {
        server.clear_record();
        let url = server.listen(host).url("/page?q");
        let request = by(format!("http://us%40er:p%3A%2Fw@{proxy}"), &url)
            .keys(json!({"proxy_headers": {"X-Country": "de"}}));
        let outcome = stack.send(request.header("x-page", "1")).await;
        assert_eq!((outcome.text(), outcome.key("proxy")), ("ok".into(), json!(format!("http://{proxy}"))));
        let [outer, inner] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
        outer.assert_header("x-country", "de");
        inner.assert_no_header("proxy-authorization");
        if url.starts_with("https") {
            assert_eq!(
                (outer.method(), outer.header("x-page"), inner.header("x-country")),
                ("CONNECT", None, None)
            );
        } else {
            assert_eq!(outer.target(), url);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_given_proxy_authorization_goes_to_its_own_proxy_only() {
    let (server, stack) = three_proxies(Layers::default());
    let given = |request: Request<Body>| request.header("proxy-authorization", "Bearer t");
    stack.send(given(by("p0.test:3128", "https://a.test/"))).await.unwrap();
    stack.send(given(get("http://a.test/"))).await.unwrap();
    let headers: Vec<_> =
        server.requests().iter().map(|it| it.header("proxy-authorization").is_some()).collect();
    assert_eq!(headers, [true, false, false]);
}

#[tokio::test]
async fn socks5_is_given_the_hosts_name_and_the_login() {
    let (server, stack) = on_sockets();
    let socks = server.listen(Host::socks5().password("u", "pw")).addr();
    server.route("*", "ok");
    for url in ["http://only-the-proxy-knows.test/", "https://only-the-proxy-knows.test/", &server.url("/")] {
        assert_eq!(stack.send(by(format!("socks5://u:pw@{socks}"), url)).await.text(), "ok");
    }
    assert!(
        server
            .received("/")
            .iter()
            .all(|it| it.target() == "/" && it.header("proxy-authorization").is_none())
    );
    assert_eq!(
        stack.send(by(format!("socks5h://u:no@{socks}"), &server.url("/"))).await.kind(),
        ErrorKind::Proxy
    );
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_fails_is_an_error_and_never_a_direct_request() {
    let (server, stack) = three_proxies(Layers::default());
    server.define("down.test", Host::refusing());
    server.define("locked.test", Host::proxy().password("u", "pw"));
    for (proxy, url, kind) in [
        ("down.test:1", "http://a.test/", ErrorKind::Connect),
        ("u@locked.test:1", "https://a.test/", ErrorKind::Proxy),
        ("locked.test:1", "http://a.test/", ErrorKind::HttpStatus),
        ("ftp://p0.test", "http://a.test/", ErrorKind::InvalidRequest),
        ("http://u:1/2@p0.test", "http://a.test/", ErrorKind::InvalidRequest),
        ("http://", "http://a.test/", ErrorKind::InvalidRequest),
    ] {
        assert_eq!(stack.send(by(proxy, url)).await.kind(), kind, "{proxy}");
    }
    let injected = by("p0.test:1", "https://a.test/").keys(json!({"proxy_headers": {"A": "b\r\nC: d"}}));
    assert!(stack.send(injected).await.message().contains("proxy_headers"));
    server.assert_received("/", 0);
}

#[tokio::test(start_paused = true)]
async fn each_hop_chooses_its_proxy_and_credentials_from_the_environment_anew() {
    let (server, stack) = three_proxies(environment(&[
        ("http_proxy", "http://plain:pw@p0.test:3128"),
        ("HTTPS_PROXY", "p1.test:3128"),
        ("no_proxy", "localhost, .inside.test"),
    ]));
    server.route("/1", Reply::redirect(302, "https://a.test/2"));
    server.route("/2", Reply::redirect(302, "http://www.inside.test/3"));
    let outcome = stack.get("http://a.test/1").await;
    assert_eq!((outcome.text(), outcome.key("proxy")), ("ok".into(), json!(null)));
    stack.send(by((), "http://a.test/")).await.unwrap();
    stack.send(by("p2.test:3128", "http://www.inside.test/")).await.unwrap();
    assert_eq!(used(&server), ["p0", "p1", "p2"]);
    assert_eq!(server.requests().iter().filter(|request| request.proxy_auth().is_some()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn connections_are_never_shared_between_proxies_or_logins() {
    let (server, stack) = three_proxies(Layers::default());
    server.define("a.test", Host::https().http2());
    for proxy in
        [json!("p0.test:1"), json!("p1.test:1"), json!(null), json!("u:pw@p0.test:1"), json!("p0.test:1")]
    {
        stack.send(by(proxy, "https://a.test/")).await.unwrap();
    }
    let connections: Vec<_> = server.received("/").iter().map(|request| request.connection()).collect();
    assert!(
        connections[..4].is_sorted_by(|a, b| a < b) && connections[4] == connections[0],
        "{connections:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_a_named_proxys_login_and_takes_a_new_connection() {
    let (server, stack) = three_proxies(Layers::default());
    server.route("/", Reply::text("captcha").then("page"));
    assert_eq!(stack.send(by("u:pw@p0.test:1", "https://a.test/")).await.text(), "page");
    assert!(
        server
            .assert_received("CONNECT *", 2)
            .iter()
            .all(|it| it.proxy_auth() == Some(("u".into(), "pw".into())))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_takes_turns_and_nothing_goes_direct() {
    let (server, stack) = three_proxies(Layers { robots: Some(RobotsLayer::new()), ..pooled(|pool| pool) });
    for _ in 0..4 {
        stack.get("http://a.test/").await.unwrap();
    }
    assert_eq!(used(&server), ["p0", "p1", "p2", "p0", "p1"]);
    assert_eq!(server.requests()[0].target(), "http://a.test/robots.txt");
    assert_eq!(stack.send(by((), "http://a.test/")).await.kind(), ErrorKind::InvalidRequest);
    assert_eq!(server.request_count(), 10);
    assert!(ProxyPool::new([""; 0]).is_err());
}

#[tokio::test(start_paused = true)]
async fn robots_txt_takes_the_route_of_the_request_that_needs_it() {
    let (server, stack) = three_proxies(Layers { robots: Some(RobotsLayer::new()), ..Layers::default() });
    stack.send(by("u:pw@p1.test:1", "http://a.test/")).await.unwrap();
    assert_eq!(used(&server), ["p1", "p1"]);
    assert!(server.requests()[0].proxy_auth().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_a_block_page_rests_that_proxy_for_that_host() {
    for failure in [Reply::text("captcha"), Reply::status(429), Reply::hang_up()] {
        let (server, stack) = three_proxies(pooled(|pool| pool.rest(seconds(60))));
        server.route("/first", failure.then("page"));
        assert_eq!(stack.get("http://a.test/first").await.text(), "page");
        for url in ["http://a.test/", "http://a.test/", "http://b.test/", "http://b.test/"] {
            stack.get(url).await.unwrap();
        }
        sleep(seconds(60)).await;
        stack.all((0..3).map(|_| get("http://a.test/"))).await;
        let mut used = used(&server);
        used[6..].sort();
        assert_eq!(used, ["p0", "p1", "p2", "p1", "p2", "p0", "p0", "p1", "p2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pinned_jar_keeps_its_proxy_unless_that_rests() {
    let (server, stack) = three_proxies(pooled(|pool| pool.pin_jars(true)));
    server.route("/blocked", Reply::text("captcha").then("page"));
    for (jar, path) in [(1, ""), (2, ""), (1, ""), (2, ""), (1, "blocked"), (1, "")] {
        stack.send(get(format!("http://a.test/{path}")).keys(json!({"cookiejar": jar}))).await.unwrap();
    }
    assert_eq!(used(&server), ["p1", "p2", "p1", "p2", "p1", "p2", "p2"]);
}

#[tokio::test(start_paused = true)]
async fn a_login_is_sent_in_latin_1_unless_utf_8_is_asked_for() {
    for (utf8, expected) in [(false, "Basic 6Tpw"), (true, "Basic w6k6cA==")] {
        let proxy = ProxyLayer::new().utf8_credentials(utf8);
        let (server, stack) = three_proxies(Layers { proxy, ..Layers::default() });
        stack.send(by("é:p@p0.test:1", "https://a.test/")).await.unwrap();
        assert_eq!(sent(&server, "CONNECT *", "proxy-authorization"), [expected]);
    }
}
