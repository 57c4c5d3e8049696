//! One open connection, and the body that arrives on it.

use std::{
    fmt, io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http2},
};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;

use super::{
    http1::Exchanges,
    io::Io,
    pool::{Key, OwnedKey, Pool, Ticket},
};
use crate::{
    Body, BoxError, Error, ErrorKind, Meta,
    error::causes,
    meta::{DownloadFlags, Flag},
};

/// The most bytes of response headers.
pub(super) const MOST_HEADER_BYTES: usize = 320 << 10;

pub(super) enum Connection {
    Http1(Box<Http1>),
    Http2(Box<Http2>),
}

pub(super) struct Http1 {
    exchanges: Exchanges,
    /// The `Host` header of its origin.
    pub(super) host: HeaderValue,
    peer: Option<IpAddr>,
    pub(super) key: Arc<OwnedKey>,
    _ticket: Ticket,
}

#[derive(Clone)]
pub(super) struct Http2 {
    pub(super) sender: http2::SendRequest<Body>,
    peer: Option<IpAddr>,
    pub(super) key: Arc<OwnedKey>,
    /// Its other holders are the requests in flight.
    pub(super) ticket: Arc<Ticket>,
}

pub(super) struct Failure {
    pub(super) error: hyper::Error,
    /// The request, if it was never written.
    pub(super) unsent: Option<Box<Request<Body>>>,
    /// Whether an HTTP/2 server said that it did not process the request.
    pub(super) unprocessed: bool,
}

impl From<hyper::Error> for Box<Failure> {
    fn from(error: hyper::Error) -> Self {
        Box::new(Failure { error, unsent: None, unprocessed: false })
    }
}

impl From<TrySendError<Request<Body>>> for Box<Failure> {
    fn from(mut failure: TrySendError<Request<Body>>) -> Self {
        let (unsent, error) = (failure.take_message().map(Box::new), failure.into_error());
        let refused = |error: &h2::Error| {
            error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        let unprocessed = causes(&error).filter_map(|cause| cause.downcast_ref()).any(refused);
        Box::new(Failure { error, unsent, unprocessed })
    }
}

impl Connection {
    pub(super) async fn handshake(
        io: Io,
        peer: Option<IpAddr>,
        key: &Key<'_>,
        ticket: Ticket,
        pool: &Pool,
    ) -> Result<Self, Error> {
        fn failed(cause: impl Into<BoxError>) -> Error {
            Error::new(ErrorKind::Connect, "the HTTP handshake failed").caused_by(cause)
        }
        if io.http2 {
            // Requests that arrive together each dial, since nobody knew the protocol; the first is kept.
            if let Some(shared) = pool.take_shared(key) {
                return Ok(shared);
            }
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, driver) =
                builder.max_header_list_size(MOST_HEADER_BYTES as u32).handshake(io).await.map_err(failed)?;
            tokio::spawn(driver);
            let connection = Http2 { sender, peer, key: key.to_owned(), ticket: Arc::new(ticket) };
            pool.share(connection.clone());
            return Ok(Self::Http2(Box::new(connection)));
        }
        let exchanges = Exchanges::new(io).await.map_err(failed)?;
        let host =
            HeaderValue::from_str(key.origin.rsplit('/').next().unwrap_or_default()).map_err(failed)?;
        Ok(Self::Http1(Box::new(Http1 { exchanges, host, peer, key: key.to_owned(), _ticket: ticket })))
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    /// The address that was dialled, unless that was a proxy's or the connector did not say.
    pub(super) fn peer(&self) -> Option<IpAddr> {
        match self {
            Self::Http1(connection) => connection.peer,
            Self::Http2(connection) => connection.peer,
        }
    }

    pub(super) async fn send(
        mut self,
        request: Box<Request<Body>>,
        pool: &Pool,
        meta: Option<&Meta>,
    ) -> Result<Response<ResponseBody>, Box<Failure>> {
        let response = match &mut self {
            Self::Http1(connection) => connection.exchanges.send(request).await?,
            Self::Http2(connection) => {
                let sent = Box::pin(connection.sender.try_send_request(*request))
                    .await
                    .map_err(Box::<Failure>::from);
                // A connection that refuses one stream may still take others, but one that is going away will not.
                sent.inspect_err(|failure| {
                    let stream_only = causes(&failure.error)
                        .filter_map(|cause| cause.downcast_ref())
                        .any(h2::Error::is_reset);
                    if !stream_only {
                        pool.unshare(connection);
                    }
                })?
            }
        };
        let until_close = !self.is_http2()
            && response.body().size_hint().exact().is_none()
            && !response.headers().contains_key(header::TRANSFER_ENCODING);
        let flag_in = until_close.then(|| meta.map(Meta::share).unwrap_or_default());
        let mut response = response.map(|incoming| ResponseBody {
            incoming,
            lease: Mutex::new(Some((self, pool.clone()))),
            flag_in,
        });
        if let Some(meta) = response.body().flag_in.as_ref().map(Meta::share) {
            response.extensions_mut().insert(meta);
        }
        if response.body().incoming.is_end_stream() {
            response.body_mut().release();
        }
        Ok(response)
    }
}

/// The body of a response. Its connection returns to the pool once it has been read to the end.
pub struct ResponseBody {
    incoming: Incoming,
    // The lock is never taken; it makes a response `Sync`.
    lease: Mutex<Option<(Connection, Pool)>>,
    /// Set if only the end of the connection ends the body.
    flag_in: Option<Meta>,
}

impl ResponseBody {
    fn release(&mut self) {
        if let Some((Connection::Http1(mut connection), pool)) = self.lease.get_mut().take()
            && connection.exchanges.settle()
        {
            pool.put(connection);
        }
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let incoming = Pin::new(&mut this.incoming);
        let frame = match this.lease.get_mut() {
            None => None,
            Some((Connection::Http1(connection), _)) => ready!(connection.exchanges.poll_frame(incoming, cx)),
            Some(_) => ready!(incoming.poll_frame(cx)),
        };
        match frame.transpose() {
            Ok(frame) => {
                if frame.is_none() || this.incoming.is_end_stream() {
                    this.release();
                }
                Poll::Ready(frame.map(Ok))
            }
            Err(error) => {
                *this.lease.get_mut() = None;
                let no_close_notify = causes(&error)
                    .filter_map(|cause| cause.downcast_ref::<io::Error>())
                    .any(|cause| cause.kind() == io::ErrorKind::UnexpectedEof);
                match this.flag_in.as_ref().filter(|_| no_close_notify) {
                    Some(meta) => {
                        meta.append(DownloadFlags, Flag::Partial);
                        Poll::Ready(None)
                    }
                    None => Poll::Ready(Some(Err(Error::in_body(error)))),
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("length", &self.size_hint().exact()).finish()
    }
}
