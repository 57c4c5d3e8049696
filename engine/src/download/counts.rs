//! Scrapy's `downloader/*` statistics, counted for each attempt.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{Method, Request, Response, StatusCode};
use tower::{Layer, Service};

use crate::{
    Stats,
    middleware::{
        Error, FullBody,
        future::{After, Refusable},
    },
    pipeline::Counter,
};

#[derive(Clone)]
pub(super) struct CountsLayer(Arc<Counters>);

struct Counters {
    stats: Stats,
    requests: Counter,
    gets: Counter,
    responses: Counter,
    oks: Counter,
}

impl CountsLayer {
    pub(super) fn new(stats: &Stats) -> Self {
        Self(Arc::new(Counters {
            stats: stats.clone(),
            requests: stats.counter("downloader/request_count"),
            gets: stats.counter("downloader/request_method_count/GET"),
            responses: stats.counter("downloader/response_count"),
            oks: stats.counter("downloader/response_status_count/200"),
        }))
    }
}

impl<S> Layer<S> for CountsLayer {
    type Service = Counts<S>;

    fn layer(&self, inner: S) -> Counts<S> {
        Counts { inner, counters: self.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Counts<S> {
    inner: S,
    counters: CountsLayer,
}

impl<S: Service<Request<B>, Response = Response<FullBody>, Error = Error>, B> Service<Request<B>>
    for Counts<S>
{
    type Response = Response<FullBody>;
    type Error = Error;
    type Future = Refusable<S::Future, CountsLayer>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let counters = &self.counters.0;
        counters.requests.inc();
        match request.method() {
            &Method::GET => counters.gets.inc(),
            other => counters.stats.inc(&format!("downloader/request_method_count/{other}")),
        }
        Refusable::call(&mut self.inner, request, |_| Ok(self.counters.clone()))
    }
}

impl After<FullBody> for CountsLayer {
    type Body = FullBody;

    fn after(self, result: Result<Response<FullBody>, Error>) -> Result<Response<FullBody>, Error> {
        match result.as_ref().map(Response::status) {
            Ok(StatusCode::OK) => self.0.oks.inc(),
            Ok(status) => self.0.stats.inc(&format!("downloader/response_status_count/{}", status.as_u16())),
            Err(error) => {
                self.0.stats.inc("downloader/exception_count");
                self.0.stats.inc(&format!("downloader/exception_type_count/{}", error.kind()));
            }
        }
        result.inspect(|_| self.0.responses.inc())
    }
}
