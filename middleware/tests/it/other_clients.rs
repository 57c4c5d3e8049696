//! The same stack over each other client.

use tower::Service;
use tower_crawl_middleware::{BoxError, Erased, adapters, erase, retry::RetryLayer};

use crate::support::*;

fn polite<S, R>(retry: RetryLayer, client: S) -> Erased
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    R: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let stack = ServiceBuilder::new().redirects().layer(retry.backoff(seconds(0))).robots().cookies();
    erase(stack.slot().read_body().service(client))
}

async fn assert_works(stack: Erased) {
    let server = Server::start();
    let (other, closed) = (server.listen(Host::http()), server.listen(Host::refusing()));
    server.route("/robots.txt", "User-agent: *\nDisallow: /private");
    server.route("/start", Reply::redirect(303, other.url("/flaky")).header("Set-Cookie", "id=1"));
    server.route("/flaky", [Reply::status(503), Reply::text("cut").hang_up_after(1), Reply::text("page")]);
    server.route("/hidden", Reply::redirect(302, "/private"));
    server.route("/lost", Reply::hang_up()).expect(1);
    let send = async |request: Request<Body>| stack.clone().oneshot(request).await;
    let post = |url| get(url).sending(Method::POST, "order");

    let page = send(post(server.url("/start")).header("authorization", "Bearer t")).await;
    assert_eq!((page.text(), page.unwrap().url().unwrap().to_string()), ("page".into(), other.url("/flaky")));
    assert_eq!(server.assert_one("POST /start").body(), b"order");
    assert_eq!(sent(&server, "GET /flaky", "authorization"), ["-"; 3]);
    assert_eq!(sent(&server, "GET /flaky", "cookie"), ["id=1"; 3]);
    assert_eq!(send(get(server.url("/hidden"))).await.kind(), ErrorKind::RobotsForbidden);
    // A POST is repeated only if the client's error shows that it was never sent.
    assert_eq!(send(post(server.url("/lost"))).await.kind(), ErrorKind::ConnectionLost);
    let unsent = send(post(closed.url("/")).keys(json!({"dont_obey_robotstxt": true}))).await;
    assert_eq!((unsent.kind(), unsent.key("retry_times")), (ErrorKind::Connect, json!(2)));
}

#[cfg(feature = "hyper-util")]
#[tokio::test]
async fn hyper_utils_client() {
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .build_http::<Body>();
    assert_works(polite(RetryLayer::new().classifier(adapters::hyper_util::classify), client)).await;
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn reqwest_follows_no_redirect_and_keeps_no_credential_of_its_own() {
    use adapters::reqwest::Reqwest;
    let builder = || reqwest::Client::builder().no_proxy().user_agent("a \"b\": c");
    assert_works(polite(RetryLayer::new(), Reqwest::new(builder()).unwrap())).await;
    for (name, sensitive) in [("authorization", false), ("x-api-key", false), ("x-mine", true)] {
        let mut value = http::HeaderValue::from_static("hunter2");
        value.set_sensitive(sensitive);
        // A value that ends in a backslash looks, in `Debug`, as if it went on.
        let before = (http::header::FROM, http::HeaderValue::from_static("a\\"));
        let headers = [before, (http::HeaderName::from_static(name), value)].into_iter().collect();
        let refusal = format!("{:?}", Reqwest::new(builder().default_headers(headers)).unwrap_err());
        assert!(
            refusal.contains(name) && refusal.contains("DefaultHeadersLayer") && !refusal.contains("hunter2")
        );
    }
}

#[cfg(all(feature = "reqwest", target_os = "linux"))]
#[tokio::test]
async fn a_route_reaches_reqwest_through_one_client_for_each_or_is_refused() {
    use {adapters::reqwest::Reqwest, tower_crawl_middleware::route::PerRoute};
    let (server, builder) = (Server::start(), || reqwest::Client::builder().no_proxy());
    server.route("/", "ok");
    let request = || get(server.url("/")).keys(json!({"bindaddress": "127.0.0.7"}));
    let refusal = Reqwest::new(builder()).unwrap().oneshot(request()).await.unwrap_err();
    assert!(refusal.to_string().contains("BindAddressLayer"));
    let routed =
        PerRoute::new(move |route| Ok(Reqwest::new(builder().local_address(route.bind.map(|it| it.ip())))?));
    ServiceBuilder::new().bind_address().service(routed).oneshot(request()).await.unwrap();
    assert_eq!(server.assert_one("/").client().ip().to_string(), "127.0.0.7");
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn reqwest_middleware_sees_each_attempt() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    fn count<'a>(
        request: reqwest::Request,
        extensions: &'a mut http::Extensions,
        next: reqwest_middleware::Next<'a>,
    ) -> futures_util::future::BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
        SEEN.fetch_add(usize::from(request.url().path() == "/flaky"), Relaxed);
        next.run(request, extensions)
    }
    let client = adapters::reqwest::Reqwest::with_middleware(reqwest::Client::builder().no_proxy(), |it| {
        it.with(count)
    });
    assert_works(polite(RetryLayer::new(), client.unwrap())).await;
    assert_eq!(SEEN.load(Relaxed), 3);
}

#[cfg(feature = "ureq")]
#[tokio::test]
async fn ureq_follows_no_redirect_of_its_own() {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    assert_works(polite(RetryLayer::new(), adapters::ureq::Ureq::new(agent))).await;
}

#[cfg(all(feature = "reqwest", feature = "ureq"))]
#[tokio::test]
async fn the_classifiers_know_the_errors_of_the_bare_clients() {
    let server = Server::start();
    let url = server.listen(Host::refusing()).url("/");
    let error = reqwest::Client::builder().no_proxy().build().unwrap().get(&url).send().await.unwrap_err();
    assert_eq!(adapters::reqwest::classify(&error), Some(ErrorKind::Connect));
    let error = ureq::Agent::config_builder().proxy(None).build().new_agent().get(&url).call().unwrap_err();
    assert_eq!(adapters::ureq::classify(&error), Some(ErrorKind::Connect));
}
