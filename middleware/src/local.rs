//! Answers `file:` and `data:` URLs, and passes the rest on.
//!
//! Build such a request with [`get`](crate::get), since a `Uri` cannot hold its URL. A remote response
//! never leads to a local one.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().read_body().local().service(client);
//! assert_eq!(stack.oneshot(get("data:,green%20tea")?).await?.body().text(), "green tea");
//! # Ok(()) }
//! ```

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::TryStreamExt;
use http::{HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio_util::io::ReaderStream;
use tower::{Layer, Service};
use url::Url;

use crate::{
    Body, BoxError, Error, ErrorKind,
    route::RouteAware,
    scheme::{self, SchemeBody, SchemeFuture},
};

/// Serves local URLs. Put it beneath the layers that limit and read the body.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LocalLayer;

impl LocalLayer {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for LocalLayer {
    type Service = Local<S>;

    fn layer(&self, inner: S) -> Local<S> {
        Local { inner }
    }
}

/// The service of [`LocalLayer`].
#[derive(Clone, Debug)]
pub struct Local<S> {
    inner: S,
}

impl<S: RouteAware> RouteAware for Local<S> {}

impl<S, B, R> Service<Request<B>> for Local<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<SchemeBody<R>>;
    type Future = SchemeFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        scheme::serve(&mut self.inner, request, &["file", "data"], |_, url| Ok(read(url)))
    }
}

async fn read(url: Arc<Url>) -> Result<Response<Body>, Error> {
    let (body, media_type) = if url.scheme() == "data" { decode(&url)? } else { open(&url).await? };
    let mut response = Response::new(body);
    response
        .headers_mut()
        .extend(media_type.and_then(|it| HeaderValue::try_from(it).ok()).map(|it| (CONTENT_TYPE, it)));
    Ok(response)
}

fn decode(url: &Url) -> Result<(Body, Option<String>), Error> {
    let invalid =
        |cause: BoxError| Error::new(ErrorKind::InvalidRequest, "not a valid data: URL").caused_by(cause);
    let data = data_url::DataUrl::process(url.as_str()).map_err(|cause| invalid(cause.into()))?;
    let (bytes, _) = data.decode_to_vec().map_err(|cause| invalid(cause.into()))?;
    Ok((bytes.into(), Some(data.mime_type().to_string())))
}

async fn open(url: &Url) -> Result<(Body, Option<String>), Error> {
    let path = url
        .to_file_path()
        .map_err(|()| Error::new(ErrorKind::InvalidRequest, "not a path on this machine"))?;
    let failed = |cause| Error::new(ErrorKind::Io, "cannot read the file").caused_by(cause);
    let chunks = ReaderStream::with_capacity(tokio::fs::File::open(&path).await.map_err(failed)?, 64 << 10);
    let body = Body::stream(StreamBody::new(chunks.map_ok(Frame::data).map_err(failed)));
    Ok((body, mime_guess::from_path(path).first_raw().map(str::to_owned)))
}
