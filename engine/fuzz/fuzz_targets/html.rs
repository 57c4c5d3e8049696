//! Any bytes make a page, and the links from its tokens are the links from its tree.
#![no_main]

use std::sync::Arc;

use tower_crawl::{Page, Url, page::MetaRefresh};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let url = Arc::new(Url::parse("https://a.example/b/").unwrap());
    let page = || {
        let response = http::Response::builder().header("content-type", "text/html");
        Page::new(Arc::clone(&url), response.body(bytes.to_vec().into()).unwrap())
    };
    let hrefs = |page: &Page| page.links().map(|link| link.href().to_owned()).collect::<Vec<_>>();
    let (tokens, tree) = (page(), page());
    tree.root().get();
    assert_eq!((hrefs(&tokens), tokens.base_url()), (hrefs(&tree), tree.base_url()));
    tokens.links().take(8).for_each(|link| drop(link.text()));
    drop((tree.json_ld(), tree.microdata(), tree.open_graph(), tree.script_data("a")));
    drop((tree.form("form").map(|form| form.submit()), MetaRefresh::find(&url, tree.headers(), bytes)));
    drop(Page::from_xml(Url::clone(&url), String::from_utf8_lossy(bytes)).root().get());
});
