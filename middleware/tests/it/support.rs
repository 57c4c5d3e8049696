use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use http::{Method, Request, Response};
pub(crate) use serde_json::json;
pub(crate) use tower::{ServiceBuilder, ServiceExt};
pub(crate) use tower_crawl_middleware::{
    Body, Client, CrawlBuilderExt, Error, ErrorKind, FullBody, Meta, RequestExt, ResponseExt, Source,
};
use tower_crawl_middleware::{
    Erased, auth::AuthLayer, autothrottle::AutoThrottleLayer, cache::CacheLayer, client::ClientBuilder,
    cookies::CookiesLayer, default_headers::DefaultHeadersLayer, erase, offsite::OffsiteLayer,
    proxy::ProxyLayer, retry::RetryLayer, robots::RobotsLayer, slot::SlotLayer,
};
pub(crate) use tower_crawl_testserver::{Host, Reply, Server, When};

pub(crate) type Outcome = Result<Response<FullBody>, Error>;

/// The layers that tests configure. A body of `captcha` is a block page.
#[derive(Default)]
pub(crate) struct Layers {
    pub(crate) retry: RetryLayer,
    pub(crate) offsite: OffsiteLayer,
    pub(crate) headers: DefaultHeadersLayer,
    pub(crate) robots: Option<RobotsLayer>,
    pub(crate) auth: AuthLayer,
    pub(crate) cookies: CookiesLayer,
    pub(crate) cache: Option<CacheLayer>,
    pub(crate) slots: SlotLayer,
    pub(crate) throttle: Option<AutoThrottleLayer>,
    pub(crate) proxy: ProxyLayer,
    #[cfg(feature = "ftp")]
    pub(crate) ftp: tower_crawl_middleware::ftp::FtpLayer,
    #[cfg(feature = "s3")]
    pub(crate) s3: tower_crawl_middleware::s3::S3Layer,
}

impl Layers {
    /// Every host name leads to `server`. For a paused clock.
    pub(crate) fn in_memory(self, server: &Server) -> Stack {
        self.over(client(server).connector(server.connector()))
    }

    /// Over real sockets, where a retry does not wait.
    pub(crate) fn on_sockets(self, server: &Server) -> Stack {
        Self { retry: self.retry.backoff(Duration::ZERO), ..self }.over(client(server))
    }

    pub(crate) fn over(self, client: ClientBuilder) -> Stack {
        let counts = Arc::<Mutex<BTreeMap<String, u64>>>::default();
        let counter = Arc::clone(&counts);
        let routed = ServiceBuilder::new();
        #[cfg(feature = "s3")]
        let routed = routed.layer(self.s3);
        let routed = routed.layer(self.proxy).bind_address().local();
        #[cfg(feature = "ftp")]
        let routed = routed.layer(self.ftp);
        let attempt = ServiceBuilder::new()
            .layer(self.slots)
            .option_layer(self.throttle)
            .read_body()
            .data_loss()
            .decompress()
            .size_limit()
            .download_timeout()
            .latency()
            .service(routed.service(client.build()));
        let hop = ServiceBuilder::new()
            .option_layer(self.robots)
            .referer()
            .layer(self.auth)
            .layer(self.cookies)
            .option_layer(self.cache)
            .service(erase(attempt));
        let service = ServiceBuilder::new()
            .stats(move |name: &str, amount| {
                *counter.lock().unwrap().entry(name.into()).or_default() += amount
            })
            .http_error()
            .redirects()
            .layer(self.retry.when(|response: &Response<FullBody>| response.body().0 == "captcha"))
            .layer(self.offsite)
            .layer(self.headers)
            .service(erase(hop));
        Stack { service: erase(service), counts }
    }
}

pub(crate) fn client(server: &Server) -> ClientBuilder {
    Client::builder().tls_config(server.client_config())
}

#[derive(Clone)]
pub(crate) struct Stack {
    service: Erased,
    counts: Arc<Mutex<BTreeMap<String, u64>>>,
}

impl Stack {
    pub(crate) async fn send(&self, request: Request<Body>) -> Outcome {
        self.service.clone().oneshot(request).await
    }

    pub(crate) async fn get(&self, url: impl AsRef<str>) -> Outcome {
        self.send(get(url)).await
    }

