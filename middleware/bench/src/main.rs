//! What each layer adds to a request, in nanoseconds of CPU time over a service that does nothing.
//! An argument keeps only the rows whose names contain it.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hint::black_box,
    sync::Arc,
    task::{Context, Poll},
};

use cpu_time::ThreadTime;
use http::{Request, Response, Uri};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_crawl_middleware::{
    CrawlBuilderExt, FullBody, RequestExt, Source, Url, offsite::OffsiteLayer, proxy::ProxyLayer,
    route::RouteAware,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const URL: &str = "https://shop.example/product/1234?colour=red";
const ROBOTS: &str = "User-agent: *\nDisallow: /cart\nDisallow: /search*q=\nAllow: /product/\n";
const ROUNDS: usize = 25;
const REQUESTS: u32 = 5000;

#[derive(Clone)]
struct NoOp;

impl RouteAware for NoOp {}

impl Service<Request<FullBody>> for NoOp {
    type Response = Response<FullBody>;
    type Error = Infallible;
    type Future = Ready<Result<Response<FullBody>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<FullBody>) -> Self::Future {
        let text = if black_box(&request).uri().path() == "/robots.txt" { ROBOTS } else { "ok" };
        ready(Ok(Response::new(FullBody(text.into()))))
    }
}

#[async_trait::async_trait]
impl Middleware for NoOp {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(Response::new("ok").into())
    }
}

/// The least that a policy for tower's retry layer can be.
#[derive(Clone)]
struct OnServerError;

impl<E> tower::retry::Policy<Request<FullBody>, Response<FullBody>, E> for OnServerError {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut Request<FullBody>,
        result: &mut Result<Response<FullBody>, E>,
    ) -> Option<Ready<()>> {
        (!result.as_ref().is_ok_and(|response| !response.status().is_server_error())).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Request<FullBody>) -> Option<Request<FullBody>> {
        Some(request.clone())
    }
}

/// The best of several rounds, since other work on the machine only ever adds time.
async fn nanoseconds(mut one: impl AsyncFnMut()) -> f64 {
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        let start = ThreadTime::now();
        for _ in 0..REQUESTS {
            one().await;
        }
        best = best.min(start.elapsed().as_nanos() as f64 / f64::from(REQUESTS));
    }
    best
}

async fn time<S>(mut service: S, request: &dyn Fn() -> Request<FullBody>) -> f64
where
    S: Service<Request<FullBody>, Error: std::fmt::Debug>,
{
    nanoseconds(async || {
        drop(black_box(service.ready().await.expect("ready").call(request()).await.expect("a response")))
    })
    .await
}

async fn row<S>(name: &str, service: S, request: &dyn Fn() -> Request<FullBody>)
where
    S: Service<Request<FullBody>, Error: std::fmt::Debug>,
{
    if name.contains(&std::env::args().nth(1).unwrap_or_default()) {
        println!("| {name} | {:.0} |", time(service, request).await - time(NoOp, request).await);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (uri, url) = (Uri::from_static(URL), Arc::new(Url::parse(URL).expect("a URL")));
    let source = Arc::new(Source::new(Arc::clone(&url), &Default::default(), &Default::default(), None));
    let plain =
        || Request::get(uri.clone()).header("accept", "*/*").body(FullBody::default()).expect("a request");
    // A link as a crawler sends it: with its URL parsed, its keys and the page that led to it.
    let link = || {
        let mut request = Request::new(FullBody::default());
        request.set_url(Arc::clone(&url)).expect("a URL");
        request.set_source(Arc::clone(&source));
        request.meta().set_json("depth", 1.into());
        request
    };
    let deferred = || {
        let mut request = link();
        request.defer();
        request
    };
    let (new, offsite) = (ServiceBuilder::new, OffsiteLayer::new(["shop.example"]).expect("a domain"));

    println!("| Layer | ns |\n| --- | --: |");
    macro_rules! each {
        ($($layer:ident($($argument:expr)?)),*) => {$(
            row(stringify!($layer), new().$layer($($argument)?).service(NoOp), &deferred).await;
        )*};
    }
    each!(
        http_error(),
        redirects(),
        retries(),
        offsite(offsite.clone()),
        default_headers(),
        robots(),
        referer(),
        auth()
    );
    each!(
        cookies(),
        slot(),
        read_body(),
        data_loss(),
        decompress(),
        size_limit(),
        download_timeout(),
        latency()
    );
    each!(bind_address(), local());
    row("proxy", new().layer(ProxyLayer::new()).service(NoOp), &deferred).await;
    row(
        "slot and autothrottle",
        new()
            .slot()
            .layer(
                tower_crawl_middleware::autothrottle::AutoThrottleLayer::new()
                    .start_delay(Default::default())
                    .max_delay(Default::default()),
            )
            .service(NoOp),
        &deferred,
    )
    .await;
    row("cache, a hit in memory", new().cache().service(NoOp), &deferred).await;

    let stack =
        new().http_error().redirects().retries().offsite(offsite).default_headers().robots().referer().auth();
    let stack =
        stack.cookies().slot().read_body().data_loss().decompress().size_limit().download_timeout().latency();
    let stack = stack.layer(ProxyLayer::new()).bind_address().local().service(NoOp);
    row("default stack, deferred", stack.clone(), &deferred).await;
    row("default stack, in place", stack, &link).await;

    row("plain request: our retry", new().retries().service(NoOp), &plain).await;
    row("plain request: tower's retry", new().retry(OnServerError).service(NoOp), &plain).await;
    row("plain request: our redirect", new().redirects().service(NoOp), &plain).await;
    row(
        "plain request: tower-http's redirect",
        tower_http::follow_redirect::FollowRedirect::new(NoOp),
        &plain,
    )
    .await;

    let base = || ClientBuilder::new(reqwest::Client::new());
    let retry =
        RetryTransientMiddleware::new_with_policy(ExponentialBackoff::builder().build_with_max_retries(2));
    let mut times = Vec::new();
    for client in [base().with(retry).with(NoOp).build(), base().with(NoOp).build()] {
        let request = || client.get(Url::clone(&url)).header("accept", "*/*").send();
        times.push(nanoseconds(async || drop(black_box(request().await.expect("a response")))).await);
    }
    println!("| plain request: reqwest-retry | {:.0} |", times[0] - times[1]);
}
