//! The order of the default stack.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Service, ServiceBuilder};
use tower_http::map_response_body::MapResponseBody;

use super::{
    Choices, Downloader, Downloads, Layers, Seeds, counts::CountsLayer, layers, redirects::Redirects,
};
use crate::{
    Settings, Stats,
    middleware::{
        Body, Error, FullBody,
        follow::Follow,
        latency::LatencyLayer,
        local::LocalLayer,
        meta::{Owner, Owners},
        read_body::ReadBodyLayer,
    },
    pipeline::Counter,
};

impl Layers {
    /// Requests pass through `stack`, `each_attempt` and `wire`, each from top to bottom.
    pub(crate) fn stack(self, settings: &Settings, choices: Choices, stats: &Stats) -> Downloads {
        let Choices { client, is_blocked, whole_stack, own, .. } = choices;
        let concurrency = settings.get_or_default("CONCURRENT_REQUESTS");
        if let Some(stack) = whole_stack {
            return Downloads::new(stack, Owners::NONE, Seeds::default(), concurrency, stats);
        }
        let (seeds, allowed) = (Seeds::default(), self.offsite.clone());
        let seeded = Seeds::clone(&seeds);
        let is_named = move |host: &str| allowed.lists(host) || seeded.read().contains(host);
        let is_blocked = move |response: &Response<FullBody>| {
            is_blocked.as_ref().is_some_and(|is_blocked| is_blocked(response))
        };

        #[cfg(not(feature = "cache"))]
        let cache = tower::layer::util::Identity::new();
        #[cfg(feature = "cache")]
        let cache = tower::util::option_layer(self.cache.clone());
        #[cfg(not(feature = "ftp"))]
        let ftp = tower::layer::util::Identity::new();
        #[cfg(feature = "ftp")]
        let ftp = self.ftp.trust_hosts(is_named.clone());
        #[cfg(not(feature = "s3"))]
        let s3 = tower::layer::util::Identity::new();
        #[cfg(feature = "s3")]
        let s3 = self.s3;

        let wire = ServiceBuilder::new()
            .layer(self.timeout)
            .layer(LatencyLayer::new())
            .layer(s3)
            // Beneath everything that makes a request of its own, so that none goes unrouted.
            .layer(self.proxy)
            .layer(self.bind_address)
            .layer(LocalLayer::new())
            .layer(ftp)
            .service(layers::client(settings, client).trust_hosts(is_named).build());

        let each_attempt = ServiceBuilder::new()
            .option_layer(self.cookies)
            .layer(CountsLayer::new(stats))
            // Beneath credentials and cookies, which are part of its key; above the slots, so that a hit costs no delay.
            .layer(cache)
            // Above the body and the deadline: a place is held until the last byte, and waiting for it is free.
            .layer(self.slots)
            .option_layer(self.autothrottle)
            // Beneath retry, since a cut or stalled body comes after the head.
            .layer(ReadBodyLayer::new())
            .layer(self.data_loss)
            .layer(self.decompression)
            .layer(self.size_limit)
            .service(count_bytes(wire, stats.counter("downloader/response_bytes")));
        let each_attempt =
            own.into_iter().rev().fold(Downloader::new(each_attempt), |inner, wrap| wrap(inner));

        let redirects = Redirects { location: self.redirect, refresh: self.meta_refresh };
        let stack = ServiceBuilder::new()
            .layer(self.http_error)
            .layer_fn(|inner| Follow::new(inner, redirects.clone()))
            // Beneath redirects, so that a failed hop is repeated rather than the whole chain.
            .option_layer(self.retry.map(|retry| retry.when(is_blocked)))
            // Beneath the layers that repeat, so that each hop is judged afresh.
            .layer(self.offsite)
            // Above robots.txt, whose rules are chosen by the User-Agent.
            .layer(self.headers)
            .option_layer(self.robots)
            .option_layer(self.referer)
            .layer(self.auth)
            .service(each_attempt);

        let optional = [
            Owner::Retry,
            Owner::Robots,
            Owner::RefererPolicy,
            Owner::Cookies,
            Owner::Cache,
            Owner::AutoThrottle,
        ];
        let excused = optional.into_iter().fold(Owners::NONE, Owners::with);
        Downloads {
            #[cfg(feature = "cache")]
            cache: self.cache,
            ..Downloads::new(Downloader::new(stack), excused, seeds, concurrency, stats)
        }
    }
}

/// Counts the bytes of each body as they arrive. Its opaque type also halves the stack for the compiler,
/// whose time grows exponentially with the number of layers that it sees at once.
fn count_bytes<S, R>(
    inner: S,
    received: Counter,
) -> impl Service<
    Request<Body>,
    Response = Response<impl http_body::Body<Data = Bytes, Error = Error> + Send + 'static>,
    Error = Error,
    Future: Send,
> + Clone
+ Send
+ Sync
+ 'static
where
    S: Service<Request<Body>, Response = Response<R>, Error = Error, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    R: http_body::Body<Data = Bytes, Error = Error> + Send + 'static,
{
    MapResponseBody::new(inner, move |body: R| {
        let received = received.clone();
        body.inspect_frame(move |frame| received.add(frame.data_ref().map_or(0, |data| data.len() as u64)))
    })
}
