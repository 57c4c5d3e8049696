//! CPU time to read pages, beside scraper.
//!
//! `cargo bench -p tower-crawl --bench page -- FOLDER [JOB]...` times each job, or all of them, on
//! the folder's HTML files, and prints microseconds a page: the best of several rounds.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use cpu_time::ThreadTime;
use tower_crawl::page::{MetaRefresh, Page, Query, QueryError};

/// Ten fields, one a line: whether the first match or all are wanted, in CSS, and in XPath.
const FIELDS: &str = include_str!("page-fields.tsv");
const SHOP: [(bool, &str); 5] = [
    (false, "h1::text"),
    (false, "div.buy span.price::text"),
    (false, "div.buy::attr(data-sku)"),
    (false, "img.main::attr(src)"),
    (true, "ul.tags li::text"),
];
const HEADINGS: [(bool, &str); 2] = [(false, "title::text"), (false, "h1::text")];
const ROUNDS: usize = 9;

type Fields = Vec<(bool, Query)>;
type Job<'a> = (&'a str, &'a dyn Fn(&Page) -> usize);

fn compile(
    fields: &[(bool, &str)],
    compile: fn(&str) -> Result<Query, QueryError>,
) -> Result<Fields, QueryError> {
    fields.iter().map(|&(all, source)| Ok((all, compile(source)?))).collect()
}

fn column(index: usize) -> Vec<(bool, &'static str)> {
    FIELDS.lines().filter_map(|line| Some((line.starts_with("all"), line.split('\t').nth(index)?))).collect()
}

/// The number of values found.
fn extract(page: &Page, fields: &Fields) -> usize {
    let values = |(all, query): &(bool, Query)| match all {
        true => black_box(page.select(query).all()).len(),
        false => black_box(page.select(query).get()).iter().len(),
    };
    fields.iter().map(values).sum()
}

fn links(page: &Page) -> usize {
    black_box((page.base_url(), MetaRefresh::find(page.url(), page.headers(), page.body())));
    page.links().filter(|link| !black_box(link.href()).is_empty()).count()
}

/// The same fields through scraper, which has no `::text` or `::attr()`.
fn with_scraper(page: &Page, fields: &[(bool, scraper::Selector, &str)]) -> usize {
    let document = scraper::Html::parse_document(page.text());
    let values = |(all, selector, part): &(bool, scraper::Selector, &str)| {
        let attribute = part.strip_prefix("attr(").and_then(|rest| rest.strip_suffix(')'));
        let found = document.select(selector).flat_map(|element| {
            let texts = element
                .children()
                .filter(|_| attribute.is_none())
                .filter_map(|child| child.value().as_text());
            texts
                .map(|text| text.to_string())
                .chain(attribute.and_then(|name| element.attr(name)).map(String::from))
        });
        black_box(found.take(if *all { usize::MAX } else { 1 }).collect::<Vec<_>>()).len()
    };
    fields.iter().map(values).sum()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let Some(folder) = arguments.next() else {
        eprintln!("usage: cargo bench -p tower-crawl --bench page -- FOLDER [JOB]...");
        return Ok(());
    };
    let wanted: Vec<_> = arguments.collect();
    let mut bodies = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "html") {
            bodies.push(Bytes::from(std::fs::read(path)?));
        }
    }
    let (shop, headings) = (compile(&SHOP, Query::css)?, compile(&HEADINGS, Query::css)?);
    let (css, xpath) = (compile(&column(1), Query::css)?, compile(&column(2), Query::xpath)?);
    let mut theirs = Vec::new();
    for (all, source) in column(1) {
        let (selector, part) = source.split_once("::").ok_or("a field needs ::text or ::attr()")?;
        theirs.push((all, scraper::Selector::parse(selector)?, part));
    }
    let jobs: [Job<'_>; 6] = [
        ("links", &links),
        ("headings", &|page| extract(page, &headings) + links(page)),
        ("shop", &|page| extract(page, &shop) + links(page)),
        ("css", &|page| extract(page, &css)),
        ("xpath", &|page| extract(page, &xpath)),
        ("scraper", &|page| with_scraper(page, &theirs)),
    ];
    let url = Arc::new(url::Url::parse("https://site.example/")?);
    let page = |body: &Bytes| {
        let mut response = http::Response::new(body.clone());
        response
            .headers_mut()
            .insert("content-type", http::HeaderValue::from_static("text/html; charset=utf-8"));
        Page::new(Arc::clone(&url), response)
    };
    for (name, job) in
        jobs.into_iter().filter(|job| wanted.is_empty() || wanted.iter().any(|name| name == job.0))
    {
        let round = |_| {
            let start = ThreadTime::now();
            let values: usize = bodies.iter().map(|body| job(&page(body))).sum();
            (start.elapsed(), values)
        };
        let (best, values) = (0..ROUNDS).map(round).min().unwrap_or_default();
        println!(
            "{name:10}{:10.1} µs a page{values:10} values",
            best.as_secs_f64() * 1e6 / bodies.len() as f64
        );
    }
    Ok(())
}
