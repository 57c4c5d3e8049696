//! Finds a site's sitemaps in its robots.txt, and reads each product's JSON-LD.

use serde_json::{Value, json};
use tower_crawl::{Crawler, Feed, Result, Sitemaps, Spider, spider_fn};
use tower_crawl_testserver::{Server, Shop};

/// A crawler for the site whose robots.txt is at `robots`.
pub fn crawler(robots: &str) -> Result<Crawler<impl Spider<Item = Value> + use<>>> {
    let spider = spider_fn(|page, out| {
        for product in page.json_ld_of("Product") {
            out.item(
                json!({"name": product["name"], "sku": product["sku"], "price": product["offers"]["price"]}),
            );
        }
        Ok(())
    });
    Ok(Crawler::new(spider).sitemaps(Sitemaps::new([robots], ()).rule("/product/", ())?))
}

#[tokio::main]
async fn main() -> Result {
    let server = Server::start();
    server.route("*", Shop::new(30));
    crawler(&server.url("/robots.txt"))?.feed(Feed::stdout()).run().await?;
    Ok(())
}
