//! Requests and responses on an HTTP/1 connection.
//!
//! The connection has no task of its own: whoever awaits the response or reads the body drives it.
//! That saves two wake-ups for each request, and any hand-off between threads.

use std::{
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::AcqRel},
    },
    task::{Context, Poll, Wake, Waker},
};

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header::CONNECTION};
use http_body::{Body as _, Frame};
use hyper::{
    body::Incoming,
    client::conn::http1::{Builder, Connection, Parts, SendRequest},
    rt::Write,
};

use super::{
    connection::{Failure, MOST_HEADER_BYTES},
    io::Io,
};
use crate::Body;

/// hyper takes 100 header lines for free, and allocates room for any other limit on each response. So a
/// connection gets this one only when it turns out to need it.
const MOST_HEADERS: usize = 16_000;

pub(super) struct Exchanges {
    sender: SendRequest<Body>,
    /// `None` once it has ended.
    driver: Option<Connection<Io, Body>>,
    /// What it left when it ended.
    remains: Option<Parts<Io>>,
    /// Whether it takes [`MOST_HEADERS`].
    is_wide: bool,
    relay: Arc<Relay>,
    waker: Waker,
}

impl Exchanges {
    pub(super) async fn new(io: Io) -> hyper::Result<Self> {
        Self::start(io, false).await
    }

    async fn start(io: Io, is_wide: bool) -> hyper::Result<Self> {
        let mut builder = Builder::new();
        if is_wide {
            builder.max_headers(MOST_HEADERS);
        }
        let (sender, driver) = builder
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .title_case_headers(true)
            .max_header_size(MOST_HEADER_BYTES)
            .handshake(io)
            .await?;
        let relay = Arc::new(Relay::default());
        let waker = Waker::from(Arc::clone(&relay));
        Ok(Self { sender, driver: Some(driver), remains: None, is_wide, relay, waker })
    }

    pub(super) async fn send(
        &mut self,
        request: Box<Request<Body>>,
    ) -> Result<Response<Incoming>, Box<Failure>> {
        // A second parse would abandon a body that is still on its way.
        if !self.is_wide && !request.body().is_end_stream() {
            Box::pin(self.widen()).await?;
        }
        let (method, wish) = (request.method().clone(), request.headers().get(CONNECTION).cloned());
        self.relay.hold();
        let response = pin!(self.sender.try_send_request(*request));
        let failure = match self.wait_for(response).await {
            Ok(response) => return Ok(response),
            Err(failure) => Box::<Failure>::from(failure),
        };
        match self.remains.take_if(|_| failure.error.is_parse_too_large() && !self.is_wide) {
            Some(remains) => Ok(Box::pin(self.read_again(remains, method, wish)).await?),
            None => Err(failure),
        }
    }

    /// Gives an idle connection the higher limit. The server sees nothing of it.
    async fn widen(&mut self) -> hyper::Result<()> {
        // One that has been closed, or sent bytes that nobody asked for, ends here.
        self.relay.hold();
        self.poll_driver();
        if let Some(driver) = self.driver.take() {
            *self = Self::start(driver.into_parts().io, true).await?;
        }
        Ok(())
    }

    /// Parses the response that was being read from its start. The server sees no second request.
    async fn read_again(
        &mut self,
        remains: Parts<Io>,
        method: Method,
        wish: Option<HeaderValue>,
    ) -> hyper::Result<Response<Incoming>> {
        *self = Self::start(remains.io.rewound(remains.read_buf), true).await?;
        // These decide whether the response has a body, and whether the connection lasts.
        let mut request = Request::new(Body::empty());
        *request.method_mut() = method;
        request.headers_mut().extend(wish.map(|wish| (CONNECTION, wish)));
        let response = pin!(self.sender.send_request(request));
        self.wait_for(response).await
    }

    fn wait_for<F: Future>(&mut self, mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
        std::future::poll_fn(move |cx| self.drive(cx, |cx| future.as_mut().poll(cx)))
    }

    /// The next frame of the body that is arriving.
    #[inline]
    pub(super) fn poll_frame(
        &mut self,
        mut body: Pin<&mut Incoming>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.relay.hold();
        match body.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => self.drive(cx, |cx| body.as_mut().poll_frame(cx)),
            frame => frame,
        }
    }

    /// Whether it can take another request.
    pub(super) fn settle(&mut self) -> bool {
        if !self.sender.is_ready() {
            self.poll_driver();
        }
        self.sender.is_ready()
    }

    /// Drives the connection until `wanted`, which only the connection can bring about, is ready.
    fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut wanted: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let quiet = &mut Context::from_waker(Waker::noop());
        for _ in 0..4 {
            self.relay.hold();
            self.poll_driver();
            if let Poll::Ready(value) = wanted(quiet) {
                return Poll::Ready(value);
            }
            self.relay.task.register(cx.waker());
            if self.relay.state.swap(0, AcqRel) & Relay::WOKEN == 0 {
                return Poll::Pending;
            }
        }
        // It keeps waking itself, as it does when the task has used up its budget.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_driver(&mut self) {
        let cx = &mut Context::from_waker(&self.waker);
        // Its error reaches the response or the body.
        if let Some(driver) = self.driver.take_if(|driver| driver.poll_without_shutdown(cx).is_ready()) {
            self.remains = Some(driver.into_parts());
        }
    }
}

/// A connection that has ended says so, if it can without waiting. TLS servers expect that.
impl Drop for Exchanges {
    fn drop(&mut self) {
        if let Some(remains) = &mut self.remains {
            let _ = Pin::new(&mut remains.io).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

/// Passes the connection's wake-ups to whichever task is driving it, except those that this task causes
/// itself through hyper's channels, which would only have it polled again for nothing.
#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Relay {
    const DRIVING: u8 = 1;
    const WOKEN: u8 = 2;

    /// Holds wake-ups back. The caller must go on to poll the connection.
    fn hold(&self) {
        self.state.swap(Self::DRIVING, AcqRel);
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(Self::WOKEN, AcqRel) & Self::DRIVING == 0 {
            self.task.wake();
        }
    }
}
