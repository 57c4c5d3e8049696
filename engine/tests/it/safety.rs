//! What a page may not lead the crawl to do.

use tower_crawl::{Crawler, Request, middleware::Client};
use tower_crawl_testserver::{Host, Reply, Server};

use crate::common::{asked, collect, follower, in_memory, links, recorder};

#[tokio::test(start_paused = true)]
async fn credentials_stay_with_the_origin_that_they_were_given_for() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("http://a.example/", links(["/inner", "http://b.example/linked", "/away"]));
    server.route("/away", Reply::html("<meta http-equiv=refresh content='0; url=http://b.example/hop'>"));
    server.route("/hop", Reply::redirect(302, "http://a.example/back"));
    let crawler = in_memory(&server, follower()).start("http://user:s3cret@a.example/", ());
    let (items, _) =
        collect(crawler.set("DEFAULT_REQUEST_HEADERS", r#"{"X-Api-Key": "k", "X-Trace": 7}"#)).await;
    assert!(items.iter().all(|url| !url.to_string().contains("s3cret")));
    for (path, basic, key) in [
        ("/", true, true),
        ("/inner", true, true),
        ("/linked", false, false),
        ("/hop", false, false),
        ("/back", true, false),
    ] {
        let request = server.assert_one(path);
        assert_eq!(
            (request.basic_auth().is_some(), request.header("X-Api-Key").is_some()),
            (basic, key),
            "{path}"
        );
        request.assert_header("X-Trace", "7");
        assert!(!request.raw_text().contains("s3cret"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_password_in_a_link_goes_only_to_that_link_s_origin() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("http://a.example/", links(["http://other:pw@b.example/own"]));
    collect(in_memory(&server, follower()).start("http://user:s3cret@a.example/", ())).await;
    assert_eq!(server.assert_one("/own").basic_auth(), Some(("other".into(), "pw".into())));
}

#[tokio::test(start_paused = true)]
async fn a_redirect_or_refresh_stays_on_site_and_on_http_even_when_unfiltered() {
    let server = Server::in_memory();
    server.route("*", "ok");
    server.route("/moved", Reply::redirect(302, "http://b.example/"));
    server.route("/refresh", Reply::html("<meta http-equiv=refresh content='0; url=data:,hello'>"));
    let starts =
        ["http://a.example/moved", "http://a.example/refresh"].map(|url| Request::get(url, ()).dont_filter());
    let (items, report) =
        collect(in_memory(&server, recorder()).requests(starts).allowed_domains(["a.example"])).await;
    assert_eq!((items, report.stats.count("offsite/filtered")), (vec!["http://a.example/refresh".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_page_that_sets_a_cookie_and_comes_back_by_way_of_another_is_not_lost() {
    let server = Server::in_memory();
    server.route("/page", [Reply::redirect(302, "/gate"), Reply::text("inside")]);
    server.route("/gate", Reply::redirect(302, "/page").header("Set-Cookie", "seen=1"));
    server.route("/loop", Reply::redirect(302, "/loop"));
    let (items, report) = collect(
        in_memory(&server, recorder()).start("http://a.example/page", ()).start("http://a.example/loop", ()),
    )
    .await;
    assert_eq!(items, ["http://a.example/page"]);
    assert_eq!(
        (
            server.received("/loop").len(),
            report.stats.count("request_failed_reasons_count/too_many_redirects")
        ),
        (21, 1)
    );
}

#[tokio::test]
async fn a_public_page_leads_to_a_private_address_only_if_the_user_named_it() {
    let server = Server::start();
    let public = server.listen(Host::http().ip([127, 0, 0, 2]));
    server.route("*", "private");
    server.route(public.url("/"), links([server.url("/admin")]));
    let crawler = || {
        let client =
            Client::builder().public_addresses(|address| address == std::net::IpAddr::from([127, 0, 0, 2]));
        Crawler::new(follower()).client(client).start(public.url("/"), ()).set("HTTPPROXY_ENABLED", false)
    };
    let (_, report) = collect(crawler()).await;
    assert_eq!(report.stats.count("request_failed_reasons_count/forbidden_address"), 1);
    assert!(asked(&server).iter().all(|url| url.contains("127.0.0.2")));

    collect(crawler().allowed_domains(["127.0.0.1", "127.0.0.2"])).await;
    collect(crawler().start(server.url("/seed"), ())).await;
    server.assert_received("/admin", 2);
}

#[tokio::test(start_paused = true)]
async fn pages_that_share_a_gate_are_all_delivered_and_a_shared_target_once() {
    let server = Server::in_memory();
    server.route("/gate", |request: &tower_crawl_testserver::Request| {
        Reply::redirect(302, request.header("Referer").unwrap()).header("Set-Cookie", "seen=1")
    });
    server.route("/p/*", Reply::redirect(302, "/gate").then("inside").per_url());
    server.route("/old/*", Reply::redirect(302, "/new"));
    server.route("/new", "page");
    let starts = (0..20)
        .flat_map(|n| ["p", "old"].map(|kind| Request::get(format!("http://a.example/{kind}/{n}"), ())));
    let (items, report) = collect(in_memory(&server, recorder()).requests(starts)).await;
    assert_eq!((items.len(), report.stats.count("dupefilter/filtered")), (21, 19));
    server.assert_received("/new", 1..=4);
}

#[tokio::test]
async fn a_local_page_does_not_refresh_to_the_web() {
    let server = Server::in_memory();
    let url = "data:text/html,<meta http-equiv=refresh content='0;url=http://a.example/'>";
    let (items, _) = collect(in_memory(&server, recorder()).start(url, ())).await;
    assert_eq!((items.len(), server.request_count()), (1, 0));
}
