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
use http::{Method, Request, Response};
use http_body::{Body as _, Frame};
use hyper::{
    body::Incoming,
    client::conn::http1::{Builder, Connection, Parts, SendRequest},
};

use super::{
    connection::{Failure, MOST_HEADER_BYTES},
    io::Io,
};
use crate::Body;

/// hyper takes 100 header lines for free, and allocates room for any other limit on each response. So a
/// connection gets this one only when a response turns out to need it.
const MOST_HEADERS: usize = 16_000;

pub(super) struct Exchanges {
    sender: SendRequest<Body>,
    /// `None` once it has ended.
    driver: Option<Connection<Io, Body>>,
    /// What it left when it ended.
    remains: Option<Parts<Io>>,
    is_reusable: bool,
    relay: Arc<Relay>,
    waker: Waker,
}

impl Exchanges {
    pub(super) async fn new(io: Io) -> hyper::Result<Self> {
        Self::start(io, &mut Builder::new()).await
    }

    async fn start(io: Io, builder: &mut Builder) -> hyper::Result<Self> {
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
        Ok(Self { sender, driver: Some(driver), remains: None, is_reusable: true, relay, waker })
    }

    pub(super) fn send(
        &mut self,
        request: Box<Request<Body>>,
    ) -> impl Future<Output = Result<Response<Incoming>, Box<Failure>>> {
        let (method, has_body) = (request.method().clone(), !request.body().is_end_stream());
        self.relay.hold();
        let response = self.sender.try_send_request(*request);
        async move {
            match self.wait_for(pin!(response)).await.map_err(Box::<Failure>::from) {
                Err(mut failure) if failure.error.is_parse_too_large() => {
                    let Some(remains) = self.remains.take() else { return Err(failure) };
                    Box::pin(self.read_again(remains, method, has_body)).await.map_err(|error| {
                        (failure.error, failure.unsent) = (error, None);
                        failure
                    })
                }
                result => result,
            }
        }
    }

    /// Parses the response that was being read from its start. The server sees no second request.
    async fn read_again(
        &mut self,
        remains: Parts<Io>,
        method: Method,
        has_body: bool,
    ) -> hyper::Result<Response<Incoming>> {
        let io = remains.io.rewound(remains.read_buf);
        *self = Self::start(io, Builder::new().max_headers(MOST_HEADERS)).await?;
        // A body may have been cut short.
        self.is_reusable = !has_body;
        // The method decides whether the response has a body.
        let mut request = Request::new(Body::empty());
        *request.method_mut() = method;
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
        self.sender.is_ready() && self.is_reusable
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
