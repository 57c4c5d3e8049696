//! Rules and the link extractor.

use serde_json::{Value, json};
use tower_crawl::{
    LinkExtractor, Out, Page, Result, Rule, Spider, Url,
    spider::{Depth, LinkText, RuleIndex},
};
use tower_crawl_testserver::{Reply, Request, Server};

use crate::common::{asked, collect, in_memory, links, paths, recorder};

struct Tagger;

impl Spider for Tagger {
    type Visit = String;
    type Item = Value;

    async fn parse(&self, page: &Page, visit: String, out: &mut Out<String, Value>) -> Result {
        let meta = out.meta();
        out.item(json!([
            page.url().path(),
            visit,
            meta.get(RuleIndex)?,
            meta.get(LinkText)?,
            meta.get(Depth)?
        ]));
        Ok(())
    }
}

fn allow(pattern: &str) -> LinkExtractor {
    LinkExtractor::new().allow(pattern).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_first_rule_takes_a_link_and_a_redirect_is_matched_again() {
    let server = Server::in_memory();
    server.route(
        "/",
        Reply::html("<a href=/product/1#top> Tea <b>pot</b></a><a href=/go>Go</a><a href=/list>List</a>"),
    );
    server.route("/go", Reply::redirect(302, "/product/2"));
    server.route("/list", links(["/product/1", "/photo.JPG"]));
    server.route("/product/*", links(["/never"]));
    let rules = [
        Rule::new(allow("/product/"), "product".into()).follow(false),
        Rule::new(LinkExtractor::new(), "other".into()),
    ];
    let (items, _) =
        collect(in_memory(&server, Tagger).start("http://a.example/", "start".into()).rules(rules)).await;
    let expected = json!([
        ["/", "start", null, null, null],
        ["/list", "other", 1, "List", 1],
        ["/product/1", "product", 0, " Tea pot", 1],
        ["/product/2", "product", 0, "Go", 1],
    ]);
    assert_eq!(json!(items), expected);
    assert_eq!(paths(&server), ["/", "/go", "/list", "/product/1", "/product/2"]);
}

#[test]
fn the_extractor_filters_by_pattern_domain_extension_region_and_nofollow() {
    let html = "<nav><a href=/menu>m</a></nav><main><a href='/p?id=1&utm_source=x&sid=9#f'>1</a><a href='/p?id=1'>again</a>
        <a href=/ad rel='sponsored nofollow'>ad</a><a href=//cdn.b.example/x>cdn</a><a href=/manual.pdf>pdf</a>
        <a href='javascript:go()'>js</a><a href=file:///etc/passwd>file</a></main>";
    let page = Page::from_html(Url::parse("https://a.example/").unwrap(), html);
    let found = |links: LinkExtractor| {
        links
            .extract(&page)
            .iter()
            .map(|url| url.as_str().replace("https://a.example", ""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let new = || LinkExtractor::new().ignore_params(["utm_*", "sid"]);
    assert_eq!(found(new()), "/menu /p?id=1 /ad https://cdn.b.example/x");
    assert_eq!(found(new().obey_nofollow(true).deny("menu").unwrap()), "/p?id=1 https://cdn.b.example/x");
    assert_eq!(found(new().allow_domains(["b.example"]).unwrap()), "https://cdn.b.example/x");
    assert_eq!(
        found(new().deny_domains(["B.example"]).unwrap().restrict_css("main").unwrap()),
        "/p?id=1 /ad"
    );
    assert_eq!(found(new().restrict_xpath("//nav").unwrap()), "/menu");
    assert_eq!(found(allow("manual").deny_extensions(["zip"])), "/manual.pdf");
    assert!(LinkExtractor::new().allow("(").unwrap_err().to_string().contains("unclosed group"));
}

#[tokio::test(start_paused = true)]
async fn links_resolve_against_the_base_or_the_final_url_never_the_seed() {
    let server = Server::in_memory();
    server.route("*", "leaf");
    server.route("http://a.example/", Reply::redirect(301, "http://www.a.example/shop/"));
    server.route("/shop/", links(["a/b", "based"]));
    server.route("/shop/based", Reply::html("<base href='http://img.a.example/v2/'><a href=a/b>x</a>"));
    let crawler = in_memory(&server, recorder())
        .start("http://a.example/", ())
        .rules([Rule::new(LinkExtractor::new(), ())]);
    collect(crawler.set("BREADTH_FIRST", true).set("CONCURRENT_REQUESTS", 1)).await;
    assert_eq!(
        asked(&server)[2..],
        ["http://www.a.example/shop/a/b", "http://www.a.example/shop/based", "http://img.a.example/v2/a/b"]
    );
}

/// Repeated links are refused by a memo before they are resolved. It must change no result.
#[tokio::test(start_paused = true)]
async fn the_link_memo_finds_what_resolving_every_link_finds() {
    const HREFS: [&str; 16] = [
        "x",
        "x/",
        "../x",
        "/x",
        "/y/",
        "?p=1",
        "?p=2#f",
        "",
        "#f",
        "http:?q",
        "http:x",
        "//b.example/x",
        "https://a.example/y/",
        "./",
        "é?é",
        "//off.test/",
    ];
    for seed in 0..8 {
        let crawl = async |memo: bool| {
            let server = Server::in_memory();
            server.route("*", move |request: &Request| {
                let mut random = fastrand::Rng::with_seed(
                    request
                        .url()
                        .bytes()
                        .fold(seed, |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(byte.into())),
                );
                let base = ["", "", "<base href=/y/z?b>"][random.usize(..3)];
                let anchors: String = (0..9)
                    .map(|_| format!("<a href='{}'>l</a>", HREFS[random.usize(..HREFS.len())]))
                    .collect();
                let (charset, bytes) = if random.bool() {
                    ("utf-8", anchors.into_bytes())
                } else {
                    ("latin1", anchors.chars().map(|c| c as u8).collect())
                };
                Reply::ok()
                    .content_type(format!("text/html; charset={charset}"))
                    .body([base.as_bytes(), &bytes].concat())
            });
            let rules = [Rule::new(LinkExtractor::new().deny("x/x/x").unwrap(), ())];
            let crawler = in_memory(&server, recorder())
                .start("http://a.example/x/", ())
                .start("http://b.example/", ())
                .rules(rules)
                .allowed_domains(["example"]);
            collect(if memo { crawler } else { crawler.fingerprint(tower_crawl::Request::fingerprint) })
                .await
                .0
        };
        let found = crawl(true).await;
        assert!(found.len() > 20);
        assert_eq!(found, crawl(false).await);
    }
}

#[tokio::test(start_paused = true)]
async fn traps_end_at_the_depth_length_and_host_limits() {
    for (setting, value, pages, stat) in [
        ("DEPTH_LIMIT", 3, 4, "depth/request_ignored_count"),
        ("URLLENGTH_LIMIT", 27, 6, "urllength/request_ignored_count"),
        ("HOST_PAGE_LIMIT", 9, 9, "host_page_limit/request_ignored_count"),
        ("DOWNLOAD_DELAY", 0, 1034, "urllength/request_ignored_count"),
    ] {
        let server = Server::in_memory();
        server.route("*", links(["a/"]));
        let crawler = in_memory(&server, recorder())
            .start("http://a.example/", ())
            .rules([Rule::new(LinkExtractor::new(), ())]);
        let report = crawler.set(setting, value).run().await.unwrap();
        assert_eq!((report.pages(), report.stats.count(stat)), (pages, 1), "{setting}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_was_too_deep_once_is_still_followed_from_higher_up() {
    let server = Server::in_memory();
    server.route("*", "leaf");
    server.route("/", links(["/short", "/long"]));
    server.route("/long", links(["/longer"]));
    server.route("/longer", links(["/target", "/target"]));
    server.route("/short", links(["/target"]));
    let crawler = in_memory(&server, recorder())
        .start("http://a.example/", ())
        .rules([Rule::new(LinkExtractor::new(), ())]);
    collect(crawler.set("DEPTH_LIMIT", 2).set("CONCURRENT_REQUESTS", 1)).await;
    server.assert_order(["/", "/long", "/longer", "/short", "/target"]);
}
