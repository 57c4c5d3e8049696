//! ureq beneath our layers. Its blocking calls run on tokio's pool for them.

use std::{
    io::{self, Read},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::task::spawn_blocking;
use tower::Service;
use ureq::{Agent, BodyReader};

use super::exchange::exchange;
use crate::{Body, Error, ErrorKind, future::BoxFuture};

/// A ureq agent as the bottom of a stack. Whatever its configuration, it follows no redirect and turns no
/// status into an error, since the layers must see both.
///
/// A response streams; a request's body is read whole first. A timeout above frees the caller, but the
/// blocked thread only once the agent's own timeout passes, so set one.
#[derive(Clone, Debug)]
pub struct Ureq(Agent);

impl Ureq {
    /// Wraps `agent`.
    pub fn new(agent: Agent) -> Self {
        Self(agent)
    }

    async fn send(self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let (head, body) = request.into_parts();
        let unreadable =
            |cause| Error::new(ErrorKind::InvalidRequest, "the request's body failed").caused_by(cause);
        let body = body.collect().await.map_err(unreadable)?.to_bytes();
        let sent = spawn_blocking(move || match &body[..] {
            [] => self.run(Request::from_parts(head, ())),
            body => self.run(Request::from_parts(head, body)),
        });
        let response =
            sent.await.map_err(Error::wrap)?.map_err(|error| Error::wrap(error).classify(classify))?;
        Ok(response.map(|body| Body::stream(StreamBody::new(stream::try_unfold(body.into_reader(), read)))))
    }

    fn run(&self, request: Request<impl ureq::AsSendBody>) -> Result<Response<ureq::Body>, ureq::Error> {
        let request = self.0.configure_request(request).max_redirects(0).http_status_as_error(false);
        self.0.run(request.build())
    }
}

async fn read(mut reader: BodyReader<'static>) -> io::Result<Option<(Frame<Bytes>, BodyReader<'static>)>> {
    spawn_blocking(move || {
        let mut chunk = vec![0; 64 << 10];
        let length = reader.read(&mut chunk)?;
        Ok((length > 0).then(|| (Frame::data(Bytes::copy_from_slice(&chunk[..length])), reader)))
    })
    .await?
}

/// A [`Classifier`](crate::Classifier) for ureq's errors, for a service of your own around it.
pub fn classify(error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    use ureq::{Error as E, Timeout};
    Some(match error.downcast_ref()? {
        E::HostNotFound | E::ConnectionFailed | E::Timeout(Timeout::Resolve | Timeout::Connect) => {
            ErrorKind::Connect
        }
        E::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => ErrorKind::Connect,
        E::Io(_) | E::Protocol(_) => ErrorKind::ConnectionLost,
        E::Timeout(_) => ErrorKind::Timeout,
        E::Tls(_) => ErrorKind::Tls,
        E::ConnectProxyFailed(_) => ErrorKind::Proxy,
        E::Http(_) | E::BadUri(_) | E::InvalidProxyUrl | E::RequireHttpsOnly(_) => ErrorKind::InvalidRequest,
        _ => return None,
    })
}

impl<B: Into<Body>> Service<Request<B>> for Ureq {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let agent = self.clone();
        Box::pin(exchange(request.map(Into::into), |request| agent.send(request)))
    }
}
