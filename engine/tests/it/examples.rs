//! The examples, run against the servers that they are written for.

use serde_json::{Value, json};
use tower_crawl::{Crawler, Ending};
use tower_crawl_testserver::{Faults, Server, Shop};

use crate::common::collect;

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples"]
mod source {
    pub(super) mod json_api;
    pub(super) mod listing;
    pub(super) mod login;
    pub(super) mod shop;
    pub(super) mod sitemap;
}
use source::{json_api, listing, login, shop, sitemap};

fn sorted(items: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(Value::to_string);
    items
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shop_is_crawled_through_a_stack_made_by_hand() {
    let (server, site, dir) = (Server::start(), Shop::new(200), tempfile::tempdir().unwrap());
    server.route("*", Faults::new(site).rate(0.05, 503).at_most(2));
    let report = shop::crawl(&server.url("/"), &dir.path().join("items.jsonl")).await.unwrap();

    let text = std::fs::read_to_string(dir.path().join("items.jsonl")).unwrap();
    let expected =
        site.products().map(|it| json!({"url": server.url(&it.path), "title": it.title, "price": it.price}));
    assert_eq!(sorted(text.lines().map(|line| serde_json::from_str(line).unwrap())), sorted(expected));
    assert!(report.stats.count("retry/count") > 0);
    server.assert_received("/cart", 0);
}

#[tokio::test]
async fn a_listing_passes_what_it_knows_to_its_detail_pages() {
    let (server, site) = (Server::start(), Shop::new(45));
    server.route("*", site);
    let (items, _) =
        collect(Crawler::new(listing::Listing).start(server.url("/"), listing::Visit::List)).await;
    let expected = site
        .products()
        .map(|it| json!({"title": it.title, "price": it.price[1..], "place": (it.id - 1) % 20 + 1}));
    assert_eq!(items, sorted(expected));
}

#[tokio::test]
async fn a_sitemap_leads_to_json_ld() {
    let (server, site) = (Server::start(), Shop::new(30));
    server.route("*", site);
    let (items, _) = collect(sitemap::crawler(&server.url("/robots.txt")).unwrap()).await;
    assert_eq!(
        items,
        sorted(site.products().map(|it| json!({"name": it.title, "sku": it.sku, "price": it.price[1..]})))
    );
    server.assert_received("/page/*", 0);
}

#[tokio::test]
async fn a_json_api_is_paged_with_post() {
    let server = json_api::demo_api();
    let (items, _) = collect(Crawler::new(json_api::Stores(server.url("/api/stores")))).await;
    assert_eq!(
        items.iter().map(|item| item["id"].as_u64().unwrap()).collect::<Vec<_>>(),
        [11, 12, 21, 22, 31, 32]
    );
    server.assert_received("POST /api/stores", 3)[0].assert_header("Content-Type", "application/json");
}

#[tokio::test]
async fn a_login_opens_the_crawl_or_stops_it() {
    let server = login::demo_site();
    let crawler = |password| {
        Crawler::new(login::Orders).start(server.url("/login"), login::Visit::Login).arg("password", password)
    };
    assert_eq!(
        collect(crawler("secret")).await.0,
        [json!({"order": "/order/1"}), json!({"order": "/order/2"})]
    );
    let (items, report) = collect(crawler("wrong")).await;
    assert_eq!((items.len(), report.ending), (0, Ending::Closed("login_failed".into())));
}
