//! Decides whether a body that ended early is an error, or is delivered as far as it came.
//!
//! One that is delivered has [`Flag::DataLoss`] in [`DownloadFlags`].
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::data_loss::{DownloadFailOnDataLoss, DownloadFlags, Flag};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::text("0123456789").hang_up_after(4));
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().read_body().data_loss().service(client);
//! let cut = stack.oneshot(get("http://shop.example/")?.with(DownloadFailOnDataLoss, false)).await?;
//! assert_eq!(cut.meta().unwrap().get(DownloadFlags)?, Some(vec![Flag::DataLoss]));
//! # Ok(()) }
//! ```

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{Layer, Service};

pub use crate::meta::{DownloadFlags, Flag};
use crate::{
    BoxError, Error, ErrorKind, Meta, RequestExt, ext,
    future::{After, Refusable},
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
};

key!(
    /// Whether a body that ends early is an error, which can be retried.
    pub DownloadFailOnDataLoss, "download_fail_on_dataloss", bool
);

/// Fails a cut body with [`ErrorKind::DataLoss`], unless told to deliver it.
#[derive(Clone, Debug, Default)]
pub struct DataLossLayer {
    deliver: bool,
}

impl DataLossLayer {
    /// A cut body is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a cut body is an error, for requests that do not say.
    #[must_use]
    pub fn fail(self, fail: bool) -> Self {
        Self { deliver: !fail }
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<Tolerance, Error> {
        Trip::enter(request, Owner::DataLoss);
        let fail = trip::read(request, DownloadFailOnDataLoss)?.unwrap_or(!self.deliver);
        Ok(Tolerance((!fail).then(|| request.meta().share())))
    }
}

impl<S> Layer<S> for DataLossLayer {
    type Service = DataLoss<S>;

    fn layer(&self, inner: S) -> DataLoss<S> {
        DataLoss { inner, config: self.clone() }
    }
}

/// The service of [`DataLossLayer`].
#[derive(Clone, Debug)]
pub struct DataLoss<S> {
    inner: S,
    config: DataLossLayer,
}

impl<S: RouteAware> RouteAware for DataLoss<S> {}

impl<S, B, R> Service<Request<B>> for DataLoss<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
{
    type Error = Error;
    type Response = Response<TolerantBody<R>>;
    type Future = Refusable<S::Future, Tolerance>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.prepare(request))
    }
}

/// Wraps the body for [`DataLoss`].
#[derive(Debug)]
#[doc(hidden)]
pub struct Tolerance(Option<Meta>);

impl<B> After<B> for Tolerance {
    type Body = TolerantBody<B>;

    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<TolerantBody<B>>, Error> {
        let mut response = result?;
        if let Some(meta) = &self.0 {
            ext::attach(&mut response, meta);
        }
        Ok(response.map(|inner| TolerantBody { inner, flag_in: self.0, cut: false }))
    }
}

pin_project! {
    /// A body that may end early without an error.
    #[derive(Debug)]
    pub struct TolerantBody<B> {
        #[pin]
        inner: B,
        flag_in: Option<Meta>,
        cut: bool,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for TolerantBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let this = self.project();
        if *this.cut {
            return Poll::Ready(None);
        }
        match (ready!(this.inner.poll_frame(cx)).transpose().map_err(Error::in_body), this.flag_in) {
            (Err(error), Some(meta)) if error.kind() == ErrorKind::DataLoss => {
                tracing::debug!("delivering a body that ended early");
                meta.append(DownloadFlags, Flag::DataLoss);
                *this.cut = true;
                Poll::Ready(None)
            }
            (frame, _) => Poll::Ready(frame.transpose()),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.cut || self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.flag_in.is_some() { SizeHint::default() } else { self.inner.size_hint() }
    }
}
