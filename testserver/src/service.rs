//! The server as a tower `Service`.

use std::{
    error::Error,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, Version, header::HOST};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use tower_service::Service;

use crate::Connector;

type BoxError = Box<dyn Error + Send + Sync>;

/// The server as a `Service` from requests to responses, with no client and no socket.
///
/// Each call makes one HTTP/1.1 exchange in memory, so every fault behaves as it does on the wire, and
/// the body streams. Errors are a `hyper::Error`, or an `io::Error` if the host refuses. A URI with no
/// host goes to `http://server.test`.
#[derive(Clone, Debug)]
pub struct MemoryService(Connector);

impl MemoryService {
    pub(crate) fn new(connector: Connector) -> Self {
        Self(connector)
    }
}

impl<B> Service<Request<B>> for MemoryService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Incoming>, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let connector = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(Into::into)?.to_bytes();
            exchange(connector, Request::from_parts(head, Full::new(body))).await
        })
    }
}

async fn exchange(
    mut connector: Connector,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, BoxError> {
    let uri = request.uri();
    let origin = if uri.host().is_some() { uri.clone() } else { Uri::from_static("http://server.test") };
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{}{query}", uri.path()).parse()?;
    *request.version_mut() = request.version().min(Version::HTTP_11);
    if let Some(host) = origin.authority().and_then(|authority| authority.as_str().rsplit('@').next()) {
        request.headers_mut().entry(HOST).or_insert(HeaderValue::from_str(host)?);
    }
    let (mut sender, connection) = http1::handshake(connector.call(origin).await?).await?;
    // It ends when the response is read or dropped, and its errors reach the caller through those.
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
