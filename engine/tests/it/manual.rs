//! Spider files, run from Rust.

use tower_crawl::{
    Feed, Flow, Pipeline, Settings,
    spider_file::{Item, SpiderFile},
};
use tower_crawl_testserver::{Reply, Server, Shop};

use crate::common::{collect, connect};

#[tokio::test(start_paused = true)]
async fn those_of_the_readme_and_the_tutorial_scrape_the_demo_shop() {
    for page in ["README.md", "docs/tutorial.md"] {
        let text = std::fs::read_to_string(format!("{}/../{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let toml = text.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        let (server, shop) = (Server::in_memory(), Shop::new(500));
        server.route("*", shop);
        let crawler = SpiderFile::parse(toml, page).unwrap().crawler(Settings::new(), []).unwrap();
        let (items, _) = collect(connect(&server, crawler)).await;
        let first = shop.product(1).unwrap();
        assert_eq!(items.len(), 500);
        assert!(items.iter().any(|item| item["title"] == first.title && item["price"] == first.price[1..]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stage_in_rust_edits_the_items_that_a_spider_files_own_stages_keep() {
    let (server, folder) = (Server::in_memory(), tempfile::tempdir().unwrap());
    server.route("/", Reply::html("<h1>Oak</h1><a href=/bare>"));
    server.route("/bare", Reply::html("<p>No title"));
    let text = "start_urls = 'http://a.example/'\nrequire = 'title'\n[[rules]]\nfollow = true\nitem.title = 'h1::text'";
    let crawler = SpiderFile::parse(text, "a.toml").unwrap().crawler(Settings::new(), []).unwrap();
    let edit = Pipeline::new().stage(|mut item: Item| {
        item.set("wood", item.get("title").cloned());
        item.set("title", "Desk");
        Flow::Keep(item)
    });
    let path = folder.path().join("items.csv");
    connect(&server, crawler).pipeline(edit).feed(Feed::create(&path).unwrap()).run().await.unwrap();
    assert_eq!(std::fs::read_to_string(path).unwrap(), "url,title,wood\r\nhttp://a.example/,Desk,Oak\r\n");
    assert_eq!(server.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_sitemaps_alternate_is_requested_only_if_a_rule_takes_it() {
    let server = Server::in_memory();
    server.route("*", Reply::html("<h1>Oak</h1>"));
    let alternate =
        |path| format!("<xhtml:link rel='alternate' hreflang='x' href='http://a.example/{path}'/>");
    let entry = format!("<loc>http://a.example/fr/1</loc>{}{}", alternate("en/1"), alternate("de/1"));
    server.route("/map.xml", format!("<urlset><url>{entry}</url></urlset>"));
    let text = "[sitemaps]\nurls = 'http://a.example/map.xml'\nalternates = true\n[[rules]]\nallow = '/en/'\nitem.title = 'h1'";
    let crawler = SpiderFile::parse(text, "a.toml").unwrap().crawler(Settings::new(), []).unwrap();
    let (items, _) = collect(connect(&server, crawler)).await;
    assert_eq!(
        (items.len(), &items[0]["url"], server.request_count()),
        (1, &"http://a.example/en/1".into(), 2)
    );
}