    /// Sends them all at once.
    pub(crate) async fn all(&self, requests: impl IntoIterator<Item = Request<Body>>) -> Vec<Outcome> {
        futures_util::future::join_all(requests.into_iter().map(|request| self.send(request))).await
    }

    pub(crate) fn count(&self, name: &str) -> u64 {
        self.counts.lock().unwrap().get(name).copied().unwrap_or(0)
    }
}

pub(crate) fn in_memory() -> (Server, Stack) {
    let server = Server::in_memory();
    let stack = Layers::default().in_memory(&server);
    (server, stack)
}

pub(crate) fn on_sockets() -> (Server, Stack) {
    let server = Server::start();
    let stack = Layers::default().on_sockets(&server);
    (server, stack)
}

pub(crate) fn get(url: impl AsRef<str>) -> Request<Body> {
    tower_crawl_middleware::get(url).unwrap()
}

pub(crate) trait Edit {
    fn header(self, name: &'static str, value: &str) -> Self;
    fn sending(self, method: Method, body: impl Into<Body>) -> Self;
    /// Sets keys as a JSON file would.
    fn keys(self, keys: serde_json::Value) -> Self;
    fn linked_from(self, page: &Response<FullBody>) -> Self;
}

impl Edit for Request<Body> {
    fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers_mut().append(name, value.parse().unwrap());
        self
    }

    fn sending(mut self, method: Method, body: impl Into<Body>) -> Self {
        (*self.method_mut(), *self.body_mut()) = (method, body.into());
        self
    }

    fn keys(mut self, keys: serde_json::Value) -> Self {
        for (name, value) in keys.as_object().unwrap() {
            self.meta().set_json(name, value.clone());
        }
        self
    }

    fn linked_from(mut self, page: &Response<FullBody>) -> Self {
        let url = Arc::new(page.url().unwrap().clone());
        self.set_source(Arc::new(Source::new(url, page.headers(), page.extensions(), None)));
        self
    }
}

pub(crate) trait Look {
    fn text(&self) -> String;
    fn kind(&self) -> ErrorKind;
    /// The error with its causes.
    fn message(&self) -> String;
    /// `null` if it is absent.
    fn key(&self, name: &str) -> serde_json::Value;
}

impl Look for Outcome {
    #[track_caller]
    fn text(&self) -> String {
        self.as_ref().unwrap().body().text().into_owned()
    }

    #[track_caller]
    fn kind(&self) -> ErrorKind {
        self.as_ref().map(|response| (response.status(), response.body().len())).unwrap_err().kind()
    }

    #[track_caller]
    fn message(&self) -> String {
        format!("{:#}", self.as_ref().map(Response::status).unwrap_err())
    }

    #[track_caller]
    fn key(&self, name: &str) -> serde_json::Value {
        self.as_ref().map_or_else(Error::meta, ResponseExt::meta).unwrap().get_json(name).unwrap_or_default()
    }
}

pub(crate) const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// When the matching requests arrived, in whole seconds.
pub(crate) fn arrivals(server: &Server, pattern: &str) -> Vec<u64> {
    server.received(pattern).iter().map(|request| request.at().as_secs()).collect()
}

/// One header of each matching request, or `-`.
pub(crate) fn sent(server: &Server, pattern: &str, header: &str) -> Vec<String> {
    server.received(pattern).iter().map(|request| request.header(header).unwrap_or("-").to_owned()).collect()
}

thread_local!(static LOG: std::cell::RefCell<Option<Vec<u8>>> = const { std::cell::RefCell::new(None) });

/// Everything that this thread logs, at every level, through `tracing` or `log`.
pub(crate) struct Log;

impl Log {
    pub(crate) fn capture() -> Self {
        static INSTALL: std::sync::Once = std::sync::Once::new();
        INSTALL.call_once(|| {
            use tracing_subscriber::{filter::dynamic_filter_fn, prelude::*};
            let wanted =
                dynamic_filter_fn(|_, _| LOG.try_with(|log| log.borrow().is_some()).unwrap_or(false));
            let lines = tracing_subscriber::fmt::layer().with_writer(|| Log).with_filter(wanted);
            tracing_subscriber::registry().with(lines).init();
        });
        LOG.set(Some(Vec::new()));
        Self
    }

    pub(crate) fn text(&self) -> String {
        LOG.with_borrow(|log| String::from_utf8_lossy(log.as_deref().unwrap_or_default()).into_owned())
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.get_or_insert_default().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
