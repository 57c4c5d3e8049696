//! The byte stream beneath a connection.

use std::{
    io,
    net::IpAddr,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{self, Connected, HttpInfo},
    rt::TokioIo,
};
use tokio::io::{AsyncReadExt, BufReader};

/// hyper doubles a connection's buffer whenever a read fills it, up to 400 KB. This stops it at 128 KB.
const MOST_READ: usize = (128 << 10) - 1;

trait Stream: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Stream for T {}

/// Any open connection.
pub(super) struct Io {
    stream: Box<dyn Stream>,
    pub(super) peer: Option<IpAddr>,
    pub(super) http2: bool,
}

impl Io {
    pub(super) fn new<T: Read + Write + connect::Connection + Send + Unpin + 'static>(stream: T) -> Self {
        let (connected, mut extras) = (stream.connected(), http::Extensions::new());
        connected.get_extras(&mut extras);
        let peer = extras.get::<HttpInfo>().map(|info| info.remote_addr().ip());
        Self { stream: Box::new(stream), peer, http2: connected.is_negotiated_h2() }
    }

    /// Reads ahead, since rustls asks for 4 KB at a time, which would be a system call for each.
    pub(super) fn buffered(self) -> Self {
        let stream = TokioIo::new(BufReader::with_capacity(16 << 10, TokioIo::new(self.stream)));
        Self { stream: Box::new(stream), ..self }
    }

    /// Puts back the bytes that were `read` of a response, for a second parser. The request that this
    /// parser insists on writing first goes nowhere.
    pub(super) fn rewound(self, read: Bytes) -> Self {
        Self {
            stream: Box::new(Rewound { read, rest: self.stream, was_asked: false, was_answered: false }),
            ..self
        }
    }
}

impl connect::Connection for Io {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.remaining() <= MOST_READ {
            return Pin::new(&mut *self.stream).poll_read(cx, buffer);
        }
        pin!(TokioIo::new(TokioIo::new(&mut self.stream).take(MOST_READ as u64))).poll_read(cx, buffer)
    }
}

impl Write for Io {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}

struct Rewound {
    read: Bytes,
    rest: Box<dyn Stream>,
    was_asked: bool,
    was_answered: bool,
}

impl Read for Rewound {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.was_asked {
            // hyper refuses a response that comes before its request.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.was_answered = true;
        if self.read.is_empty() {
            return Pin::new(&mut *self.rest).poll_read(cx, buffer);
        }
        let length = self.read.len().min(buffer.remaining());
        buffer.put_slice(&self.read.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl Write for Rewound {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.was_asked = true;
        if self.was_answered {
            Pin::new(&mut *self.rest).poll_write(cx, bytes)
        } else {
            Poll::Ready(Ok(bytes.len()))
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.rest).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.rest).poll_shutdown(cx)
    }
}
