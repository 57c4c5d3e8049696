//! Any bytes are a robots.txt, and a `Set-Cookie` header.
#![no_main]

use std::time::SystemTime;

use tower_crawl::{
    Url,
    middleware::{cookies::Jar, robots::RobotsTxt, urls},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let base = Url::parse("https://www.a.example/").unwrap();
    let last_line = String::from_utf8_lossy(bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default());
    let url = urls::join(&base, &last_line).unwrap_or(base);
    let robots = RobotsTxt::parse(bytes);
    let _ = (
        robots.allows("bot/1.0", &url),
        robots.crawl_delay(&last_line),
        urls::canonical(&url),
        urls::to_uri(&url.clone().into()),
    );
    let mut jar = Jar::new();
    jar.store(&url, bytes, SystemTime::UNIX_EPOCH);
    assert!(jar.matching(&url, SystemTime::UNIX_EPOCH).len() <= 1);
});
