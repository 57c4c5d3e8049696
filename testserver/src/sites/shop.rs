//! A generated shop with a known answer.

mod pages;

use std::time::Duration;

use super::{not_found, unless_reading};
use crate::{Reply, Request, Respond};

const QUALITIES: [&str; 8] =
    ["Sturdy", "Compact", "Vintage", "Café", "Salt & Pepper", "Folding", "12\"", "Nordic"];
const MATERIALS: [&str; 6] = ["Oak", "Copper", "Linen", "Glass", "Steel", "Clay"];
const THINGS: [&str; 8] = ["Lamp", "Kettle", "Stool", "Tray", "Clock", "Vase", "Mill", "Basket"];
const TAGS: [&str; 6] = ["kitchen", "garden", "office", "gift", "sale", "new"];
const PER_SITEMAP: usize = 10_000;

/// A demo shop of any size, generated page by page, that knows what a crawl of it should find.
///
/// | Path | Holds |
/// | --- | --- |
/// | `/`, `/page/2`, ... | listings: `li.product` with `a` and `.price`; `a.next`; `a.jump` to pages 2n and 2n+1 |
/// | `/product/1`, ... | `h1`, `p.price`, `p.stock`, `img.main`, `ul.tags li`, a `dl` with SKU and Price, JSON-LD, `a.related` |
/// | `/image/1.svg`, ... | each product's picture |
/// | `/cart` | linked from every page, and forbidden by robots.txt |
/// | `/robots.txt` | that rule, the sitemap's URL and any crawl delay |
/// | `/sitemap.xml` | an index of `/sitemap-1.xml`, ..., which list 10,000 products each |
///
/// ```
/// use tower_crawl_testserver::{Server, Shop};
///
/// let shop = Shop::new(95);
/// let server = Server::in_memory();
/// server.route("*", shop);
/// assert_eq!(shop.pages().count(), 100); // 5 listings and 95 products
/// assert_eq!(shop.product(7).unwrap().path, "/product/7");
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Shop {
    products: usize,
    per_page: usize,
    seed: u64,
    crawl_delay: Option<Duration>,
}

/// What one page of a [`Shop`] says.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Product {
    /// From 1 to the size of the shop.
    pub id: usize,
    /// The path of its page.
    pub path: String,
    /// Unique in the shop. Some have `&`, `"` or a letter outside ASCII.
    pub title: String,
    /// The price as the page shows it, such as `$12.50`.
    pub price: String,
    /// The price in cents.
    pub cents: u32,
    /// The stock code.
    pub sku: String,
    /// Whether the page says `In stock`, rather than `Sold out`.
    pub in_stock: bool,
    /// One to three tags.
    pub tags: Vec<String>,
    /// The path of its picture.
    pub image: String,
}

impl Shop {
    /// A shop with this many products, 20 to a listing.
    pub fn new(products: usize) -> Self {
        Self { products, per_page: 20, seed: 0, crawl_delay: None }
    }

    /// Lists this many products on a page.
    pub fn per_page(self, per_page: usize) -> Self {
        Self { per_page: per_page.max(1), ..self }
    }

    /// Gives the products other titles and prices.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Asks for this `Crawl-delay` in robots.txt.
    pub fn crawl_delay(self, delay: Duration) -> Self {
        Self { crawl_delay: Some(delay), ..self }
    }

    /// One product, if the shop has it.
    pub fn product(&self, id: usize) -> Option<Product> {
        (1..=self.products).contains(&id).then(|| self.generate(id))
    }

    /// Every product, in order.
    pub fn products(&self) -> impl Iterator<Item = Product> + use<> {
        let shop = *self;
        (1..=shop.products).map(move |id| shop.generate(id))
    }

    /// The path of every page that a crawl from `/` reaches by links if it obeys robots.txt: the
    /// listings, and then the products. One that does not obey also reaches `/cart`.
    pub fn pages(&self) -> impl Iterator<Item = String> + use<> {
        (1..=self.listings()).map(listing_path).chain((1..=self.products).map(product_path))
    }

    /// How many listing pages there are.
    pub fn listings(&self) -> usize {
        self.products.div_ceil(self.per_page).max(1)
    }

    fn sitemaps(&self) -> usize {
        self.products.div_ceil(PER_SITEMAP).max(1)
    }

    /// The ids on the `number`th page, from 1, of pages that hold `size` each.
    fn ids_on(&self, number: usize, size: usize) -> std::ops::RangeInclusive<usize> {
        (number - 1) * size + 1..=number.saturating_mul(size).min(self.products)
    }

    fn generate(&self, id: usize) -> Product {
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(self.seed).u64(..) ^ id as u64);
        let mut pick = |words: &[&'static str]| words[random.u32(..words.len() as u32) as usize];
        let title = format!("{} {} {} {id}", pick(&QUALITIES), pick(&MATERIALS), pick(&THINGS));
        let cents = random.u32(100..50_000);
        let tags = TAGS.iter().cycle().skip(random.u32(..6) as usize).take(random.u32(1..=3) as usize);
        Product {
            id,
            path: product_path(id),
            title,
            price: format!("${}.{:02}", cents / 100, cents % 100),
            cents,
            sku: format!("SKU-{id:06}"),
            tags: tags.map(|tag| (*tag).to_owned()).collect(),
            in_stock: random.u32(..10) > 0,
            image: format!("/image/{id}.svg"),
        }
    }

    fn serve(&self, request: &Request) -> Option<Reply> {
        let path = request.path();
        // Each page has one spelling: no sign and no leading zero.
        let numbered = |prefix: &str, suffix: &str, most: usize| {
            let digits = path
                .strip_prefix(prefix)?
                .strip_suffix(suffix)
                .filter(|digits| !digits.starts_with(['0', '+']))?;
            digits.parse().ok().filter(|number| *number <= most)
        };
        let base = || format!("{}://{}", request.scheme(), request.authority());
        let xml = |body| Reply::ok().content_type("application/xml").body(body);
        Some(if let Some(id) = numbered("/product/", "", self.products) {
            Reply::html(pages::product(self, id))
        } else if let Some(number) = numbered("/page/", "", self.listings()).filter(|number| *number > 1) {
            Reply::html(pages::listing(self, number))
        } else if let Some(id) = numbered("/image/", ".svg", self.products) {
            Reply::ok().content_type("image/svg+xml").body(pages::image(&self.generate(id)))
        } else if let Some(number) = numbered("/sitemap-", ".xml", self.sitemaps()) {
            xml(pages::sitemap(self, number, &base()))
        } else {
            match path {
                "/" => Reply::html(pages::listing(self, 1)),
                "/cart" => Reply::html(pages::cart()),
                "/robots.txt" => Reply::text(pages::robots(self, &base())),
                "/sitemap.xml" => xml(pages::sitemap_index(self, &base())),
                _ => return None,
            }
        })
    }
}

fn listing_path(number: usize) -> String {
    if number == 1 { "/".to_owned() } else { format!("/page/{number}") }
}

fn product_path(id: usize) -> String {
    format!("/product/{id}")
}

impl Respond for Shop {
    fn respond(&self, request: &Request, _: usize) -> Reply {
        unless_reading(request).or_else(|| self.serve(request)).unwrap_or_else(not_found)
    }
}
