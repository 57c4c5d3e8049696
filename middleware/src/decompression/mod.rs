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

mod decoder;
mod gzip;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderValue, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use url::Url;

use self::decoder::{Chain, Coding};
use crate::{
    BoxError, Error, ErrorKind, Meta, RequestExt,
    future::{After, Refusable},
    gather::Gather,
    limits::{Limits, Meter},
    meta::{DownloadFlags, Flag},
    route::RouteAware,
};

/// More codings on one body than this are left in the header, undecoded.
const MOST_CODINGS: usize = 5;
/// A gzip body up to this size is inflated in one call, which takes half the time.
const MOST_AT_ONCE: usize = 1 << 20;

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

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if !self.off {
            request
                .headers_mut()
                .entry(ACCEPT_ENCODING)
                .or_insert(const { HeaderValue::from_static("gzip, deflate, br, zstd") });
        }
        let prepared = request.url().map(|url| Decode { url, meta: request.meta().share(), off: self.off });
        Refusable::call(&mut self.inner, request, prepared)
    }
}

/// Wraps the body for [`Decompression`].
pub struct Decode {
    url: Arc<Url>,
    meta: Meta,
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
            return Ok(response.map(|inner| DecodedBody { inner, decoding: None }));
        }
        tracing::debug!(?codings, "decoding the body");
        crate::ext::attach(&mut response, &self.meta);
        let limits = response
            .extensions_mut()
            .remove()
            .map_or_else(|| Limits::default().for_request(Some(&self.meta)), Ok)?;
        let decoding = Decoding {
            gather: (codings == [Coding::Gzip]).then(Gather::default),
            chain: Chain::new(&codings),
            meter: Meter { limits, url: self.url, total: 0 },
            meta: self.meta,
            unread: response.status().is_redirection(),
            cut: None,
            done: false,
        };
        Ok(response.map(|inner| DecodedBody { inner, decoding: Some(Box::new(decoding)) }))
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

pin_project! {
    /// A body with its content codings undone.
    pub struct DecodedBody<B> {
        #[pin]
        inner: B,
        decoding: Option<Box<Decoding>>,
    }
}

impl<B> std::fmt::Debug for DecodedBody<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecodedBody").finish_non_exhaustive()
    }
}

struct Decoding {
    /// The input so far, while it may yet be inflated in one call.
    gather: Option<Gather>,
    chain: Chain,
    meter: Meter,
    meta: Meta,
    /// Nobody reads a redirect's body, so a corrupt one must not stop the redirect.
    unread: bool,
    /// Why the input ended early. It is reported after what can still be decoded.
    cut: Option<Error>,
    done: bool,
}

impl Decoding {
    fn poll<B>(&mut self, mut inner: Pin<&mut B>, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        if self.done {
            return Poll::Ready(Ok(None));
        }
        if let Some(gather) = &mut self.gather {
            let ended = match gather.poll(inner.as_mut(), MOST_AT_ONCE, cx) {
                Poll::Pending if inner.size_hint().upper().is_some() => return Poll::Pending,
                // A body of unknown length may be a live stream, whose reader wants what there is.
                Poll::Pending => false,
                Poll::Ready(Ok(ended)) => ended,
                Poll::Ready(Err(error)) => {
                    self.cut = Some(error);
                    true
                }
            };
            let input = gather.take();
            if input.is_empty() && !ended {
                return Poll::Pending;
            }
            self.gather = None;
            if let Some(whole) = (ended && self.cut.is_none()).then(|| gzip::inflate_whole(&input)).flatten()
            {
                self.meter.add(whole.len(), "decoded")?;
                self.finish();
                return Poll::Ready(Ok(Some(whole)));
            }
            self.chain.feed(input, ended);
        }
        loop {
            match self.chain.pull() {
                Ok(Some(output)) => {
                    return Poll::Ready(self.meter.add(output.len(), "decoded").map(|()| Some(output)));
                }
                Ok(None) if !self.chain.has_ended() => {}
                Ok(None) => {
                    self.finish();
                    return Poll::Ready(self.cut.take().map_or(Ok(None), Err));
                }
                Err(error) => return Poll::Ready(Err(self.cut.take().unwrap_or(error).at(&self.meter.url))),
            }
            match ready!(inner.as_mut().poll_frame(cx)) {
                Some(Ok(frame)) => {
                    let data = frame.into_data().ok().map(|mut data| data.copy_to_bytes(data.remaining()));
                    self.chain.feed(data.unwrap_or_default(), false);
                }
                end => {
                    self.cut = end.and_then(Result::err).map(Error::in_body);
                    self.chain.feed(Bytes::new(), true);
                }
            }
        }
    }

    fn finish(&mut self) {
        self.done = true;
        if self.chain.has_bad_trailer() {
            tracing::debug!("the gzip trailer is missing or wrong");
            self.meta.append(DownloadFlags, Flag::BadTrailer);
        }
        self.meta.count(format_args!("httpcompression/response_count"), 1);
        self.meta.count(format_args!("httpcompression/response_bytes"), self.meter.total);
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for DecodedBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.project();
        let Some(decoding) = this.decoding else { return crate::body::poll_bytes(this.inner, cx) };
        let output = ready!(decoding.poll(this.inner, cx));
        decoding.done |= output.is_err();
        match output {
            Err(error) if decoding.unread && error.kind() == ErrorKind::Decode => Poll::Ready(None),
            output => Poll::Ready(output.map(|output| output.map(Frame::data)).transpose()),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.decoding.as_ref().map_or_else(|| self.inner.is_end_stream(), |decoding| decoding.done)
    }

    fn size_hint(&self) -> SizeHint {
        if self.decoding.is_some() { SizeHint::default() } else { self.inner.size_hint() }
    }
}
