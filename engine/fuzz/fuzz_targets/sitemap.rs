//! Any bytes give a sitemap's entries, or a named error.
#![no_main]

use tower_crawl::page::Sitemap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for entry in Sitemap::new(bytes).max_size(1 << 20) {
        let _ = entry.map(|entry| entry.modified()).map_err(|error| error.to_string());
    }
});
