//! Tests of `tower_crawl::page`.
#![allow(clippy::unwrap_used)]

mod charset;
mod data;
mod form;
mod limits;
mod links;
mod parsel;
mod refresh;
mod select;
mod sitemap;
mod soup;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use tower_crawl::page::Page;
use url::Url;

fn url() -> Url {
    "https://site.example/dir/page.html".parse().unwrap()
}

fn html(text: &str) -> Page {
    Page::from_html(url(), text)
}

fn served(content_type: &str, body: impl AsRef<[u8]>) -> Page {
    let mut response = http::Response::new(body.as_ref().to_vec().into());
    if !content_type.is_empty() {
        response.headers_mut().insert("content-type", content_type.parse().unwrap());
    }
    Page::new(Arc::new(url()), response)
}

/// The files of an outside test set, in a folder that `$SHARED` names.
fn test_set(name: &str, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("SHARED").expect("$SHARED")).join("testsets").join(name);
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| wanted(file.file_name().unwrap().to_str().unwrap()));
    files.sort();
    assert!(!files.is_empty());
    files
}

/// How many cases a seeded test tries: `usual`, times `$PAGE_TEST_SCALE`.
fn cases(usual: u64) -> u64 {
    usual * std::env::var("PAGE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
