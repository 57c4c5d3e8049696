//! An example: a polite crawl that takes over twenty minutes, checked to the millisecond on a paused clock.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::time::{Sleep, sleep};
use tower::{BoxError, ServiceBuilder, ServiceExt, retry::Policy};
use tower_crawl_testserver::{Reply, Sequence, Server, Shop};

const DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: Duration = Duration::from_secs(2);

/// Retries errors and 503s, and doubles the wait each time.
#[derive(Clone)]
struct Backoff(Duration);

impl<B> Policy<Request<Empty<Bytes>>, Response<B>, BoxError> for Backoff {
    type Future = Sleep;

    fn retry(
        &mut self,
        _: &mut Request<Empty<Bytes>>,
        result: &mut Result<Response<B>, BoxError>,
    ) -> Option<Sleep> {
        let wait = self.0;
        self.0 *= 2;
        (!result.as_ref().is_ok_and(|response| response.status() != 503)).then(|| sleep(wait))
    }

    fn clone_request(&mut self, request: &Request<Empty<Bytes>>) -> Option<Request<Empty<Bytes>>> {
        Some(request.clone())
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_pages_with_503s_and_timeouts_keep_an_exact_schedule() -> Result<(), BoxError> {
    let shop = Shop::new(950).per_page(19);
    let server = Server::in_memory();
    server.route("*", shop);
    let is_busy = |path: &str| path.starts_with("/product/") && path.ends_with('0');
    let stalls = |path: &str| path.starts_with("/product/") && path.ends_with("77");
    for path in shop.pages().filter(|path| is_busy(path)) {
        server.route(path, Reply::status(503).times(2).then(shop));
    }
    for path in shop.pages().filter(|path| stalls(path)) {
        server.route(path, Sequence::new(Reply::stall()).then(shop));
    }

    let client = Client::builder(TokioExecutor::new()).build(server.connector());
    let stack = ServiceBuilder::new().retry(Backoff(BACKOFF)).timeout(TIMEOUT).service(client);
    let mut queue = VecDeque::from(["/".to_owned()]);
    let mut seen = HashSet::from(["/".to_owned(), "/cart".to_owned()]);
    let mut crawled = Vec::new();
    while let Some(path) = queue.pop_front() {
        let request = Request::get(format!("http://shop.example{path}")).body(Empty::new())?;
        let page = stack.clone().oneshot(request).await?.into_body().collect().await?.to_bytes();
        let links = crate::sites::between(str::from_utf8(&page)?, "href=\"", "\"");
        queue.extend(links.map(str::to_owned).filter(|link| seen.insert(link.clone())));
        crawled.push(path);
        sleep(DELAY).await;
    }

    let (mut schedule, mut now) = (Vec::new(), Duration::ZERO);
    for path in &crawled {
        let waits: &[Duration] = match path {
            _ if is_busy(path) => &[BACKOFF, 2 * BACKOFF, DELAY],
            _ if stalls(path) => &[TIMEOUT + BACKOFF, DELAY],
            _ => &[DELAY],
        };
        for wait in waits {
            schedule.push((now, path.as_str()));
            now += *wait;
        }
    }
    let requests = server.requests();
    assert_eq!(requests.iter().map(|request| (request.at(), request.path())).collect::<Vec<_>>(), schedule);
    assert_eq!((crawled.len(), requests.len(), now), (1000, 1199, Duration::from_secs(1678)));
    assert_eq!(crawled.into_iter().collect::<HashSet<_>>(), shop.pages().collect());
    assert_eq!((server.peak_in_flight(), server.connections()), (1, 10));
    Ok(())
}
