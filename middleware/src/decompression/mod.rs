//! Offers and decodes gzip, deflate, brotli and zstd, with a limit on the decoded size.
//!
//! It is as lenient as a browser: `deflate` may lack its zlib wrapper, stray bytes may follow a stream,
//! and a gzip trailer may be missing or wrong, which is flagged. A stream that ends early is an error.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::text("tea").compress(tower_crawl_testserver::Coding::Brotli));
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().read_body().decompress().service(client);
//! assert_eq!(stack.oneshot(get("http://shop.example/")?).await?.body().text(), "tea");
//! # Ok(()) }
//! ```

mod body;
mod decoder;
mod gzip;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{
    HeaderMap, HeaderValue, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body::Body;
use tower::{Layer, Service};
use url::Url;

pub use self::body::DecodedBody;
use self::decoder::Coding;
use crate::{
    BoxError, Error, Meta, RequestExt,
    future::{After, Refusable},
    limits::{Limits, Meter},
    route::RouteAware,
    trip::Trip,
};

/// More codings on one body than this are left in the header, undecoded.
const MOST_CODINGS: usize = 5;

/// Adds `Accept-Encoding` and decodes the body.
///
/// The decoded size is held to `download_maxsize`, or else to the limit of `SizeLimitLayer`, or else to 1 GiB.
#[derive(Clone, Debug, Default)]
pub struct DecompressionLayer {
    off: bool,
}

impl DecompressionLayer {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns the layer off without changing the type of the stack: nothing is offered or decoded.
    #[must_use]
    pub fn enabled(self, enabled: bool) -> Self {
        Self { off: !enabled }
    }
}

impl<S> Layer<S> for DecompressionLayer {
    type Service = Decompression<S>;

    fn layer(&self, inner: S) -> Decompression<S> {
        Decompression { inner, off: self.off }
    }
}

/// The service of [`DecompressionLayer`].
#[derive(Clone, Debug)]
pub struct Decompression<S> {
    inner: S,
    off: bool,
}

impl<S: RouteAware> RouteAware for Decompression<S> {}

impl<S, B, R> Service<Request<B>> for Decompression<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    R: Body,
{
    type Error = Error;
    type Response = Response<DecodedBody<R>>;
    type Future = Refusable<S::Future, Decode>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| {
            if !self.off {
                let offer = const { HeaderValue::from_static("gzip, deflate, br, zstd") };
                request.headers_mut().entry(ACCEPT_ENCODING).or_insert(offer);
            }
            let limits = request.extensions().get::<Trip>().map(|trip| trip.limits).unwrap_or_default();
            Ok(Decode { url: request.url()?, meta: request.meta().share(), limits, off: self.off })
        })
    }
}

/// Wraps the body for [`Decompression`].
#[doc(hidden)]
pub struct Decode {
    url: Arc<Url>,
    meta: Meta,
    /// Those of a `SizeLimitLayer` above; one beneath puts its own on the response.
    limits: Limits,
    off: bool,
}

impl std::fmt::Debug for Decode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decode").finish_non_exhaustive()
    }
}

impl<B: Body> After<B> for Decode {
    type Body = DecodedBody<B>;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<DecodedBody<B>>, Error> {
        let mut response = result?;
        let codings = if self.off || response.body().is_end_stream() {
            Vec::new()
        } else {
            take_codings(response.headers_mut())
        };
        if codings.is_empty() {
            return Ok(response.map(DecodedBody::plain));
        }
        tracing::debug!(?codings, "decoding the body");
        crate::ext::attach(&mut response, &self.meta);
        let limits = response
            .extensions_mut()
            .remove()
            .map_or_else(|| self.limits.for_request(Some(&self.meta)), Ok)?;
        let (meter, status) = (Meter { limits, url: self.url, total: 0 }, response.status());
        Ok(response.map(|inner| DecodedBody::new(inner, &codings, meter, self.meta, status)))
    }
}

/// Removes from `Content-Encoding` the codings that can be undone, and returns them outermost first.
fn take_codings(headers: &mut HeaderMap) -> Vec<Coding> {
    if !headers.contains_key(CONTENT_ENCODING) {
        return Vec::new();
    }
    let values = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let is_nothing =
        |name: &[u8]| ["", "identity", "none"].iter().any(|word| name.eq_ignore_ascii_case(word.as_bytes()));
    let names: Vec<_> = values.map(<[u8]>::trim_ascii).filter(|name| !is_nothing(name)).collect();
    let codings: Vec<_> =
        names.iter().rev().map_while(|name| Coding::named(name)).take(MOST_CODINGS).collect();
    if !codings.is_empty() {
        match HeaderValue::try_from(names[..names.len() - codings.len()].join(&b", "[..])) {
            Ok(left) if !left.is_empty() => headers.insert(CONTENT_ENCODING, left),
            _ => headers.remove(CONTENT_ENCODING),
        };
        headers.remove(CONTENT_LENGTH);
    }
    codings
}
