//! A listing with detail pages. What the listing knows travels to the detail page in the visit.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_crawl::{Crawler, Feed, Out, Page, Result, Spider};
use tower_crawl_testserver::{Server, Shop};

/// The spider.
#[derive(Debug)]
pub struct Listing;

/// Scrapy's `callback` and `cb_kwargs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Visit {
    /// A page of the listing.
    List,
    /// A product, with its place on the page that listed it.
    Product(usize),
}

impl Spider for Listing {
    type Visit = Visit;
    type Item = Value;

    async fn parse(&self, page: &Page, visit: Visit, out: &mut Out<Visit, Value>) -> Result {
        match visit {
            Visit::List => {
                for (place, link) in page.xpath("//li[@class='product']/a")?.into_iter().enumerate() {
                    out.follow(link, Visit::Product(place + 1));
                }
                out.follow(page.css("a.next")?, Visit::List);
            }
            Visit::Product(place) => out.item(json!({
                "title": page.css("h1::text")?.get(),
                "price": page.css(".price::text")?.re_first(r"[\d.]+")?,
                "place": place,
            })),
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result {
    let server = Server::start();
    server.route("*", Shop::new(30));
    Crawler::new(Listing).start(server.url("/"), Visit::List).feed(Feed::stdout()).run().await?;
    Ok(())
}
