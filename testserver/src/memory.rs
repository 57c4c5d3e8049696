//! The in-memory transport.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::Uri;
use hyper::rt::ReadBufCursor;
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower_service::Service;

use crate::{
    net::pipe::{self, Pipe},
    shared::Shared,
};

/// A hyper-util connector whose connections stay in memory. Every host name leads to the server.
///
/// For an `https` URL, put TLS on top as you would over TCP, or send plain HTTP: the server takes
/// either, and records the request as `https`.
#[derive(Clone)]
pub struct Connector {
    shared: Arc<Shared>,
    client_ip: IpAddr,
}

impl Connector {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, client_ip: Ipv4Addr::LOCALHOST.into() }
    }

    /// Makes its connections appear to come from this address, rather than 127.0.0.1.
    #[must_use]
    pub fn client_ip(self, ip: impl Into<IpAddr>) -> Self {
        Self { client_ip: ip.into(), ..self }
    }
}

impl Service<Uri> for Connector {
    type Response = MemoryStream;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<MemoryStream>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { shared, client_ip } = self.clone();
        Box::pin(async move {
            let no_host = || io::Error::new(io::ErrorKind::InvalidInput, format!("{uri} has no host"));
            let is_https = uri.scheme_str() == Some("https");
            let pipe = pipe::connect(&shared, uri.host().ok_or_else(no_host)?, is_https, client_ip).await?;
            Ok(MemoryStream(TokioIo::new(pipe)))
        })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("client_ip", &self.client_ip).finish_non_exhaustive()
    }
}

/// The client's end of an in-memory connection. It has both hyper's I/O traits and tokio's.
#[derive(Debug)]
pub struct MemoryStream(TokioIo<Pipe>);

impl Connection for MemoryStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl hyper::rt::Read for MemoryStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        hyper::rt::Read::poll_read(Pin::new(&mut self.0), cx, buf)
    }
}

impl AsyncRead for MemoryStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(self.0.inner_mut()).poll_read(cx, buf)
    }
}

crate::net::delegate_write!(hyper::rt::Write => MemoryStream, |stream| stream.0.inner_mut());
crate::net::delegate_write!(AsyncWrite => MemoryStream, |stream| stream.0.inner_mut());
