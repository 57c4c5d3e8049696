//! Reads the response's body, into memory or into a file.
//!
//! The layers above it see a cut or stalled body as the request's error, so they can retry it. Leave it
//! out to stream responses.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::read_body::BodyFile;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", "tea");
//! # let client = Client::builder().connector(server.connector()).build();
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("page");
//! let stack = ServiceBuilder::new().read_body().service(client);
//! assert_eq!(stack.clone().oneshot(get("http://shop.example/")?).await?.body().text(), "tea");
//! stack.oneshot(get("http://shop.example/")?.with(BodyFile, &path)).await?;
//! assert_eq!(std::fs::read_to_string(path)?, "tea");
//! # Ok(()) }
//! ```

use std::{
    io,
    path::{Path, PathBuf},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::Buf;
use http::{Request, Response, response::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use pin_project_lite::pin_project;
use tokio::io::{AsyncWriteExt, BufWriter};
use tower::{Layer, Service};

use crate::{
    BoxError, Error, ErrorKind, FullBody,
    future::{BoxFuture, Refusable},
    gather::Gather,
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
};

key!(
    /// Streams the body of a 2xx response to this file, in constant memory, and leaves the response's
    /// own body empty. The file appears only once it is whole. The size limit and timeout still apply.
    pub BodyFile, "body_file", PathBuf
);

/// Turns any response body into a [`FullBody`].
#[derive(Clone, Debug, Default)]
pub struct ReadBodyLayer {
    in_memory: bool,
}

impl ReadBodyLayer {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// A layer that leaves [`BodyFile`] to another one beneath it.
    pub fn in_memory() -> Self {
        Self { in_memory: true }
    }
}

impl<S> Layer<S> for ReadBodyLayer {
    type Service = ReadBody<S>;

    fn layer(&self, inner: S) -> ReadBody<S> {
        ReadBody { inner, in_memory: self.in_memory }
    }
}

/// The service of [`ReadBodyLayer`].
#[derive(Clone, Debug)]
pub struct ReadBody<S> {
    inner: S,
    in_memory: bool,
}

impl<S: RouteAware> RouteAware for ReadBody<S> {}

impl<S, B, R> Service<Request<B>> for ReadBody<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    R: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Error = Error;
    type Response = Response<FullBody>;
    type Future = ResponseFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut file = None;
        let future = Refusable::call(&mut self.inner, request, |request| {
            if !self.in_memory {
                file = destination(request)?;
            }
            Ok(())
        });
        ResponseFuture { state: State::Head { future, file }, head: None }
    }
}

/// The file that the request wants its body in.
fn destination<B>(request: &mut Request<B>) -> Result<Option<PathBuf>, Error> {
    let twice = "the body would be saved twice: use ReadBodyLayer::in_memory() for the upper of the two";
    let is_second = Trip::enter(request, Owner::ReadBody).contains(Owner::ReadBody);
    match trip::read(request, BodyFile)? {
        Some(_) if is_second => Err(Error::new(ErrorKind::InvalidRequest, twice)),
        path => Ok(path),
    }
}

pin_project! {
    /// The future of [`ReadBody`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, R> {
        #[pin]
        state: State<F, R>,
        head: Option<Parts>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, R> {
        Head { #[pin] future: Refusable<F>, file: Option<PathBuf> },
        Reading { #[pin] body: R, gather: Gather },
        Saving { future: BoxFuture<Result<(), Error>> },
    }
}

impl<F, R, E> Future for ResponseFuture<F, R>
where
    F: Future<Output = Result<Response<R>, E>>,
    E: Into<BoxError>,
    R: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<FullBody>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let body = loop {
            match this.state.as_mut().project() {
                StateProjection::Head { future, file } => {
                    let (head, body) = ready!(future.poll(cx))?.into_parts();
                    let next = match file.take().filter(|_| head.status.is_success()) {
                        Some(path) => {
                            State::Saving { future: Box::pin(async move { save(body, &path).await }) }
                        }
                        None => State::Reading { body, gather: Gather::default() },
                    };
                    this.state.set(next);
                    *this.head = Some(head);
                }
                StateProjection::Reading { body, gather } => {
                    ready!(gather.poll(body, usize::MAX, cx))?;
                    break FullBody(gather.take());
                }
                StateProjection::Saving { future } => {
                    ready!(future.as_mut().poll(cx))?;
                    break FullBody::default();
                }
            }
        };
        tracing::debug!(bytes = body.len(), "read the body");
        this.head.take().map_or(Poll::Pending, |head| Poll::Ready(Ok(Response::from_parts(head, body))))
    }
}

/// Streams `body` to a temporary file beside `path`, and renames it once it is whole.
pub(crate) async fn save<R: Body<Error: Into<BoxError>>>(body: R, path: &Path) -> Result<(), Error> {
    let failed = |cause: io::Error| {
        Error::new(ErrorKind::Io, format!("cannot write {}", path.display())).caused_by(cause)
    };
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tokio::fs::create_dir_all(folder).await.map_err(failed)?;
    let partial =
        tempfile::Builder::new().suffix(".part").make_in(folder, |path| std::fs::File::create_new(path));
    let (file, partial) = partial.map_err(failed)?.into_parts();
    let mut file = BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
    let mut body = pin!(body.map_err(Error::in_body));
    while let Some(frame) = body.frame().await {
        if let Ok(mut data) = frame?.into_data() {
            file.write_all_buf(&mut data.copy_to_bytes(data.remaining())).await.map_err(failed)?;
        }
    }
    file.flush().await.map_err(failed)?;
    file.get_ref().sync_data().await.map_err(failed)?;
    tracing::debug!(path = %path.display(), "saved the body");
    partial.persist(path).map_err(|error| failed(error.error))
}
