//! Pages through a JSON API with POST.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_crawl::{Crawler, Feed, Out, Page, Request, Result, Spider};
use tower_crawl_testserver::{Reply, Server};

/// The spider, with the URL of the API.
#[derive(Debug)]
pub struct Stores(pub String);

/// The item.
#[derive(Debug, Serialize, Deserialize)]
pub struct Store {
    id: u32,
    city: String,
}

#[derive(Deserialize)]
struct Results {
    stores: Vec<Store>,
    more: bool,
}

impl Stores {
    fn request(&self, number: u32) -> Request<u32> {
        Request::post(&self.0, number).json(&json!({"page": number}))
    }
}

impl Spider for Stores {
    type Visit = u32;
    type Item = Store;

    fn start(&self) -> Vec<Request<u32>> {
        vec![self.request(1)]
    }

    async fn parse(&self, page: &Page, number: u32, out: &mut Out<u32, Store>) -> Result {
        let results: Results = page.json()?;
        out.items.extend(results.stores);
        if results.more {
            out.request(self.request(number + 1));
        }
        Ok(())
    }
}

/// An API with three pages of two stores.
pub fn demo_api() -> Server {
    let server = Server::start();
    server.route("/robots.txt", 404);
    server.route("POST /api/stores", |request: &tower_crawl_testserver::Request| {
        let body: serde_json::Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let page = body["page"].as_u64().unwrap_or(0);
        let stores = [1, 2].map(|n| json!({"id": page * 10 + n, "city": "Leeds"}));
        Reply::json(json!({"stores": stores, "more": page < 3}).to_string())
    });
    server
}

#[tokio::main]
async fn main() -> Result {
    let server = demo_api();
    Crawler::new(Stores(server.url("/api/stores"))).feed(Feed::stdout()).run().await?;
    Ok(())
}
