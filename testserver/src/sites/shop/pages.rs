//! The shop's markup.

use super::{PER_SITEMAP, Product, Shop, listing_path, product_path};
use crate::sites::escape;

fn page(title: &str, head: &str, main: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <title>{title} | Demo shop</title>\n{head}</head>\n<body>\n\
         <header><a href=\"/\">Demo shop</a> <a class=\"cart\" href=\"/cart\">Cart</a></header>\n\
         <main>\n<h1>{title}</h1>\n{main}</main>\n</body>\n</html>\n"
    )
}

pub(super) fn listing(shop: &Shop, number: usize) -> String {
    let mut main = String::from("<ul class=\"products\">\n");
    for id in shop.ids_on(number, shop.per_page) {
        let Product { path, title, price, .. } = shop.generate(id);
        let title = escape(&title);
        main += &format!(
            "<li class=\"product\"><a href=\"{path}\">{title}</a> <span class=\"price\">{price}</span></li>\n"
        );
    }
    main += "</ul>\n<nav>\n";
    // The jumps keep the site shallow, so that a large crawl is not one long chain.
    let double = number.saturating_mul(2);
    for (class, to) in
        [("prev", number - 1), ("next", number.saturating_add(1)), ("jump", double), ("jump", double | 1)]
    {
        if (1..=shop.listings()).contains(&to) {
            main += &format!("<a class=\"{class}\" href=\"{}\">Page {to}</a>\n", listing_path(to));
        }
    }
    page(&format!("Products, page {number}"), "", &(main + "</nav>\n"))
}

pub(super) fn product(shop: &Shop, id: usize) -> String {
    let Product { title, price, sku, in_stock, tags, image, .. } = shop.generate(id);
    let (stock, availability) = if in_stock { ("In stock", "InStock") } else { ("Sold out", "OutOfStock") };
    let head = format!(
        "<script type=\"application/ld+json\">{{\"@context\":\"https://schema.org\",\"@type\":\"Product\",\
         \"name\":{},\"sku\":\"{sku}\",\"image\":\"{image}\",\"offers\":{{\"@type\":\"Offer\",\"price\":\"{}\",\
         \"priceCurrency\":\"USD\",\"availability\":\"https://schema.org/{availability}\"}}}}</script>\n",
        serde_json::Value::from(title.as_str()),
        price.trim_start_matches('$'),
    );
    let title = escape(&title);
    let tags: String = tags.iter().map(|tag| format!("<li>{tag}</li>")).collect();
    let main = format!(
        "<img class=\"main\" src=\"{image}\" alt=\"{title}\">\n<p class=\"price\">{price}</p>\n\
         <p class=\"stock\">{stock}</p>\n<ul class=\"tags\">{tags}</ul>\n\
         <dl><dt>SKU</dt><dd>{sku}</dd><dt>Price</dt><dd>{price}</dd></dl>\n\
         <a class=\"related\" href=\"{}\">You may also like</a>\n<a class=\"back\" href=\"{}\">Back</a>\n",
        product_path(id % shop.products + 1),
        listing_path(id.div_ceil(shop.per_page)),
    );
    page(&title, &head, &main)
}

pub(super) fn cart() -> String {
    page("Your cart", "", "<p>It is empty.</p>\n")
}

pub(super) fn image(product: &Product) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"200\" height=\"200\"><title>{}</title>\
         <rect width=\"200\" height=\"200\" fill=\"hsl({},60%,60%)\"/></svg>\n",
        escape(&product.title),
        product.cents % 360,
    )
}

pub(super) fn robots(shop: &Shop, base: &str) -> String {
    let delay =
        shop.crawl_delay.map(|delay| format!("Crawl-delay: {}\n", delay.as_secs_f64())).unwrap_or_default();
    format!("User-agent: *\nDisallow: /cart\n{delay}\nSitemap: {base}/sitemap.xml\n")
}

pub(super) fn sitemap_index(shop: &Shop, base: &str) -> String {
    locations(
        "sitemapindex",
        "sitemap",
        base,
        (1..=shop.sitemaps()).map(|number| format!("/sitemap-{number}.xml")),
    )
}

pub(super) fn sitemap(shop: &Shop, number: usize, base: &str) -> String {
    locations("urlset", "url", base, shop.ids_on(number, PER_SITEMAP).map(product_path))
}

fn locations(root: &str, entry: &str, base: &str, paths: impl Iterator<Item = String>) -> String {
    let base = escape(base);
    let entries: String = paths.map(|path| format!("<{entry}><loc>{base}{path}</loc></{entry}>\n")).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <{root} xmlns=\"http://www.sitemaps.org/schemas/sitemap/0.9\">\n{entries}</{root}>\n"
    )
}
