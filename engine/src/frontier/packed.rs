//! A request as it waits in memory. Its URL and keys, four allocations, become one a fifth of their size.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Meta, Request, Url,
    middleware::{Source, urls},
    request::Extra,
};

/// A request that needs more bytes than this stays as it is.
const MOST_BYTES: usize = 512;

pub(super) struct Packed<V> {
    visit: V,
    priority: i32,
    dont_filter: bool,
    pub(super) is_start: bool,
    source: Option<Arc<Source>>,
    extra: Option<Box<Extra>>,
    rest: Rest,
}

enum Rest {
    Bytes(Box<[u8]>),
    Whole(Box<(Arc<Url>, Meta)>),
}

#[derive(Serialize)]
struct Writing<'a>(
    #[serde(serialize_with = "Url::serialize_internal")] &'a Url,
    #[serde(serialize_with = "Meta::serialize_internal")] &'a Meta,
);

#[derive(Deserialize)]
struct Reading(
    #[serde(deserialize_with = "Url::deserialize_internal")] Url,
    #[serde(deserialize_with = "Meta::deserialize_internal")] Meta,
);

impl<V> Packed<V> {
    pub(super) fn new(request: Request<V>, is_start: bool) -> Self {
        let Request { visit, priority, dont_filter, meta, url, source, extra } = request;
        let rest = match postcard::to_slice(&Writing(&url, &meta), &mut [0; MOST_BYTES]) {
            // A debug build of `url` parses what it reads back, and not every URL of another scheme survives that.
            Ok(bytes) if urls::is_http(&url) => Rest::Bytes(Box::from(&*bytes)),
            _ => Rest::Whole(Box::new((url, meta))),
        };
        Self { visit, priority, dont_filter, is_start, source, extra, rest }
    }

    pub(super) fn unpack(self) -> postcard::Result<Request<V>> {
        let Self { visit, priority, dont_filter, source, extra, rest, .. } = self;
        let (url, meta) = match rest {
            Rest::Bytes(bytes) => {
                postcard::from_bytes(&bytes).map(|Reading(url, meta)| (Arc::new(url), meta))?
            }
            Rest::Whole(whole) => *whole,
        };
        Ok(Request { visit, priority, dont_filter, meta, url, source, extra })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::middleware::retry::MaxRetryTimes;

    #[test]
    fn a_request_comes_back_as_it_was() {
        let long = "é".repeat(300);
        let values =
            [json!(true), json!(u64::MAX), json!(-1), json!(0.1), json!("a"), json!(long), json!([null])];
        for url in
            ["https://u:p@[::1]:8/a?b#c", "http://127.0.0.1/", "http://a.test/", "file:///a", "data:,a"]
        {
            for value in &values {
                let (url, meta) = (Url::parse(url).expect("a URL"), Meta::new().with(MaxRetryTimes, 3u32));
                meta.set_json("a name that is too long to stand inline", value.clone());
                let request = Request { meta: meta.clone(), ..Request::get(&url, 7).priority(2) };
                let back = Packed::new(request, false).unpack().expect("a request");
                assert_eq!((&*back.url, back.url.host(), back.url.query()), (&url, url.host(), url.query()));
                assert_eq!((json!(back.meta), back.visit, back.priority), (json!(meta), 7, 2));
                assert_eq!(back.meta.get(MaxRetryTimes).ok(), Some(Some(3)));
            }
        }
    }

    #[test]
    fn a_shared_handle_stays_shared() {
        let request = Request::get(Url::parse("http://a.test/").expect("a URL"), ());
        let handle = request.meta.share();
        Packed::new(request, false).unpack().expect("a request").meta.set(MaxRetryTimes, 1);
        assert!(handle.contains(MaxRetryTimes));
    }
}
