//! Where a page may lead, and what may be printed.

use tower_crawl_middleware::{
    Url,
    auth::AuthLayer,
    cache::CacheLayer,
    cookies::CookiesLayer,
    default_headers::DefaultHeadersLayer,
    proxy::{ProxyLayer, ProxyPool},
    robots::RobotsLayer,
};

use crate::support::*;

#[tokio::test]
async fn a_remote_page_never_leads_to_a_local_url() {
    let (file, server) = (tempfile::NamedTempFile::new().unwrap(), Server::start());
    let stack = Layers { cache: Some(CacheLayer::new()), ..Layers::default() }.on_sockets(&server);
    server.route("/", "ok");
    let (remote, local) = (stack.get(server.url("/")).await.unwrap(), stack.get("data:,x").await.unwrap());
    for url in [Url::from_file_path(file.path()).unwrap().as_str(), "data:,x"] {
        assert!(stack.send(get(url).linked_from(&local)).await.is_ok());
        assert_eq!(stack.send(get(url).linked_from(&remote)).await.kind(), ErrorKind::UnsupportedScheme);
    }
}

/// `public` is on 127.0.0.2, which the client is told is public; the server's own socket is private.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_public_page_never_leads_to_a_private_address() {
    let server = Server::start();
    let (public, proxy) = (server.listen(Host::http().ip([127, 0, 0, 2])), server.listen(Host::proxy()));
    let client = || client(&server).public_addresses(|ip| ip.to_string() == "127.0.0.2");
    let stack = Layers { cache: Some(CacheLayer::new()), ..Layers::default() }.over(client());
    server.route("/go", |request: &tower_crawl_testserver::Request| {
        Reply::redirect(302, &*request.param("to").unwrap())
    });
    server.route("*", "ok");
    let port = server.addr().port();
    // The user's own request leaves an idle connection and a cache entry behind.
    let private_page = stack.get(server.url("/inside")).await.unwrap();
    stack.get(format!("http://localhost:{port}/inside")).await.unwrap();
    // The second time, the public page comes from the cache.
    for host in
        ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:127.0.0.1]"].repeat(2)
    {
        let outcome = stack.get(public.url(&format!("/go?to=http://{host}:{port}/inside"))).await;
        assert_eq!(
            (outcome.kind(), outcome.key("retry_times")),
            (ErrorKind::ForbiddenAddress, json!(null)),
            "{host}"
        );
    }
    let page = stack.get(public.url("/")).await.unwrap();
    let proxied = |url| get(url).linked_from(&page).keys(json!({"proxy": proxy.to_string()}));
    assert_eq!(stack.send(proxied(server.url("/inside"))).await.kind(), ErrorKind::ForbiddenAddress);
    server.assert_received("/inside", 2);

    assert_eq!(stack.send(proxied(public.url("/other"))).await.text(), "ok");
    assert_eq!(
        stack.send(get(format!("http://localhost:{port}/")).linked_from(&private_page)).await.text(),
        "ok"
    );
    let and_back =
        server.url(&format!("/go?to={}", public.url(&format!("/go?to={}", server.url("/seeded")))));
    assert_eq!(stack.get(and_back).await.text(), "ok");
    let trusting = Layers::default().over(client().trust_hosts(|host| host == "127.0.0.1"));
    assert_eq!(trusting.send(get(server.url("/")).linked_from(&page)).await.text(), "ok");
}

#[tokio::test(start_paused = true)]
async fn no_password_reaches_a_log_an_error_or_debug_output() {
    let (log, server) = (Log::capture(), Server::in_memory());
    server.define("proxy.test", Host::proxy());
    server.define("socks.test", Host::socks5().password("u", "other"));
    server.define("down.test", Host::refusing());
    server.route("/robots.txt", 404);
    server.route("/hop", Reply::redirect(302, "/busy").header("Set-Cookie", "id=hunter2"));
    server.route("/busy", 503);
    server.route("/big", Reply::text("x").repeat(100));
    server.route("/stall", Reply::stall());
    let (auth, cookies) = (AuthLayer::basic("u", "hunter2"), CookiesLayer::new());
    let headers = DefaultHeadersLayer::new().header("x-api-key".parse().unwrap(), "hunter2".parse().unwrap());
    let proxy = ProxyLayer::new().pool(ProxyPool::new(["u:hunter2@proxy.test:1"]).unwrap());
    let mut shown = format!(
        "{auth:?} {headers:?} {proxy:?} {:?}",
        ProxyLayer::from_variables(|_| Some("u:hunter2@p".into()))
    );
    let layers = Layers { auth, cookies: cookies.clone(), headers, proxy, ..Layers::default() };
    let stack = Layers { robots: Some(RobotsLayer::new()), cache: Some(CacheLayer::new()), ..layers }
        .in_memory(&server);

    for keys in [
        json!({"download_warnsize": 1, "proxy_headers": {"X-Key": "hunter2"}, "cookies": {"a": "hunter2"}}),
        json!({"download_maxsize": 1, "http_user": "u", "http_pass": "hunter2"}),
        json!({"proxy": "socks5://u:hunter2@socks.test:1"}),
        json!({"proxy": "u:hunter2@down.test:1"}),
        json!({"proxy": "http://u:hunter2/x@proxy.test:1"}),
        json!({"proxy": "http://u:hunter2://x@proxy.test:1"}),
        json!({"proxy": "u:hunter2://x@proxy.test:1"}),
        json!({"proxy": ["u:hunter2@proxy.test:1"]}),
        json!({"http_pass": ["hunter2"], "ftp_password": "hunter2"}),
        json!({"cookies": {"a": "hunter2;"}}),
    ] {
        for path in ["a.test/hop", "a.test/big", "a.test/stall", "down.test/"] {
            let mut request = get(format!("https://u:hunter2@{path}")).keys(keys.clone());
            let meta = request.meta().share();
            shown += &format!("{request:?} {meta:?}");
            let outcome = stack.send(request.header("x-auth-token", "hunter2")).await;
            shown += &format!("{outcome:?} {meta:?} {:?}\n", outcome.as_ref().err().map(Error::url));
        }
    }
    for url in ["http://u:hunter2@[bad", "http://u:hunter2#@a.test/", "http://u:hunter2@{a}.test/"] {
        shown += &format!("{:?}", tower_crawl_middleware::get(url).unwrap_err());
    }
    shown += &format!("{cookies:?}{}", log.text());
    assert!(shown.contains("redirecting") && shown.contains("gave up") && shown.contains("***"));
    // The second is `u:hunter2` in base64.
    let leaks: Vec<_> =
        shown.lines().filter(|line| line.contains("hunter2") || line.contains("dTpodW50ZXIy")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}
