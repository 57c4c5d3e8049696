//! A byte stream of any kind, with a buffer for reading.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::timeout,
};

/// How long a client may fall silent in the middle of a request.
const PATIENCE: Duration = Duration::from_secs(60);
/// How much is read ahead while the server is only watching for the client to leave.
const READ_AHEAD: usize = 1 << 20;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Makes dropping the stream a reset, rather than an orderly close.
    fn arm_reset(&self);
}

impl Io for TcpStream {
    fn arm_reset(&self) {
        let _ = socket2::SockRef::from(self).set_linger(Some(Duration::ZERO));
    }
}

pub(super) struct Wire {
    io: Box<dyn Io>,
    /// Read, and not yet used.
    pub(super) buffer: BytesMut,
}

impl Wire {
    pub(super) fn new(io: impl Io) -> Self {
        Self { io: Box::new(io), buffer: BytesMut::new() }
    }

    /// Reads more into the buffer. Returns false at the end of the stream.
    pub(super) async fn fill(&mut self) -> io::Result<bool> {
        self.buffer.reserve(4096);
        Ok(self.io.read_buf(&mut self.buffer).await? > 0)
    }

    /// Reads more of something that the client has begun.
    pub(super) async fn fill_more(&mut self) -> io::Result<()> {
        match timeout(PATIENCE, self.fill()).await?? {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Reads until the buffer holds this many bytes.
    pub(super) async fn fill_to(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            self.fill_more().await?;
        }
        Ok(())
    }

    /// Reads just far enough to tell whether the stream starts so.
    #[cfg(feature = "http2")]
    pub(super) async fn starts_with(&mut self, prefix: &[u8]) -> io::Result<bool> {
        while self.buffer.len() < prefix.len() && prefix.starts_with(&self.buffer) && self.fill().await? {}
        Ok(self.buffer.starts_with(prefix))
    }

    /// Resolves when the client has closed its side.
    pub(super) async fn closed(&mut self) {
        while self.buffer.len() < READ_AHEAD {
            if !self.fill().await.unwrap_or(false) {
                return;
            }
        }
        std::future::pending().await
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.io.write_all(bytes).await?;
        self.io.flush().await
    }

    /// Closes, and for a moment discards what still comes: unread bytes would turn the close into a
    /// reset, which can cost the client the last reply.
    pub(super) async fn close_gently(&mut self) -> io::Result<()> {
        self.io.shutdown().await?;
        timeout(Duration::from_secs(2), tokio::io::copy(&mut self.io, &mut tokio::io::sink()))
            .await?
            .map(drop)
    }
}

impl Io for Wire {
    fn arm_reset(&self) {
        self.io.arm_reset();
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        let length = self.buffer.len().min(buf.remaining());
        buf.put_slice(&self.buffer[..length]);
        self.buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

super::delegate_write!(AsyncWrite => Wire, |wire| &mut wire.io);
