//! An altered record of a job is a request or an error, and so are altered cookie jars.
#![no_main]

use tower_crawl::{job::reencode, middleware::cookies::Jars};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The input itself, and the input laid over a sound record, which gets past the first fields.
    let mut altered = reencode(bytes);
    altered.iter_mut().zip(bytes).for_each(|(sound, change)| *sound ^= change);
    reencode(&altered);
    let _ = Jars::new().load_json(&String::from_utf8_lossy(bytes));
});
