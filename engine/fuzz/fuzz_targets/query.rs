//! Any text is an XPath expression or CSS selector that runs, or an error.
#![no_main]

use std::sync::LazyLock;

use tower_crawl::{Page, Url, page::Query};

static PAGE: LazyLock<Page> = LazyLock::new(|| {
    let html =
        "<title>é</title><ul id=a class='b c'><li lang=en>1<li><a href=x>2.5</a><!--c--></ul><svg><g/></svg>";
    Page::from_html(Url::parse("https://a.example/").unwrap(), html)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for query in [Query::xpath(text), Query::css(text)] {
        match query {
            Ok(query) => assert_eq!(PAGE.select(&query).get(), PAGE.select(&query).all().into_iter().next()),
            Err(error) => drop(error.to_string()),
        }
    }
});
