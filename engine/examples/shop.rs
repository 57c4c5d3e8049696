//! Starts the demo shop, crawls it through layers and a pipeline that are stacked by hand, writes the
//! items to `items.jsonl` and prints the statistics.

use std::{path::Path, time::Duration};

use serde::Serialize;
use tower::ServiceBuilder;
use tower_crawl::{
    Crawler, Feed, Flow, Pipeline, Report, Result,
    middleware::{Client, CrawlBuilderExt, retry::RetryLayer, slot::SlotLayer},
    spider_fn,
};
use tower_crawl_testserver::{Faults, Server, Shop};

#[derive(Serialize)]
struct Product {
    url: String,
    title: Option<String>,
    price: Option<String>,
}

/// Crawls the shop at `url` into `feed`.
pub async fn crawl(url: &str, feed: &Path) -> Result<Report> {
    let spider = spider_fn(|page, out| {
        out.follow_all(page.links(), ());
        if page.url().path().starts_with("/product/") {
            let (title, price) = (page.css("h1::text")?.get(), page.css(".price::text")?.get());
            out.item(Product { url: page.url().to_string(), title, price });
        }
        Ok(())
    });

    let slots = SlotLayer::new().concurrency(8);
    let stack = ServiceBuilder::new()
        .http_error()
        .redirects()
        .layer(RetryLayer::new().times(5).backoff(Duration::from_millis(10)))
        .default_headers()
        .robots()
        .referer()
        .cookies()
        .layer(slots.clone())
        .read_body()
        .decompress()
        .size_limit()
        .download_timeout()
        .service(Client::new());

    let pipeline = Pipeline::new()
        .stage(
            |product: Product| {
                if product.price.is_some() { Flow::Keep(product) } else { Flow::drop("no price") }
            },
        )
        .count_fields()
        .sink(Feed::create(feed)?);

    Ok(Crawler::new(spider).start(url, ()).stack(stack).layer(slots).pipeline(pipeline).run().await?)
}

#[tokio::main]
async fn main() -> Result {
    let server = Server::start();
    server.route("*", Faults::new(Shop::new(200)).rate(0.05, 503).at_most(2));
    let report = crawl(&server.url("/"), Path::new("items.jsonl")).await?;
    println!("{}", serde_json::to_string_pretty(&report.stats.snapshot())?);
    println!("{} items are in items.jsonl", report.items());
    Ok(())
}
