//! What the layers that answer a URL scheme themselves have in common.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::Service;
use url::Url;

use crate::{
    Body, BoxError, Error, Meta, RequestExt, address,
    body::poll_bytes,
    ext::{self, Arrival},
    future::{After, Detour, Refusable},
    trip::{self, Trip},
};

/// The future of a layer that answers some schemes itself.
pub(crate) type SchemeFuture<F, R> = Detour<Refusable<F, PassedOn>, Result<Response<SchemeBody<R>>, Error>>;

/// Answers a request for one of `schemes` with the future that `answer` gives, and passes others on.
#[inline(always)]
pub(crate) fn serve<S, B, R, F>(
    inner: &mut S,
    mut request: Request<B>,
    schemes: &[&str],
    answer: impl FnOnce(&mut Request<B>, Arc<Url>) -> Result<F, Error>,
) -> SchemeFuture<S::Future, R>
where
    S: Service<Request<B>>,
    F: Future<Output = Result<Response<Body>, Error>> + Send + 'static,
{
    let is_http = matches!(request.uri().scheme_str(), Some("http" | "https"));
    let Some(url) =
        (!is_http).then(|| request.url().ok()).flatten().filter(|url| schemes.contains(&url.scheme()))
    else {
        return Detour::Direct { future: Refusable::call(inner, request, |_| Ok(PassedOn)) };
    };
    let allowed = Trip::of(&mut request).source.as_ref().map_or(Ok(()), |source| source.check_scheme(&url));
    let started = allowed
        .and_then(|()| trip::check_owners(&request))
        .and_then(|()| answer(&mut request, Arc::clone(&url)));
    let answer = match started {
        Ok(answer) => answer,
        Err(error) => return Detour::Direct { future: Refusable::refuse(&request, error) },
    };
    let meta = request.extensions().get().map(Meta::share);
    let future = async move {
        let mut response = answer.await.map_err(|error| error.at(&url).with_meta(meta.as_ref()))?;
        tracing::debug!(scheme = url.scheme(), status = response.status().as_u16(), "answered");
        response.extensions_mut().get_or_insert_with(|| Arrival { public: address::looks_public(&url), url });
        meta.inspect(|meta| ext::attach(&mut response, meta));
        Ok(response.map(|body| SchemeBody { kind: Kind::Own { body } }))
    };
    Detour::Boxed { future: Box::pin(future) }
}

/// Wraps the body of a response that the service beneath gave.
#[doc(hidden)]
#[derive(Debug)]
pub struct PassedOn;

impl<B> After<B> for PassedOn {
    type Body = SchemeBody<B>;

    #[inline]
    fn after(self, result: Result<Response<B>, Error>) -> Result<Response<SchemeBody<B>>, Error> {
        Ok(result?.map(|body| SchemeBody { kind: Kind::Inner { body } }))
    }
}

pin_project! {
    /// The body that `LocalLayer` or `FtpLayer` gave itself, or that of the service beneath it.
    #[derive(Debug)]
    pub struct SchemeBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = Projection]
    #[derive(Debug)]
    enum Kind<B> {
        Own { #[pin] body: Body },
        Inner { #[pin] body: B },
    }
}

impl<B: http_body::Body<Error: Into<BoxError>>> http_body::Body for SchemeBody<B> {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.project().kind.project() {
            Projection::Own { body } => poll_bytes(body, cx),
            Projection::Inner { body } => poll_bytes(body, cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Own { body } => body.is_end_stream(),
            Kind::Inner { body } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Own { body } => body.size_hint(),
            Kind::Inner { body } => body.size_hint(),
        }
    }
}
