use http::HeaderValue;
use tower_crawl_middleware::{default_headers::DefaultHeadersLayer, offsite::OffsiteLayer};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn given_credentials_stop_at_another_origin_and_never_return() {
    for (away, keeps_credentials, keeps_cookie) in [
        ("https://a.test/away", true, true),
        ("https://a.test:8443/away", false, true),
        ("http://a.test/away", false, false),
        ("https://www.a.test/away", false, false),
    ] {
        let (server, stack) = in_memory();
        server.route("/start", Reply::redirect(302, away));
        server.route("/away", Reply::redirect(307, "https://a.test/back"));
        server.route("/back", "ok");
        let names = ["authorization", "x-api-key", "x-auth-token", "api_key", "x-csrf-token"];
        let request = get("https://a.test/start").header("cookie", "v").header("x-plain", "v");
        let mut request = names.into_iter().fold(request, |request, name| request.header(name, "v"));
        let mut marked = HeaderValue::from_static("v");
        marked.set_sensitive(true);
        request.headers_mut().insert("x-marked", marked);
        stack.send(request).await.unwrap();
        let expected = |kept| if kept { ["v"; 3] } else { ["v", "-", "-"] };
        for name in names.into_iter().chain(["x-marked"]) {
            assert_eq!(sent(&server, "*", name), expected(keeps_credentials), "{name} by {away}");
        }
        assert_eq!(sent(&server, "*", "cookie"), expected(keeps_cookie), "{away}");
        assert_eq!(sent(&server, "*", "x-plain"), ["v"; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_jar_and_credentials_in_keys_are_judged_on_each_hop() {
    let login = "Basic dTpw";
    for (url, keys, expected) in [
        ("a.test", json!({"http_user": "u", "http_pass": "p"}), [login, "-", login]),
        (
            "a.test",
            json!({"http_user": "u", "http_pass": "p", "http_auth_domain": "b.test"}),
            ["-", login, "-"],
        ),
        ("u:p@a.test", json!({}), [login, "-", "-"]),
    ] {
        let (server, stack) = in_memory();
        server.route("/start", Reply::redirect(302, "https://b.test/away"));
        server.route("/away", Reply::redirect(302, "https://a.test/back"));
        server.route("/back", "ok");
        stack
            .send(get(format!("https://{url}/start")).keys(keys).keys(json!({"cookies": {"id": 1}})))
            .await
            .unwrap();
        assert_eq!(sent(&server, "*", "authorization"), expected);
        assert_eq!(sent(&server, "*", "cookie"), ["id=1", "-", "id=1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_default_credential_goes_only_where_the_user_asked() {
    let server = Server::in_memory();
    server.route("/away", Reply::redirect(302, "https://b.test/"));
    server.route("/", "ok");
    let headers = DefaultHeadersLayer::new().header("x-api-key".parse().unwrap(), "k".parse().unwrap());
    let stack = Layers { headers, ..Layers::default() }.in_memory(&server);
    let page = stack.get("https://a.test/").await.unwrap();
    stack.send(get("https://b.test/").linked_from(&page)).await.unwrap();
    stack.send(get("https://a.test/away").linked_from(&page)).await.unwrap();
    assert_eq!(sent(&server, "*", "x-api-key"), ["k", "-", "k", "-"]);
}

#[tokio::test(start_paused = true)]
async fn the_status_decides_whether_the_method_and_body_survive() {
    for (status, method, then) in [
        (301, "POST", "GET"),
        (302, "POST", "GET"),
        (303, "POST", "GET"),
        (303, "PUT", "GET"),
        (302, "PUT", "PUT"),
        (307, "POST", "POST"),
        (308, "POST", "POST"),
    ] {
        let (server, stack) = in_memory();
        server.route("/old", Reply::redirect(status, "/new"));
        server.route("/new", "ok");
        let request = get("http://a.test/old").sending(method.parse().unwrap(), "data");
        stack.send(request.header("content-type", "a/b").header("content-length", "4")).await.unwrap();
        let hop = server.assert_one("/new");
        let described = hop.headers().filter(|(name, _)| name.starts_with("Content-")).count();
        let expected = if then == "GET" { (then, &b""[..], 0) } else { (then, &b"data"[..], 2) };
        assert_eq!((hop.method(), hop.body(), described), expected, "{status} {method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_location_is_escaped_as_it_came_and_resolved_as_a_browser_would() {
    for (location, expected) in [
        (&b"/caf\xc3\xa9?q=\xc3\xa9"[..], "http://a.test/caf%C3%A9?q=%C3%A9#top"),
        (b"/caf\xe9?q=\xe9", "http://a.test/caf%E9?q=%E9#top"),
        (b"///b.test/x", "http://b.test/x#top"),
        (b"\\\\b.test\\x", "http://b.test/x#top"),
        (b"HTTP://B.TEST:80", "http://b.test/#top"),
        (b"http://b\xc3\xbccher.test/", "http://xn--bcher-kva.test/#top"),
        (b"../a b/./c#own", "http://a.test/a%20b/c#own"),
        (b"/50%?a[]={1}|", "http://a.test/50%?a[]=%7B1%7D%7C#top"),
        (b"/a|b^c[d]{e}`\"", "http://a.test/a|b^c[d]%7Be%7D%60%22#top"),
        (b"/a\tb", "http://a.test/a%09b#top"),
    ] {
        let (server, stack) = in_memory();
        server.route("/dir/old", Reply::redirect(302, location));
        server.route("*", "ok");
        let page = stack.get("http://a.test/dir/old#top").await.expect(expected);
        assert_eq!(page.url().unwrap().as_str().replace("%5E", "^"), expected);
        assert_eq!(server.requests()[1].url().replace("%5E", "^"), expected.split('#').next().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_location_that_is_unusable_or_not_http_is_counted_and_not_followed() {
    let (server, stack) = in_memory();
    let long = format!("/{}", "x".repeat(70_000));
    let locations = [
        "http://[::1/",
        "http://{a}.test/",
        "http://a.test:99999/",
        &long,
        "file:///nothing",
        "data:,x",
        "ftp://a.test/",
        "s3://a.test/key",
        "javascript:go()",
    ];
    for location in locations {
        server.route("/", Reply::redirect(302, location));
        assert_eq!(stack.get("http://a.test/").await.unwrap_err().status().unwrap(), 302);
    }
    assert_eq!((server.request_count(), stack.count("redirect/unusable_location")), (9, 9));
}

#[tokio::test(start_paused = true)]
async fn a_hop_outside_the_allowed_domains_is_refused_before_connecting() {
    let server = Server::in_memory();
    server.route("/out", Reply::status(503).then(Reply::redirect(302, "http://nota.test/")));
    server.route("/in", Reply::redirect(302, "http://WWW.a.test.:81/"));
    server.route("/", "ok");
    let stack =
        Layers { offsite: OffsiteLayer::new([" A.test "]).unwrap(), ..Layers::default() }.in_memory(&server);
    assert_eq!(stack.get("http://a.test/out").await.kind(), ErrorKind::Offsite);
    assert_eq!(
        (server.connections(), stack.count("offsite/filtered"), stack.count("offsite/domains")),
        (1, 1, 1)
    );
    assert_eq!(stack.get("http://a.test/in").await.text(), "ok");
    assert_eq!(stack.send(get("http://a.test/out").keys(json!({"allow_offsite": true}))).await.text(), "ok");
    for bad in ["https://a.test", "a.test:80", "a.test/x", ""] {
        assert!(OffsiteLayer::new([bad]).unwrap_err().to_string().contains("bare host name"));
    }
}

#[tokio::test(start_paused = true)]
async fn endless_redirects_end_at_the_limit_which_a_key_can_only_lower() {
    for (keys, requests) in
        [(json!({}), 21), (json!({"redirect_ttl": 2}), 3), (json!({"redirect_ttl": 99}), 21)]
    {
        let (server, stack) = in_memory();
        server.route("*", |request: &tower_crawl_testserver::Request| {
            Reply::redirect(302, format!("{}x", request.path()))
        });
        assert_eq!(stack.send(get("http://a.test/").keys(keys)).await.kind(), ErrorKind::TooManyRedirects);
        assert_eq!((server.request_count(), stack.count("redirect/max_reached")), (requests, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_sets_a_cookie_and_redirects_to_itself_is_followed() {
    let (server, stack) = in_memory();
    server.route("/gate", Reply::redirect(302, "/gate").header("Set-Cookie", "seen=1"));
    server.route(When::new("/gate").header("cookie", "seen=1"), "inside");
    assert_eq!(stack.get("http://a.test/gate").await.text(), "inside");
}

#[tokio::test(start_paused = true)]
async fn keys_choose_which_statuses_are_followed() {
    let (server, stack) = in_memory();
    server.route("/302", Reply::redirect(302, "/new").body("stayed"));
    server.route("/201", Reply::redirect(201, "/new").body("stayed"));
    server.route("/new", "followed");
    let send = |path, keys| stack.send(get(format!("http://a.test/{path}")).keys(keys));
    assert_eq!(send(302, json!({"dont_redirect": true})).await.kind(), ErrorKind::HttpStatus);
    assert_eq!(send(302, json!({"handle_httpstatus_list": [302]})).await.text(), "stayed");
    assert_eq!(send(302, json!({"redirect_http_codes": [201]})).await.kind(), ErrorKind::HttpStatus);
    assert_eq!(send(201, json!({})).await.text(), "stayed");
    assert_eq!(send(201, json!({"redirect_http_codes": [201]})).await.text(), "followed");
}

#[tokio::test(start_paused = true)]
async fn a_hop_to_another_host_takes_that_hosts_slot_unless_one_was_named() {
    let (server, stack) = in_memory();
    server.route("/old", Reply::redirect(302, "http://b.test/"));
    server.route("/", "ok");
    assert_eq!(stack.get("http://a.test/old").await.key("download_slot"), "b.test");
    let named = get("http://a.test/old").keys(json!({"download_slot": "mine"}));
    assert_eq!(stack.send(named).await.key("download_slot"), "mine");
}
