//! Crawls that start from sitemaps.

use std::time::{Duration, SystemTime};

use tower_crawl::Sitemaps;
use tower_crawl_testserver::{Coding, Reply, Server};

use crate::common::{collect, in_memory, recorder};

fn xml(root: &str, entry: &str, entries: &[(&str, &str)]) -> Reply {
    let entries: String = entries
        .iter()
        .map(|(loc, date)| format!("<{entry}><loc> {loc} </loc><lastmod>{date}</lastmod></{entry}>"))
        .collect();
    Reply::ok().body(format!("\n<?xml version='1.0'?><{root}>{entries}</{root}>"))
}

#[tokio::test(start_paused = true)]
async fn indexes_are_filtered_by_pattern_and_date_and_a_broken_one_costs_only_itself() {
    let server = Server::in_memory();
    server.route("*", "page");
    server.route("/robots.txt", "Sitemap: /index.xml");
    let listed = [
        ("/shop.xml.gz", ""),
        ("/shop-old.xml", "2001-01-01"),
        ("/blog.xml", ""),
        ("/shop-error.xml", ""),
        ("/index.xml", ""),
    ];
    server.route("/index.xml", xml("sitemapindex", "sitemap", &listed));
    let pages = [
        ("/product/new", "2026-05-01T10:00:00Z"),
        ("/product/old", "2020-01-01"),
        ("/product/undated", ""),
        ("/about", ""),
    ];
    server.route("/shop.xml.gz", xml("urlset", "url", &pages).compress(Coding::Gzip));
    server.route("/shop-error.xml", Reply::html("<html><h1>Oops</h1>"));
    let since = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let sitemaps = Sitemaps::new(["http://a.example/robots.txt"], ())
        .follow("shop|index")
        .unwrap()
        .rule("/product/", ())
        .unwrap()
        .since(since);
    let (items, report) = collect(in_memory(&server, recorder()).sitemaps(sitemaps)).await;
    assert_eq!(items, ["http://a.example/product/new", "http://a.example/product/undated"]);
    assert_eq!((server.request_count(), report.stats.count("sitemap/error_count")), (6, 1));
}

#[tokio::test(start_paused = true)]
async fn a_sitemap_leads_neither_offsite_nor_to_a_local_file() {
    let (server, secret) = (Server::in_memory(), tempfile::NamedTempFile::new().unwrap());
    let local = format!("file://{}", secret.path().display());
    server.route("*", "page");
    server.route(
        "/robots.txt",
        Reply::text(format!("Sitemap: http://b.example/map.xml\nSitemap: {local}\nSitemap: /map.xml")),
    );
    server.route(
        "/map.xml",
        xml("urlset", "url", &[(&local, ""), ("http://b.example/", ""), ("http://a.example/ok", "")]),
    );
    let crawler = in_memory(&server, recorder())
        .sitemaps(Sitemaps::new(["http://a.example/robots.txt"], ()))
        .allowed_domains(["a.example"]);
    let (items, report) = collect(crawler).await;
    assert_eq!(items, ["http://a.example/ok"]);
    assert_eq!(
        ["offsite/filtered", "request_failed_reasons_count/unsupported_scheme"]
            .map(|name| report.stats.count(name)),
        [2, 1]
    );
    server.assert_received("http://b.example/*", 0);
}

#[tokio::test(start_paused = true)]
async fn a_gzipped_sitemap_is_held_to_the_size_limit() {
    let server = Server::in_memory();
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(
        &mut bomb,
        format!("<urlset><url><loc>/first</loc></url>{}", " ".repeat(3_000_000)).as_bytes(),
    )
    .unwrap();
    server.route("*", "page");
    server.route("/map.xml.gz", Reply::ok().body(bomb.finish().unwrap()));
    let crawler = in_memory(&server, recorder()).sitemaps(Sitemaps::new(["http://a.example/map.xml.gz"], ()));
    let (items, report) = collect(crawler.set("DOWNLOAD_MAXSIZE", 1_000_000)).await;
    assert_eq!((items.len(), report.stats.count("sitemap/error_count")), (1, 1));
}
