//! The spider files in the README and the tutorial.

use tower_crawl::{Settings, spider_file::SpiderFile};
use tower_crawl_testserver::{Server, Shop};

use crate::common::{collect, connect};

#[tokio::test(start_paused = true)]
async fn they_scrape_the_demo_shop() {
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
